//! Finds the first node that a backend gets wrong, alone or together with its neighbours.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use tenon_ir::{Graph, Node, Origin, Tensor};
use tenon_manager::Backend;
use tenon_ops::{Kind, evaluate_graph, operator};
use tenon_runtime::{Engine, Planner, Program, Progress, Result, SessionOptions};

use super::allowance::Mismatch;
use super::piece;
use super::tolerance::{Given, Tolerance};
use super::verdict::Culprit;
use crate::values::Values;

/// Which nodes are compiled together to be checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Each node alone, and then with those that a backend might fuse it with. Rounding has little
    /// room to grow in so few nodes, so a small fault stands out.
    Neighbours,
    /// Each whole region, for a fault between distant nodes such as one in a memory plan.
    Regions,
}

/// The first wrong node of a model. The inputs are in the model's order.
pub fn first_wrong(
    model: &Graph,
    inputs: &[Tensor],
    given: Given,
    options: &SessionOptions,
    reach: Reach,
) -> Result<Option<Culprit>> {
    if options.policy.backends.is_empty() {
        return Ok(None);
    }
    tracing::info!(
        "checking each {} on the operands that `reference` gives it",
        if reach == Reach::Neighbours { "node" } else { "region" }
    );
    let planner = Planner::new(model, options.clone());
    let checker = Checker { planner: &planner, given, reach, culprit: OnceCell::new() };
    Program::new(model.clone()).run_model(&checker, inputs)?;
    Ok(checker.culprit.into_inner())
}

/// Runs each stage on `reference`, and checks its regions along the way.
struct Checker<'a> {
    planner: &'a Planner,
    given: Given,
    reach: Reach,
    culprit: OnceCell<Culprit>,
}

/// A graph of regions, and how often it has run.
struct Stage {
    graph: Graph,
    runs: Cell<usize>,
}

impl Engine for Checker<'_> {
    type Plan = Stage;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, graph: Graph, _: &[Tensor]) -> Result<Stage> {
        let (_, partitioned) = self.planner.compile(&graph, &self.planner.policy)?;
        Ok(Stage { graph: partitioned.graph, runs: Cell::new(0) })
    }

    fn run(&self, Stage { graph, runs }: &Stage, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        runs.set(runs.get() + 1);
        // A loop's body has the same nodes on each turn, so a few turns stand for all.
        let is_sampled = self.reach == Reach::Regions || runs.get().is_power_of_two();
        let bodies = graph.nodes().iter().filter(|region| self.backend(region).is_some());
        let total = bodies.map(|region| region.bodies[0].graph.nodes().len()).sum();
        let mut progress = Progress::new("nodes checked", total);
        let mut values = Values::new(graph, inputs);
        for (position, region) in graph.nodes().iter().enumerate() {
            let operands = values.get(&region.inputs);
            values.release_before(position + 1);
            let results = match self.backend(region) {
                Some(backend) if is_sampled && self.culprit.get().is_none() => {
                    self.check(backend, region, &operands, &mut progress)?
                }
                _ => evaluate_graph(&region.bodies[0].graph, &operands)?,
            };
            values.set(&region.outputs, results);
        }
        Ok(values.get(&graph.outputs))
    }
}

impl Checker<'_> {
    /// A region's backend, unless that is `reference`.
    fn backend(&self, region: &Node) -> Option<&Backend> {
        let name = region.region_backend()?;
        self.planner.policy.backends.iter().find(|backend| backend.name() == name)
    }

    /// Looks for a culprit in a region, and gives the region's outputs on `reference`.
    fn check(
        &self,
        backend: &Backend,
        region: &Node,
        operands: &[Tensor],
        progress: &mut Progress,
    ) -> Result<Vec<Tensor>> {
        let body = &region.bodies[0].graph;
        let len = body.nodes().len();
        let tolerance = Tolerance::of([backend]).with(self.given);
        let pieces = match self.reach {
            Reach::Neighbours => neighbourhoods(body),
            Reach::Regions => std::iter::once(0..len).collect(),
        };
        let mut values = Values::new(body, operands);
        for (index, nodes) in pieces.iter().enumerate() {
            values.compute_until(nodes.end)?;
            let judge = |nodes| piece::judge(self.planner, region, nodes, &values, tolerance);
            if let Some(mismatch) = judge(nodes.clone())? {
                let (nodes, mismatch) = narrow(nodes.clone(), mismatch, judge)?;
                self.culprit.get_or_init(|| blame(backend, &body.nodes()[nodes], mismatch));
                return Ok(evaluate_graph(body, operands)?);
            }
            let next_start = pieces[index + 1..].iter().map(|nodes| nodes.start).min();
            values.release_before(next_start.unwrap_or(0));
            if nodes.len() == 1 {
                progress.step();
            }
        }
        Ok(values.get(&body.outputs))
    }
}

/// Each node alone, and each heavy node with all that follows up to the next but one. A longer range
/// comes after its own nodes.
fn neighbourhoods(body: &Graph) -> Vec<Range<usize>> {
    let len = body.nodes().len();
    let heavy = (1..len).filter(|&position| is_heavy(&body.nodes()[position]));
    let bounds: Vec<_> = std::iter::once(0).chain(heavy).chain([len]).collect();
    let mut pieces = Vec::new();
    for index in 1..bounds.len() {
        pieces.extend((bounds[index - 1]..bounds[index]).map(|position| position..position + 1));
        let together = bounds[index.saturating_sub(2)]..bounds[index];
        if together.len() > 1 && (index > 1 || bounds.len() == 2) {
            pieces.push(together);
        }
    }
    pieces
}

/// Whether other nodes are fused into this one's kernel.
fn is_heavy(node: &Node) -> bool {
    match node.bodies.first() {
        Some(body) => body.graph.nodes().iter().any(is_heavy),
        None => operator(node).is_ok_and(|op| op.kind() == Kind::Anchor),
    }
}

/// Bisects a wrong range of nodes for its earliest wrong end, and then for its latest wrong start.
fn narrow(
    mut wrong: Range<usize>,
    mut mismatch: Mismatch,
    judge: impl Fn(Range<usize>) -> Result<Option<Mismatch>>,
) -> Result<(Range<usize>, Mismatch)> {
    let mut right_end = wrong.start;
    while wrong.end - right_end > 1 {
        let middle = right_end.midpoint(wrong.end);
        match judge(wrong.start..middle)? {
            Some(found) => (wrong.end, mismatch) = (middle, found),
            None => right_end = middle,
        }
    }
    let mut right_start = wrong.end;
    while right_start - wrong.start > 1 {
        let middle = wrong.start.midpoint(right_start);
        match judge(middle..wrong.end)? {
            Some(found) => (wrong.start, mismatch) = (middle, found),
            None => right_start = middle,
        }
    }
    Ok((wrong, mismatch))
}

/// Blames the last of the fewest nodes that are wrong together.
fn blame(backend: &Backend, nodes: &[Node], mismatch: Mismatch) -> Culprit {
    let (last, earlier) = nodes.split_last().expect("a piece has a node");
    Culprit::Node {
        backend: backend.name().into(),
        nodes: origins(last),
        together_with: earlier.first().and_then(|first| origins(first).into_iter().next()),
        mismatch,
    }
}

fn origins(node: &Node) -> Vec<Origin> {
    match node.bodies.first() {
        Some(body) => body.graph.nodes().iter().flat_map(origins).collect(),
        None => vec![node.origin.clone()],
    }
}
