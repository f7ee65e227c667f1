//! Runs the stages in order, each through the workspace's cache.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tenon_formats::{NamedTensors, onnx, read_npz, write_npz};
use tenon_manager::Registry;
use tenon_plugin_api::{Result, ensure};
use tenon_tools::measure;

use crate::config::{Limits, ToolName};
use crate::dataset;
use crate::job::Job;
use crate::journal::{Journal, StoredModel};
use crate::model::Model;
use crate::plan::{Plan, PlanFile};
use crate::report::{Figures, Report, Status};
use crate::request::Request;
use crate::score::Score;
use crate::tool::Tool;
use crate::validate::{fit_limits, validate_tools};
use crate::workspace::{Key, Workspace, copy};
use crate::{export, golden, sharing, track};

/// How long each stage is timed for.
const TIMING: Duration = Duration::from_millis(150);

/// How many samples are run again on the backends that gave their golden outputs.
const REPEATED_SAMPLES: usize = 2;

pub fn run(request: &Request, registry: Registry, workspace: &Workspace) -> Report {
    let mut run = Journal { workspace, stages: Vec::new() };
    let outcome = all(&mut run, request, registry);
    run.close(outcome)
}

fn all(run: &mut Journal, request: &Request, registry: Registry) -> Result<()> {
    let job = &run.stage("prepare", |run| {
        let mut job = Job::open(request, registry)?;
        fit_limits(&mut job)?;
        validate_tools(&job, run.workspace)?;
        export::validate(&job, request, run.workspace)?;
        golden::prepare(run, &mut job)?;
        Ok(job)
    })?;
    let parsed = &run.stage("parse", |run| {
        let key = job.model_key.and((&job.plugins_key, &job.order, shapes(job.example())));
        run.store(job, "parse", &key, || job.parsed())
    })?;
    let checked = |run: &mut Journal, model: &StoredModel, is_compressed, is_held| {
        check(run, job, model, is_compressed, is_held, parsed)
    };
    run.stage("baseline", |run| checked(run, parsed, false, true))?;

    let mut compressed = None;
    for (index, tool) in job.order.iter().enumerate() {
        let model = compressed.as_ref().unwrap_or(parsed);
        let is_held = !job.order[index + 1..].contains(&ToolName::Distil);
        let (name, is_last) = (format!("{tool:?}").to_lowercase(), index + 1 == job.order.len());
        compressed = Some(run.stage(&name, |run| {
            let changed = match tool {
                ToolName::Prune => apply_tool(run, job, job.config.prune.as_ref(), model, is_last),
                ToolName::Distil => {
                    apply_tool(run, job, job.config.distil.as_ref(), model, is_last)
                }
                ToolName::Quantise => {
                    apply_tool(run, job, job.config.quantise.as_ref(), model, is_last)
                }
            }?;
            checked(run, &changed, true, is_held).map(|()| changed)
        })?);
    }
    let (model, is_compressed) = (compressed.as_ref().unwrap_or(parsed), compressed.is_some());
    run.stage("optimise", |run| checked(run, model, is_compressed, true))?;
    let project = run.stage("compile", |run| match job.config.compile.build_only {
        true => build(run, job, model).map(Some),
        false => checked(run, model, is_compressed, true).map(|()| None),
    })?;
    run.stage("export", |run| {
        run.current().cached = false;
        export::export(job, request, &model.path, project.as_deref(), run.workspace)
    })
}

/// Has a tool decide, unless the user has a plan for it, and applies the plan.
fn apply_tool<T: Tool>(
    run: &mut Journal,
    job: &Job,
    tool: Option<&T>,
    input: &StoredModel,
    is_last: bool,
) -> Result<StoredModel> {
    let tool = tool.expect("only tools with a table are in the order");
    let file = PlanFile::new(T::NAME, tool.plan(), run.workspace);
    let open = || Model::new(input.open(job)?, job.example());
    if file.is_users(run.workspace) {
        tracing::info!("  applying {}", file.path.display());
    } else {
        let target = &job.stages[T::NAME].0;
        let key = dataset::key(&job.samples).and((
            &input.key,
            &job.model_key,
            &job.plugins_key,
            &target.key,
            tool,
        ));
        let decided = run.cached(&format!("{}-plan", T::NAME), &key, |folder| {
            let model = open()?;
            let (decisions, arrays) = tool.decide(&job.bench(T::NAME, &model))?;
            if !arrays.is_empty() {
                write_npz(folder.join("arrays.npz"), &arrays)?;
            }
            Plan::new(T::NAME, &job.model_key, &model, &decisions)?.to_json()
        })?;
        // Someone may have saved a plan in the meantime.
        if !file.is_users(run.workspace) {
            if decided.folder.join("arrays.npz").exists() {
                copy(&decided.folder.join("arrays.npz"), &file.arrays())?;
            }
            run.workspace.write_plan(&file.path, decided.value.as_bytes())?;
        }
    }
    let plan = Plan::read(&file.path, T::NAME, &job.model_key)?;
    let entries = plan.entries().map_err(|why| why.context(file.path.display()))?;
    let mode = T::mode(&Vec::from_iter(entries.into_iter().map(|(_, decision)| decision)));
    run.current().mode = mode.map(|mode| mode.to_string());
    let has_arrays = plan.has_arrays() && file.arrays().exists();
    let arrays = if has_arrays { read_npz(file.arrays())? } else { NamedTensors::new() };
    let key = Key::of_tensors(arrays.iter().map(|it| &it.1)).and((&input.key, &plan, is_last));
    run.store(job, T::NAME, &key, || {
        let model = open()?;
        let changed = plan
            .decisions(&model)
            .and_then(|it| T::apply(&job.bench(T::NAME, &model), &it, &arrays));
        let mut changed = changed.map_err(|why| why.context(file.path.display()))?;
        // An earlier tool leaves each layer the constant that the next one's plan names.
        if is_last {
            sharing::store_once(&mut changed);
        }
        Ok(changed)
    })
}

