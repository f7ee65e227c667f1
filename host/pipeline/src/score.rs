//! Runs a model on samples, and judges it against their golden outputs and labels.

use tenon_ir::Tensor;
use tenon_ops::elements;
use tenon_plugin_api::{Result, bail, ensure};
use tenon_runtime::{Progress, Session};
use tenon_tools::{Difference, compare};

use crate::config::Limits;
use crate::dataset::Sample;

/// How a model does on some samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// The largest [`distance`] of any output.
    pub error: f64,
    /// The sum of the squared differences, which unlike `error` moves smoothly.
    pub noise: f64,
    pub accuracy: Option<f64>,
}

/// The outputs of a run, without their names.
pub fn outputs(session: &Session, sample: &Sample) -> Result<Vec<Tensor>> {
    Ok(session.run(&sample.inputs)?.into_iter().map(|(_, tensor)| tensor).collect())
}

/// The relative error of floats, or the share of integers that differ. It is finite, for JSON.
pub fn distance(got: &Tensor, expected: &Tensor) -> Option<f64> {
    match compare(got, expected) {
        Difference::Type(..) => None,
        Difference::Count(count) => Some(count as f64 / got.ty().elements().max(1) as f64),
        Difference::Relative(_, error) => Some(error.min(f64::MAX)),
    }
}

impl Score {
    pub fn of(session: &Session, samples: &[Sample]) -> Result<Self> {
        let mut progress = Progress::new("samples", samples.len());
        Self::tally(samples, |sample| outputs(session, sample).inspect(|_| progress.step()))
    }

    /// The score of the golden outputs themselves.
    pub fn of_original(samples: &[Sample]) -> Result<Self> {
        Self::tally(samples, |sample| Ok(sample.golden.clone()))
    }

    fn tally(
        samples: &[Sample],
        mut run: impl FnMut(&Sample) -> Result<Vec<Tensor>>,
    ) -> Result<Self> {
        let (mut score, mut right, mut labels) = (Self::default(), 0, 0);
        for (index, sample) in samples.iter().enumerate() {
            let in_sample =
                |error: tenon_plugin_api::Error| error.context(format_args!("sample {index}"));
            let outputs = run(sample).map_err(in_sample)?;
            for (got, golden) in outputs.iter().zip(&sample.golden) {
                let Some(error) = distance(got, golden) else {
                    bail!("sample {index}: an output {}", compare(got, golden));
                };
                let pairs = elements::<f64>(got).into_iter().zip(elements::<f64>(golden));
                score.noise +=
                    pairs.map(|(a, b)| (a - b).powi(2)).filter(|it| it.is_finite()).sum::<f64>();
                score.error = score.error.max(error);
            }
            if let (Some(scores), false) = (outputs.first(), sample.labels.is_empty()) {
                right += hits(scores, &sample.labels).map_err(in_sample)?;
                labels += sample.labels.len();
            }
        }
        Ok(Self { accuracy: (labels > 0).then(|| right as f64 / labels as f64), ..score })
    }
}

/// How many rows have their label as their class: the place of the highest score or, for integers,
/// the number itself.
fn hits(scores: &Tensor, labels: &[i64]) -> Result<usize> {
    let ty = scores.ty();
    if !ty.dtype.is_float() && ty.elements() == labels.len() {
        return Ok(elements::<i64>(scores).iter().zip(labels).filter(|(a, b)| a == b).count());
    }
    let classes = ty.elements() / labels.len();
    let fits =
        classes > 1 && classes * labels.len() == ty.elements() && ty.shape.contains(&classes);
    ensure!(fits, "{} labels do not fit the first output, {ty}", labels.len());
    if let Some(label) = labels.iter().find(|&&label| !(0..classes as i64).contains(&label)) {
        bail!("the label {label} is not one of {classes} classes");
    }
    // The classes lie along the last axis that has their number, which for images is not the last.
    let inner: usize = ty.shape.iter().rev().take_while(|&&size| size != classes).product();
    let scores = elements::<f64>(scores);
    let top = |row: usize| {
        let score = |class: usize| scores[(row / inner * classes + class) * inner + row % inner];
        (0..classes).rev().max_by(|&a, &b| score(a).total_cmp(&score(b)))
    };
    Ok(labels.iter().enumerate().filter(|&(row, &label)| top(row) == Some(label as usize)).count())
}

impl Limits {
    /// Fails if a model with this error and accuracy misses a limit.
    pub fn hold(self, error: f64, accuracy: Option<f64>, original: Option<f64>) -> Result<()> {
        if let Some(most) = self.max_error {
            ensure!(error <= most, "the error is {error:.2e}, and `max_error` is {most:.2e}");
        }
        if let (Some(most), Some(accuracy), Some(original)) =
            (self.max_accuracy_loss, accuracy, original)
        {
            ensure!(
                original - accuracy <= most + 1e-12,
                "the accuracy fell from {original:.4} to {accuracy:.4}, and `max_accuracy_loss` is {most}"
            );
        }
        Ok(())
    }
}
