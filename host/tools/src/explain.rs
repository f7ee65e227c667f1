//! Says where each node would run, without compiling anything.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use tenon_ir::{Graph, Node, Tensor};
use tenon_ops::evaluate_graph;
use tenon_partition::Report;
use tenon_passes::{Instrument, Note, specialize};
use tenon_runtime::{
    Engine, Planner, Program, Reports, Result, Session, SessionOptions, order_inputs,
};

use crate::page;

/// The placement of a model for these inputs. No backend needs its runtime for this, unless the
/// policy asks for tuning.
///
/// A model with data-dependent shapes or loops is run on `reference` to learn its stages, and the
/// report covers the path that this run takes.
pub fn explain(
    model: Graph,
    inputs: &[(String, Tensor)],
    mut options: SessionOptions,
) -> Result<Report> {
    let notes = Arc::new(Notes::default());
    options.passes.instruments.push(notes.clone());
    let mut report = match options.policy.tuning {
        Some(_) => Session::new(model, options)?.run_reporting(inputs)?.1,
        None => place(order_inputs(&model, inputs)?, model, options)?,
    };
    report.notes = std::mem::take(&mut notes.0.lock().unwrap_or_else(PoisonError::into_inner));
    Ok(report)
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
