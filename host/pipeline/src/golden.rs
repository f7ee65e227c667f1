//! The golden outputs: what the original model gives for each sample.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tenon_formats::{NamedTensors, read_npz, write_npz};
use tenon_ir::{DType, Graph, Tensor};
use tenon_manager::{REFERENCE, Services};
use tenon_plugin_api::Result;
use tenon_runtime::Progress;
use tenon_tools::Difference;

use crate::dataset::{self, Sample};
use crate::job::Job;
use crate::journal::Journal;
use crate::language;
use crate::parallel::in_parallel;
use crate::score::{Score, outputs};
use crate::target::Target;
use crate::workspace::Key;

const FILE: &str = "golden.npz";

/// How many samples are also run on `reference`. A language model's are long, so it gets one.
const CHECKED_SAMPLES: usize = 2;

/// What is cached beside the outputs.
#[derive(Deserialize, Serialize)]
struct Summary {
    /// For a language model, each sample's cross entropy and how many tokens that covers.
    losses: Vec<(f64, usize)>,
    backends: Vec<String>,
    /// The key of those backends, unless the data set had some of the outputs.
    source: Option<Key>,
}

/// Gives the samples their golden outputs, unless the data set has them.
pub fn prepare(run: &mut Journal, job: &mut Job) -> Result<()> {
    let (target, config) = (&job.stages["prepare"].0, &job.config);
    let tools_compare = config.distil.is_some() || config.searches().next().is_some();
    // The user's own choice of backends is trusted.
    let is_checked = config.prepare.stage().0.backends.is_none();
    run.current().backends = target.names();
    let sets = [Some(&mut job.checks), Some(&mut job.samples).filter(|_| tools_compare)];
    for (samples, is_checks) in sets.into_iter().flatten().zip([true, false]) {
        if samples.iter().all(|it| !it.golden.is_empty() && it.text.is_none()) {
            continue;
        }
        let key = dataset::key(samples).and((&job.model_key, &job.plugins_key, &target.key));
        let cached = run.cached("golden", &key, |folder| {
            let reference = target.on_reference();
            let is_trusted =
                !is_checked || agrees(&job.original, [target, &reference], samples, &job.services)?;
            compute(&job.original, if is_trusted { target } else { &reference }, samples, folder)
        })?;
        let mut golden = read_npz(cached.folder.join(FILE))?.into_iter().map(|it| it.1);
        let mut losses = cached.value.losses.into_iter();
        for sample in samples {
            sample.golden = golden.by_ref().take(job.original.outputs.len()).collect();
            sample.text.iter_mut().zip(&mut losses).for_each(|(text, loss)| text.loss = loss);
        }
        if is_checks {
            (run.current().backends, job.golden_source) =
                (cached.value.backends, cached.value.source);
        }
    }
    let Score { accuracy, perplexity, .. } = Score::of_original(&job.checks)?;
    let figures = &mut run.current().figures;
    (figures.accuracy, figures.perplexity) = (accuracy, perplexity);
    Ok(())
}

/// Whether the target gives what `reference` does on the smallest samples.
fn agrees(
    model: &Graph,
    [target, reference]: [&Target; 2],
    samples: &[Sample],
    services: &Services,
) -> Result<bool> {
    let mut few: Vec<_> =
        samples.iter().enumerate().filter(|(_, it)| it.golden.is_empty()).collect();
    few.sort_by_key(|(_, it)| it.inputs.iter().map(|it| it.1.bytes().len()).sum::<usize>());
    few.truncate(if samples[0].text.is_some() { 1 } else { CHECKED_SAMPLES });
    if few.is_empty() || target.names() == [REFERENCE] {
        return Ok(true);
    }
    tracing::info!("  checking {} of the samples against `{REFERENCE}`", few.len());
    let (fast, plain) = (target.session(model.clone())?, reference.session(model.clone())?);
    // `reference` computes on one thread, so the samples run side by side.
    let answers = in_parallel(services, &few, |(_, sample)| outputs(&plain, sample));
    for ((index, sample), expected) in few.into_iter().zip(answers) {
        let in_sample = |why| dataset::in_sample(why, index);
        let (expected, got) =
            (expected.map_err(in_sample)?, outputs(&fast, sample).map_err(in_sample)?);
        let tolerance = Some(rounding(&expected));
        let mut differences = got.iter().zip(&expected).map(|(a, b)| tenon_tools::compare(a, b));
        if let Some(difference) = differences.find(|it| !it.is_within(tolerance)) {
            tracing::warn!(
                "the default backends differ from `{REFERENCE}` on sample {index} ({difference}), so `{REFERENCE}` computes all golden outputs"
            );
            return Ok(false);
        }
    }
    Ok(true)
}

fn compute(model: &Graph, target: &Target, samples: &[Sample], folder: &Path) -> Result<Summary> {
    let (session, mut golden) = (target.session(model.clone())?, NamedTensors::new());
    let (mut losses, mut progress) = (Vec::new(), Progress::new("golden outputs", samples.len()));
    for (index, sample) in samples.iter().enumerate() {
        let mut kept = || {
            let tensors = match sample.golden.is_empty() {
                true => outputs(&session, sample)?,
                false => sample.golden.clone(),
            };
            if sample.text.is_some() {
                let (loss, count) = language::cross_entropy(&sample.inputs, &tensors[0])?;
                losses.push((loss.min(f64::MAX), count));
            }
            sample.compared(tensors)
        };
        let tensors = kept().map_err(|why| dataset::in_sample(why, index))?;
        golden.extend(tensors.into_iter().zip(0..).map(|(it, at)| (format!("{index}/{at}"), it)));
        progress.step();
    }
    write_npz(folder.join(FILE), &golden)?;
    let source = samples.iter().all(|it| it.golden.is_empty()).then(|| target.key.clone());
    Ok(Summary { losses, backends: target.names(), source })
}

/// The error that rounding alone may cause in a model with these outputs.
pub fn rounding(outputs: &[Tensor]) -> f64 {
    let floats = outputs.iter().map(|output| output.dtype()).filter(|dtype| dtype.is_float());
    floats.map(Difference::tolerance).fold(Difference::tolerance(DType::F32), f64::max)
}
