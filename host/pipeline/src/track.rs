//! The tool that tracks: it records chosen tensors at each stage, and finds where error enters.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tenon_formats::{NamedTensors, write_npz};
use tenon_ir::{Graph, Table, Tensor, ValueId};
use tenon_plugin_api::Result;

use crate::config::Track;
use crate::dataset::{self, Sample};
use crate::job::Job;
use crate::journal::{Journal, StoredModel};
use crate::model::{Edge, Model, exposing};
use crate::plan::{Plan, PlanFile};
use crate::report::Tracked;
use crate::score::{distance, outputs};
use crate::strategy::{self, STAGES};
use crate::target::Target;
use crate::workspace::{Key, Workspace, copy};

const NAME: &str = "track";

/// The stages in which an edge's tensor is recorded.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Watch {
    stages: Vec<String>,
}

/// The edges from computed f32 tensors.
fn edges(model: &Model) -> Vec<Edge> {
    model
        .edges()
        .filter(|edge| model.is_f32(edge.value) && model.graph.producer(edge.value).is_some())
        .collect()
}

pub fn validate(table: &Track, model: &Model, original: &Key, workspace: &Workspace) -> Result<()> {
    let file = PlanFile::new(NAME, table.plan.as_deref(), workspace);
    if file.is_users(workspace) {
        let plan = Plan::read(&file.path, NAME, original)?;
        plan.entries::<Watch>().map_err(|why| why.context(file.path.display()))?;
    }
    strategy::validate(&table.strategies, model, &edges(model), &["skip"])
}

/// Without a strategy that chooses any, it is every edge that none skips.
fn decide(table: &Track, model: &Model) -> Vec<(Edge, Watch)> {
    let takes_all = table.strategies.iter().all(|strategy| strategy.skip == Some(true));
    let watch = |edge: Edge| {
        let is_chosen = |stage: &&str| {
            let strategies = strategy::resolve(&table.strategies, model, edge, stage);
            (takes_all || !strategies.is_empty())
                && strategies.iter().all(|it| it.skip != Some(true))
        };
        let stages: Vec<_> = STAGES.into_iter().filter(is_chosen).map(String::from).collect();
        (!stages.is_empty()).then_some((edge, Watch { stages }))
    };
    edges(model).into_iter().filter_map(watch).collect()
}

/// Compares a stage's tensors with the original's, and saves them as `track/STAGE.npz`.
pub fn record(
    table: &Track,
    run: &mut Journal,
    job: &Job,
    stage: &str,
    parsed: &StoredModel,
    model: &StoredModel,
) -> Result<Vec<Tracked>> {
    let workspace = run.workspace;
    let original = Model::new(parsed.open(job)?, job.example())?;
    let file = PlanFile::new(NAME, table.plan.as_deref(), workspace);
    if !file.is_users(workspace) {
        let plan = Plan::new(NAME, &job.model_key, &original, &decide(table, &original))?;
        workspace.write_plan(&file.path, plan.to_json()?.as_bytes())?;
    }
    let plan = Plan::read(&file.path, NAME, &job.model_key)?;
    let watches =
        plan.decisions::<Watch>(&original).map_err(|why| why.context(file.path.display()))?;
    let chosen = watches.iter().filter(|(_, watch)| watch.stages.iter().any(|it| it == stage));
    let chosen: FxHashSet<_> = chosen.map(|(edge, _)| edge.value).collect();
    if chosen.is_empty() {
        return Ok(Vec::new());
    }

    let samples = &job.checks[..table.samples.map_or(1, usize::from).min(job.checks.len())];
    let [golden, target] = ["prepare", stage].map(|name| &job.stages[name].0);
    let key = dataset::key(samples).and((
        &plan,
        stage,
        &parsed.key,
        &model.key,
        &golden.key,
        &target.key,
        &job.plugins_key,
    ));
    let cached = run.cached(NAME, &key, |folder| {
        let (graph, changed) = (&original.graph, model.open(job)?);
        let names: FxHashMap<_, _> =
            changed.value_ids().map(|id| (&changed[id].name, id)).collect();
        // Folding a batch norm leaves out the tensor before it.
        let results =
            graph.nodes().iter().flat_map(|node| &node.outputs).filter(|it| chosen.contains(it));
        let (old, new): (Vec<_>, Vec<_>) =
            results.filter_map(|&it| Some((it, *names.get(&graph[it].name)?))).unzip();
        let (expected, got) =
            (tensors(golden, graph, &old, samples)?, tensors(target, &changed, &new, samples)?);
        let mut arrays = NamedTensors::new();
        for (index, tensors) in got.iter().enumerate() {
            arrays.extend(
                old.iter()
                    .zip(tensors)
                    .map(|(&it, tensor)| (format!("{index}/{}", graph[it].name), tensor.clone())),
            );
        }
        write_npz(folder.join("tensors.npz"), &arrays)?;
        let error = |at: usize| {
            got.iter()
                .zip(&expected)
                .try_fold(0., |most: f64, (a, b)| Some(most.max(distance(&a[at], &b[at])?)))
        };
        Ok(attribute(
            graph,
            &old.iter().enumerate().map(|(at, &value)| (value, error(at))).collect(),
        ))
    })?;
    copy(&cached.folder.join("tensors.npz"), &workspace.path(format!("track/{stage}.npz")))?;
    Ok(cached.value)
}

fn tensors(
    target: &Target,
    graph: &Graph,
    values: &[ValueId],
    samples: &[Sample],
) -> Result<Vec<Vec<Tensor>>> {
    let mut options = target.clone();
    // A rule may match only nodes that these values do not need.
    options.options.policy.rules.clear();
    let session = options.session(exposing(graph, values))?;
    samples.iter().map(|sample| outputs(&session, sample)).collect()
}

/// Sets each error against the largest that reaches its node.
fn attribute(graph: &Graph, errors: &FxHashMap<ValueId, Option<f64>>) -> Vec<Tracked> {
    let (mut carried, mut tracked) = (Table::<ValueId, f64>::default(), Vec::new());
    for node in graph.nodes() {
        let before = node.inputs.iter().map(|&input| carried[input]).fold(0., f64::max);
        for &output in &node.outputs {
            carried[output] = errors.get(&output).copied().flatten().unwrap_or(before);
            if let Some(&error) = errors.get(&output) {
                let (tensor, added) =
                    (graph[output].name.to_string(), (carried[output] - before).max(0.));
                tracked.push(Tracked { tensor, node: node.name().into(), error, added });
            }
        }
    }
    tracked
}
