//! Finds the first node that a backend gets wrong, by giving it `reference`'s operands.

use std::cell::OnceCell;
use std::ops::Range;

use tenon_ir::{Body, Def, Graph, Layout, Node, Origin, Table, Tensor, ValueId};
use tenon_ops::{evaluate_graph, evaluate_node, permute};

use super::{Culprit, Named};
use crate::plugins::REFERENCE;
use crate::runtime::{Engine, Planner, Program, Result, SessionOptions, order_inputs};
use crate::tools::{Difference, compare};

/// The first wrong node of a model whose results are wrong.
pub fn first_wrong(
    model: &Graph,
    inputs: &Named,
    tolerance: Option<f64>,
    options: SessionOptions,
) -> Result<Culprit> {
    let planner = Planner::new(model, options);
    let checker = Checker { planner: &planner, tolerance, culprit: OnceCell::new() };
    Program::new(model.clone()).run_model(&checker, &order_inputs(model, inputs)?)?;
    Ok(checker.culprit.into_inner().unwrap_or(Culprit::Accumulation))
}

/// Runs each stage on `reference`, and checks its regions along the way.
struct Checker<'a> {
    planner: &'a Planner,
    tolerance: Option<f64>,
    culprit: OnceCell<Culprit>,
}

impl Engine for Checker<'_> {
    type Plan = Graph;

    fn planner(&self) -> &Planner {
        self.planner
    }

    fn plan(&self, graph: Graph, _: &[Tensor]) -> Result<Graph> {
        Ok(self.planner.compile(&graph, &self.planner.policy)?.1.graph)
    }

    fn run(&self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.culprit.get().is_some() {
            return Ok(evaluate_graph(graph, inputs)?);
        }
        let truth = Truth::of(graph, inputs)?;
        for region in graph.nodes() {
            let is_plugins = region.region_backend().is_some_and(|name| name != REFERENCE);
            if is_plugins && let Some(culprit) = self.check(region, &truth.get(&region.inputs))? {
                self.culprit.get_or_init(|| culprit);
                break;
            }
        }
        Ok(truth.get(&graph.outputs))
    }
}

impl Checker<'_> {
    /// Tries each of a region's nodes alone. A fault that shows only in company, as one in a memory
    /// plan would, is found by bisecting for the shortest wrong beginning.
    fn check(&self, region: &Node, inputs: &[Tensor]) -> Result<Option<Culprit>> {
        let body = &region.bodies[0].graph;
        let (truth, len) = (Truth::of(body, inputs)?, body.nodes().len());
        let blame = |position: usize, in_company, difference| {
            let (backend, nodes) = (region.region_backend()?, origins(&body.nodes()[position]));
            Some(Culprit::Node { backend, nodes, in_company, difference })
        };
        for position in 0..len {
            if let Some(difference) = self.try_part(region, position..position + 1, &truth)? {
                return Ok(blame(position, false, difference));
            }
        }
        let Some(mut difference) = self.try_part(region, 0..len, &truth)? else { return Ok(None) };
        let (mut right, mut wrong) = (1, len);
        while wrong > right + 1 {
            let middle = right.midpoint(wrong);
            match self.try_part(region, 0..middle, &truth)? {
                Some(found) => (wrong, difference) = (middle, found),
                None => right = middle,
            }
        }
        Ok(blame(wrong - 1, true, difference))
    }

    /// Runs some of a region's nodes on its backend, and says how they are wrong if they are.
    fn try_part(
        &self,
        region: &Node,
        nodes: Range<usize>,
        truth: &Truth,
    ) -> Result<Option<Difference>> {
        let part = cut_out(&region.bodies[0].graph, nodes);
        let stored = |values: &[ValueId]| -> Result<Vec<_>> {
            let pairs = truth.get(values).into_iter().zip(values);
            pairs.map(|(tensor, &value)| in_layout(&tensor, &part[value].layout)).collect()
        };
        let (inputs, expected) = (stored(&part.inputs)?, stored(&part.outputs)?);
        let graph = wrap(region, part);
        let executable = self.planner.compile_region(&graph.nodes()[0])?;
        let got = self.planner.link(&graph, vec![executable])?.run(&inputs, None)?;
        let mut differences =
            got.iter().zip(&expected).map(|(got, expected)| compare(got, expected));
        Ok(differences.find(|difference| !difference.is_within(self.tolerance)))
    }
}

/// What `reference` computes for every value of a graph.
struct Truth(Table<ValueId, Option<Tensor>>);

impl Truth {
    fn of(graph: &Graph, inputs: &[Tensor]) -> Result<Self> {
        let mut truth = Self(Table::default());
        graph.value_ids().for_each(|value| truth.0[value] = graph.constant(value).cloned());
        truth.set(&graph.inputs, inputs.to_vec());
        for node in graph.nodes() {
            truth.set(&node.outputs, evaluate_node(node, &truth.get(&node.inputs))?);
        }
        Ok(truth)
    }

    fn set(&mut self, values: &[ValueId], tensors: Vec<Tensor>) {
        values.iter().zip(tensors).for_each(|(&value, tensor)| self.0[value] = Some(tensor));
    }

    fn get(&self, values: &[ValueId]) -> Vec<Tensor> {
        values.iter().map(|&value| self.0[value].clone().expect("producers come first")).collect()
    }
}

/// Some consecutive nodes as a graph of their own, with the same value ids.
fn cut_out(graph: &Graph, nodes: Range<usize>) -> Graph {
    let mut part = graph.clone();
    let mut needed = Table::<ValueId, bool>::default();
    let later = graph.nodes()[nodes.end..].iter().flat_map(|node| &node.inputs);
    later.chain(&graph.outputs).for_each(|&value| needed[value] = true);
    part.take_nodes(0);
    for input in std::mem::take(&mut part.inputs) {
        part[input].def = Def::Absent;
    }
    (part.outputs, part.output_names) = Default::default();
    for node in &graph.nodes()[nodes] {
        for &input in &node.inputs {
            if part.is_absent(input) {
                part[input].def = Def::Input;
                part.inputs.push(input);
            }
        }
        part.push(node.clone());
        node.outputs.iter().filter(|&&v| needed[v]).for_each(|&v| part.add_output("", v));
    }
    part
}

/// A graph of one region like `region`, with `body` as its body.
fn wrap(region: &Node, mut body: Graph) -> Graph {
    body.remove_unused_values();
    let mut graph = Graph::normal();
    let inputs: Vec<_> =
        body.inputs.iter().map(|&v| graph.add_input("", body.ty(v).clone())).collect();
    let outputs: Vec<_> =
        body.outputs.iter().map(|&v| graph.add_value("", body.ty(v).clone())).collect();
    outputs.iter().for_each(|&output| graph.add_output("", output));
    let bodies =
        vec![Body { name: region.bodies[0].name.clone(), captures: inputs.len(), graph: body }];
    graph.push(Node {
        attrs: region.attrs.clone(),
        bodies,
        ..Node::new(Node::REGION, inputs, outputs)
    });
    graph
}

/// A tensor of the same shape whose bytes are in `layout`'s order.
fn in_layout(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    Ok(permute(tensor, &layout.order(tensor.ty().rank()))?.reshaped(tensor.shape())?)
}

fn origins(node: &Node) -> Vec<Origin> {
    match node.bodies.first() {
        Some(body) => body.graph.nodes().iter().flat_map(origins).collect(),
        None => vec![node.origin.clone()],
    }
}
