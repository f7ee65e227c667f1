//! Runs the model as it was imported on `reference`: once plainly, checking custom kernels against
//! their decompositions, and then with noise as often as judging the outputs needs.

use std::cell::{Cell, OnceCell, RefCell};

use tenon_ir::{Graph, Node, Tensor};
use tenon_ops::{definition, evaluate_graph};
use tenon_passes::PassContext;
use tenon_runtime::{Engine, Planner, Program, Result, SessionOptions};

use super::allowance::Allowance;
use super::noise::{Noise, Trial, decomposition, quantizes};
use super::tolerance::Tolerance;
use super::verdict::Culprit;
use crate::values::Values;

/// The model on `reference` with no rewrite made, and the inputs of its runs.
pub struct Baseline<'a> {
    program: Program<Graph>,
    planner: Planner,
    inputs: &'a [Tensor],
    /// Whether a run has met a node that quantises.
    is_quantized: Cell<bool>,
}

impl<'a> Baseline<'a> {
    /// The inputs are in the model's order.
    pub fn new(model: &Graph, inputs: &'a [Tensor]) -> Self {
        let passes = PassContext { opt_level: 0, ..PassContext::default() };
        let planner = Planner::new(model, SessionOptions { passes, ..SessionOptions::default() });
        Self {
            program: Program::new(model.clone()),
            planner,
            inputs,
            is_quantized: Cell::new(false),
        }
    }

    /// The outputs, and the first custom kernel that differs from its decomposition.
    pub fn run(&self, tolerance: Tolerance) -> Result<(Vec<Tensor>, Option<Culprit>)> {
        let culprit = OnceCell::new();
        let outputs = self.run_stages(|graph, inputs| {
            let mut values = Values::new(graph, inputs);
            for (position, node) in graph.nodes().iter().enumerate() {
                values.compute_until(position + 1)?;
                self.is_quantized.update(|known| known || quantizes(graph, node));
                if definition(node).is_some()
                    && culprit.get().is_none()
                    && let Some(found) = check_kernel(node, &values, tolerance)?
                {
                    culprit.get_or_init(|| found);
                }
                values.release_before(position + 1);
            }
            Ok(values.get(&graph.outputs))
        })?;
        Ok((outputs, culprit.into_inner()))
    }

    /// What rounding allows in the `outputs` that [`run`](Self::run) gave.
    pub fn allowance(&self, outputs: Vec<Tensor>, tolerance: Tolerance) -> Allowance<'_> {
        let mut allowance = Allowance::new(outputs, tolerance, move |seed| {
            tracing::info!("  trial {} of how far rounding moves the outputs", seed + 1);
            self.trial(Noise::new(tolerance, seed)).ok()
        });
        allowance.has_steps = self.is_quantized.get();
        allowance
    }

    fn trial(&self, noise: Noise) -> Result<Trial> {
        let noise = RefCell::new(noise);
        let outputs = self.run_stages(|graph, inputs| {
            let mut noise = noise.borrow_mut();
            inputs.iter().for_each(|input| noise.note(input));
            Ok(noise.run(graph, inputs)?)
        })?;
        Ok(noise.into_inner().finish(outputs))
    }

    fn run_stages(
        &self,
        run: impl Fn(&Graph, &[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        self.program.run_model(&Stages { planner: &self.planner, run }, self.inputs)
    }
}

/// Compares what a custom node's kernel gave with what its decomposition does, if it has one.
fn check_kernel(node: &Node, values: &Values, tolerance: Tolerance) -> Result<Option<Culprit>> {
    let operands = values.get(&node.inputs);
    let Some(parts) = decomposition(node, &operands)? else { return Ok(None) };
    let trial = |seed| Noise::new(tolerance, seed).trial(&parts, &operands).ok();
    let mut allowance = Allowance::new(evaluate_graph(&parts, &operands)?, tolerance, trial);
    let mismatch = allowance.judge_all(&values.get(&node.outputs));
    Ok(mismatch.map(|mismatch| Culprit::Kernel { node: node.origin.clone(), mismatch }))
}

/// Hands each stage to a function, as a flat graph.
struct Stages<'a, F> {
    planner: &'a Planner,
    run: F,
}

impl<F: Fn(&Graph, &[Tensor]) -> Result<Vec<Tensor>>> Engine for Stages<'_, F> {
    type Plan = Graph;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, mut graph: Graph, _: &[Tensor]) -> Result<Graph> {
        graph.inline(&|_| true);
        Ok(graph)
    }

    fn run(&self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        (self.run)(graph, inputs)
    }
}
