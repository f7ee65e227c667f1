//! Says where each node would run, by default without compiling anything.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use tenon_ir::{Graph, Node, Symbols, Tensor};
use tenon_ops::{Item, evaluate_graph};
use tenon_partition::{FreeReport, InnerCopy, Report};
use tenon_passes::freedom::Freedom;
use tenon_passes::signature::{Known, Scope};
use tenon_passes::specialize::{last_uses, next_stage};
use tenon_passes::{Instrument, Note, specialize, split_prelude};
use tenon_runtime::{
    Engine, Planner, Program, Reports, Result, Session, SessionOptions, Timing, order_inputs,
};

use crate::free_axes::FreeAxes;
use crate::page;

/// The placement of a model for these inputs. No backend needs its runtime for this, unless the
/// policy asks for tuning.
///
/// A model with data-dependent shapes or loops is run on `reference` to learn its stages, and the
/// report covers the path that this run takes.
pub fn explain(
    model: Graph,
    inputs: &[(String, Tensor)],
    options: SessionOptions,
) -> Result<Report> {
    if options.policy.tuning.is_some() {
        return explain_running(model, inputs, options);
    }
    with_notes(model, inputs, options, place)
}

/// Like [`explain`], but compiles and runs the model, which also shows the copies that backends make
/// inside their regions.
pub fn explain_running(
    model: Graph,
    inputs: &[(String, Tensor)],
    options: SessionOptions,
) -> Result<Report> {
    with_notes(model, inputs, options, |_, model, options| {
        let session = Session::new(model, options)?;
        let mut report = session.run_reporting(inputs)?.1;
        let copies = session.profile(inputs)?.into_iter().filter(|timing| !timing.computes);
        let describe = |Timing { backend, kernel, node, time, .. }| InnerCopy {
            backend,
            kernel,
            node,
            ms: time.as_secs_f64() * 1e3,
        };
        report.inner_copies = Some(copies.map(describe).collect());
        Ok(report)
    })
}

/// The report that `place` gives, with what the passes said and the plan for other sizes.
fn with_notes(
    model: Graph,
    inputs: &[(String, Tensor)],
    mut options: SessionOptions,
    place: impl FnOnce(Vec<Tensor>, Graph, SessionOptions) -> Result<Report>,
) -> Result<Report> {
    let example = order_inputs(&model, inputs)?;
    let other_sizes = at_other_sizes(&model, &example, options.clone());
    let notes = Arc::new(Notes::default());
    options.passes.instruments.push(notes.clone());
    let mut report = place(example, model, options)?;
    report.notes = std::mem::take(&mut notes.0.lock().unwrap_or_else(PoisonError::into_inner));
    report.other_sizes = other_sizes;
    Ok(report)
}

/// The placement of the first stage with as many of the declared free sizes as it can have.
fn at_other_sizes(
    model: &Graph,
    example: &[Tensor],
    mut options: SessionOptions,
) -> Option<FreeReport> {
    options.passes.instruments.clear();
    let (mut free, mut model) = (FreeAxes::new(model, example), model.clone());
    model.remove_dead_nodes();
    let (planner, last_uses) = (Planner::new(&model, options), last_uses(&model));
    let place = |inputs: &[Tensor], freedom: &Freedom| {
        let scope = Scope::new(&model, inputs.iter().map(Known::data).map(Item::Tensor));
        let stage = next_stage(&model, &last_uses, (&scope, 0), freedom)?;
        let mut graph = planner.simplify(stage.graph)?;
        split_prelude(&mut graph);
        let placed = Report::of(&planner.partition(graph)?);
        let has_later_stages = stage.end < model.nodes().len();
        Ok(stage
            .signature
            .symbols
            .map(|symbols| FreeReport::new(placed, &symbols, has_later_stages)))
    };
    while !free.axes.is_empty() {
        match free.lower(Symbols::new, place) {
            Ok(report) => return report,
            Err(_) => free.narrow(),
        }
    }
    None
}

/// A report as one self-contained page, which draws the graph.
pub fn explain_html(report: &Report, title: &str) -> Result<String> {
    Ok(page(include_str!("../templates/explain.html"), &(title, report))?)
}

fn place(inputs: Vec<Tensor>, model: Graph, options: SessionOptions) -> Result<Report> {
    let planner = Planner::new(&model, options);
    let report = match specialize(&model, &inputs) {
        Err(tenon_passes::Error::DataDependent(_)) => {
            let explainer = Explainer { planner: &planner, reports: RefCell::default() };
            Program::new(model).run_model(&explainer, &inputs)?;
            explainer.reports.into_inner().report
        }
        graph => Report::of(&planner.partition(planner.simplify(graph?)?)?),
    };
    planner.check_rules()?;
    Ok(report)
}

/// Collects what the passes say.
#[derive(Default)]
struct Notes(Mutex<Vec<Note>>);

impl Instrument for Notes {
    fn note(&self, note: &Note) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(note.clone());
    }
}

struct Explainer<'a> {
    planner: &'a Planner,
    reports: RefCell<Reports>,
}

impl Engine for Explainer<'_> {
    type Plan = Graph;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, graph: Graph, _: &[Tensor]) -> Result<Graph> {
        let report = Report::of(&self.planner.partition(graph.clone())?);
        self.reports.borrow_mut().add_stage(&Arc::new(report));
        Ok(graph)
    }

    fn run(&self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(evaluate_graph(graph, inputs)?)
    }

    fn run_alone<T>(&self, node: &Node, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.reports.borrow_mut().add_node(node, &self.planner.policy);
        work()
    }
}
