//! Finds what is wrong with the limits, the tools' tables and the plans, before any long work starts.

use tenon_ir::{Graph, ValueId};
use tenon_passes::specialize;
use tenon_plugin_api::{Result, ensure};
use tenon_runtime::order_inputs;

use crate::dataset::{Text, in_sample};
use crate::job::Job;
use crate::model::Model;
use crate::plan::{Plan, PlanFile};
use crate::tool::Tool;
use crate::workspace::Workspace;
use crate::{embedding, language, track};

/// Fails if a limit does not fit the first output. Marks the samples of a language model as text.
pub fn fit_limits(job: &mut Job) -> Result<()> {
    let config = &job.config;
    let mut limits = Vec::from_iter(config.searches().chain([config.limits()]));
    limits.extend(job.stages.values().map(|&(_, limits)| limits));
    let needs_cosine = limits.iter().any(|it| it.min_cosine.is_some());
    let needs_perplexity = limits.iter().any(|it| it.max_perplexity_gain.is_some());
    if !needs_cosine && !needs_perplexity && !language::is_decoder(&job.original) {
        return Ok(());
    }
    let normal = specialize(&job.original, &order_inputs(&job.original, job.example())?);
    // A model of several stages has no types until it runs, and its cosine is checked then.
    let normal = match normal {
        Err(_) if !needs_perplexity => return Ok(()),
        normal => normal?,
    };
    ensure!(!normal.outputs.is_empty(), "the model has no output");
    let first = normal.ty(normal.outputs[0]);
    ensure!(
        !needs_cosine || embedding::extents(first).is_some(),
        "`min_cosine` needs vectors of floats, and the first output is {first}"
    );
    let predicts = || {
        for samples in [&job.samples, &job.checks] {
            let mut count = 0;
            for (index, sample) in samples.iter().enumerate() {
                let targets = language::targets(&sample.inputs, first);
                count += targets.map_err(|why| in_sample(why, index))?.len();
            }
            ensure!(count > 0, "no sample has two tokens");
        }
        language::require_rows(job.example(), first)
    };
    match predicts() {
        Err(why) if needs_perplexity => return Err(why.context("`max_perplexity_gain`")),
        Ok(()) if needs_perplexity || language::is_decoder(&job.original) => {}
        _ => return Ok(()),
    }
    // Distilling learns from every position, and labels and cosines are for them all too.
    let is_abridged = config.distil.is_none() && config.dataset.labels.is_none() && !needs_cosine;
    for sample in job.samples.iter_mut().chain(&mut job.checks) {
        sample.text = Some(Text { is_abridged, loss: (0., 0) });
    }
    Ok(())
}

pub fn validate_tools(job: &Job, workspace: &Workspace) -> Result<()> {
    let config = &job.config;
    if job.order.is_empty() && config.track.is_none() {
        return Ok(());
    }
    let model = Model::new(job.parsed()?, job.example())?;
    if !job.order.is_empty() {
        warn_of_bodies(&model);
    }
    validate(job, &config.prune, &model, workspace)?;
    validate(job, &config.quantise, &model, workspace)?;
    validate(job, &config.distil, &model, workspace)?;
    let Some(table) = &config.track else { return Ok(()) };
    track::validate(table, &model, &job.model_key, workspace).map_err(|why| why.context("[track]"))
}

/// Tools do not enter bodies, which matters if those use weights.
fn warn_of_bodies(model: &Model) {
    const LEAST_BYTES: usize = 1 << 20;
    fn bytes(graph: &Graph, values: impl Iterator<Item = ValueId>) -> usize {
        values.filter_map(|value| graph.constant(value)).map(|it| it.ty().byte_size()).sum()
    }
    for node in model.graph.nodes().iter().filter(|node| !node.bodies.is_empty()) {
        let own = node.bodies.iter().map(|body| bytes(&body.graph, body.graph.value_ids()));
        let total = own.sum::<usize>() + bytes(&model.graph, node.inputs.iter().copied());
        if total >= LEAST_BYTES {
            tracing::warn!(
                "{}: the {total} bytes of weights in its bodies stay as they are",
                node.origin
            );
        }
    }
}

fn validate<T: Tool>(
    job: &Job,
    tool: &Option<T>,
    model: &Model,
    workspace: &Workspace,
) -> Result<()> {
    let Some(tool) = tool else { return Ok(()) };
    let file = PlanFile::new(T::NAME, tool.plan(), workspace);
    if file.is_users(workspace) {
        let plan = Plan::read(&file.path, T::NAME, &job.model_key)?;
        // The tool decides nothing, so the rest of its table is not used.
        return plan
            .entries::<T::Decision>()
            .map(drop)
            .map_err(|why| why.context(file.path.display()));
    }
    if tool.makes_arrays(model) {
        let arrays = file.arrays();
        let is_free = tool.plan().is_none() || !arrays.exists();
        ensure!(is_free, "the new plan's weights would replace {}: move it away", arrays.display());
    }
    tool.validate(&job.bench(T::NAME, model))
        .map_err(|why| why.context(format_args!("[{}]", T::NAME)))
}