/// Measures a model on the current stage's backends, and holds it to that stage's limits.
fn check(
    run: &mut Journal,
    job: &Job,
    model: &StoredModel,
    is_compressed: bool,
    is_held: bool,
    parsed: &StoredModel,
) -> Result<()> {
    let name = run.current().name.clone();
    let (target, own) = &job.stages[&*name];
    // Only parsing can then have changed anything, which a few samples show.
    let is_repeat = !is_compressed && job.golden_source.as_ref() == Some(&target.key);
    let key = dataset::key(&job.checks).and((&model.key, &job.plugins_key, &target.key, is_repeat));
    run.current().backends = target.names();
    let figures = run.cached("check", &key, |_| {
        let session = target.session(model.open(job)?)?;
        let count =
            if is_repeat { REPEATED_SAMPLES.min(job.checks.len()) } else { job.checks.len() };
        let score @ Score { error, cosine, .. } = Score::of(&session, &job.checks[..count])?;
        let Score { accuracy, perplexity, .. } =
            if is_repeat { Score::of_original(&job.checks)? } else { score };
        let latency_ms = Some(measure(&session, &job.checks[0].inputs, TIMING)?.median_ms);
        Ok(Figures {
            error: Some(error),
            accuracy,
            cosine,
            perplexity,
            latency_ms,
            ..sizes(job, model)?
        })
    })?;
    run.current().figures = figures.value;
    if let Some(table) = &job.config.track {
        run.current().tracked = track::record(table, run, job, &name, parsed, model)?;
    }

    let general = job.config.limits();
    let limits = match (is_compressed, is_held) {
        (true, true) => own.or(job.stages["optimise"].1).or(general),
        (true, false) => *own,
        // The general limits of a pipeline with tools are meant for what they do.
        (false, _) => own.or(if job.order.is_empty() { general } else { Limits::default() }),
    };
    let max_error =
        limits.max_error.or((!is_compressed).then(|| golden::rounding(&job.checks[0].golden)));
    let limits = Limits { max_error, ..limits };
    run.current().status = if limits.is_set() { Status::Passed } else { Status::Measured };
    let score = |&Figures { error, accuracy, cosine, perplexity, .. }: &Figures| Score {
        error: error.unwrap_or_default(),
        accuracy,
        cosine,
        perplexity,
        noise: 0.,
    };
    limits.hold(score(&run.current().figures), score(&run.stages[0].figures))
}

/// Builds the compile stage's project without running it, and gives its folder.
fn build(run: &mut Journal, job: &Job, model: &StoredModel) -> Result<PathBuf> {
    let target = &job.stages["compile"].0;
    let key = model.key.and((&job.plugins_key, &target.key, dataset::key(&job.samples[..1])));
    run.current().backends = target.names();
    let built = run.cached("build", &key, |folder| {
        target.build(&model.open(job)?, job.example(), &folder.join("project"))?;
        sizes(job, model)
    })?;
    (run.current().status, run.current().figures) = (Status::Unchecked, built.value);
    Ok(built.folder.join("project"))
}

fn sizes(job: &Job, model: &StoredModel) -> Result<Figures> {
    let files = [model.path.clone(), onnx::weights_file(&model.path)];
    let size_bytes = files.iter().filter_map(|path| Some(fs::metadata(path).ok()?.len())).sum();
    ensure!(size_bytes > 0, "{} has gone", model.path.display());
    // A model whose shapes depend on its data has no one count.
    let work = Model::new(model.open(job)?, job.example()).ok().map(|model| model.work());
    let (multiply_adds, int8_multiply_adds) = work.unzip();
    Ok(Figures {
        size_bytes: Some(size_bytes),
        multiply_adds,
        int8_multiply_adds,
        ..Figures::default()
    })
}

fn shapes(inputs: &NamedTensors) -> Vec<&[usize]> {
    inputs.iter().map(|(_, tensor)| tensor.shape()).collect()
}
