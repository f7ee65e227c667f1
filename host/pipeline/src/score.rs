//! Runs a model on samples, and judges it against their golden outputs and labels.

use tenon_ir::Tensor;
use tenon_ops::elements;
use tenon_plugin_api::{Result, bail, ensure};
use tenon_runtime::{Progress, Session};
use tenon_tools::{Difference, compare};

use crate::config::Limits;
use crate::dataset::{Sample, in_sample};
use crate::{embedding, language};

/// How a model does on some samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// The largest [`distance`] of any output.
    pub error: f64,
    /// The sum of the squared differences, which unlike `error` moves smoothly.
    pub noise: f64,
    pub accuracy: Option<f64>,
    /// The mean over the rows of the first output.
    pub cosine: Option<f64>,
    pub perplexity: Option<f64>,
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
        let (mut tally, mut progress) = (Tally::default(), Progress::new("samples", samples.len()));
        for (index, sample) in samples.iter().enumerate() {
            let added = outputs(session, sample).and_then(|it| tally.add_run(sample, it));
            added.map_err(|why| in_sample(why, index))?;
            progress.step();
        }
        Ok(tally.score())
    }

    /// The score of the golden outputs themselves.
    pub fn of_original(samples: &[Sample]) -> Result<Self> {
        let mut tally = Tally::default();
        for (index, sample) in samples.iter().enumerate() {
            tally.losses.extend(sample.text.map(|text| text.loss));
            tally.add_labels(sample, &sample.golden).map_err(|why| in_sample(why, index))?;
        }
        Ok(tally.score())
    }
}

/// What the samples so far add up to.
#[derive(Default)]
struct Tally {
    error: f64,
    noise: f64,
    hits: usize,
    labels: usize,
    cosines: Vec<f64>,
    losses: Vec<(f64, usize)>,
}

impl Tally {
    fn add_run(&mut self, sample: &Sample, outputs: Vec<Tensor>) -> Result<()> {
        if sample.text.is_some() {
            self.losses.push(language::cross_entropy(&sample.inputs, &outputs[0])?);
        }
        let outputs = sample.compared(outputs)?;
        for (index, (got, golden)) in outputs.iter().zip(&sample.golden).enumerate() {
            let Some(error) = distance(got, golden) else {
                bail!("an output {}", compare(got, golden));
            };
            self.error = self.error.max(error);
            if index == 0 {
                self.cosines.extend(embedding::cosines(got, golden, &sample.inputs));
            }
            // A language model's caches matter only through its logits.
            if index == 0 || sample.text.is_none() {
                let pairs = elements::<f64>(got).into_iter().zip(elements::<f64>(golden));
                self.noise +=
                    pairs.map(|(a, b)| (a - b).powi(2)).filter(|it| it.is_finite()).sum::<f64>();
            }
        }
        self.add_labels(sample, &outputs)
    }

    fn add_labels(&mut self, sample: &Sample, outputs: &[Tensor]) -> Result<()> {
        if let (Some(scores), false) = (outputs.first(), sample.labels.is_empty()) {
            self.hits += hits(scores, &sample.labels)?;
            self.labels += sample.labels.len();
        }
        Ok(())
    }

    fn score(self) -> Score {
        let mean = |sum: f64, count: usize| (count > 0).then(|| sum / count as f64);
        let tokens = self.losses.iter().map(|&(_, count)| count).sum();
        let loss = mean(self.losses.iter().map(|&(loss, _)| loss).sum(), tokens);
        Score {
            error: self.error,
            noise: self.noise,
            accuracy: mean(self.hits as f64, self.labels),
            cosine: mean(self.cosines.iter().sum(), self.cosines.len()),
            // It is finite, for JSON, even if a logit is not.
            perplexity: loss.map(|loss| loss.exp().min(f64::MAX)),
        }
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
    /// Fails if a model with this score misses a limit.
    pub fn hold(self, score: Score, original: Score) -> Result<()> {
        let Score { error, accuracy, cosine, perplexity, .. } = score;
        if let Some(most) = self.max_error {
            ensure!(error <= most, "the error is {error:.2e}, and `max_error` is {most:.2e}");
        }
        if let (Some(most), Some(accuracy), Some(original)) =
            (self.max_accuracy_loss, accuracy, original.accuracy)
        {
            ensure!(
                original - accuracy <= most + 1e-12,
                "the accuracy fell from {original:.4} to {accuracy:.4}, and `max_accuracy_loss` is {most}"
            );
        }
        if let Some(least) = self.min_cosine {
            let Some(cosine) = cosine else { bail!("`min_cosine` needs embeddings") };
            ensure!(cosine >= least, "the cosine is {cosine:.5}, and `min_cosine` is {least}");
        }
        if let Some(most) = self.max_perplexity_gain {
            let Some((now, before)) = perplexity.zip(original.perplexity) else {
                bail!("`max_perplexity_gain` needs samples of two tokens or more");
            };
            ensure!(
                now <= before * (1. + most),
                "the perplexity rose from {before:.3} to {now:.3}, and `max_perplexity_gain` is {most}"
            );
        }
        Ok(())
    }
}
