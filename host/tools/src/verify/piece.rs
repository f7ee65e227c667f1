//! Runs a few consecutive nodes of a region on its backend, with `reference`'s operands, and judges
//! their results.

use std::ops::Range;

use tenon_ir::{Body, Def, Graph, Layout, Node, Table, Tensor, ValueId};
use tenon_ops::permute;
use tenon_runtime::{Error, Planner, Result};

use super::allowance::{Allowance, Mismatch};
use super::noise::{Noise, quantizes};
use super::tolerance::Tolerance;
use crate::values::Values;

/// How these nodes of a region are wrong, if they are. `values` holds their operands and results.
pub fn judge(
    planner: &Planner,
    region: &Node,
    nodes: Range<usize>,
    values: &Values,
    tolerance: Tolerance,
) -> Result<Option<Mismatch>> {
    let mut piece = cut_out(&region.bodies[0].graph, nodes);
    let (operands, expected) = (values.get(&piece.inputs), values.get(&piece.outputs));
    piece.remove_unused_values();
    let Some(got) = run(planner, region, &piece, &operands)? else { return Ok(None) };

    piece.inline(&|_| true);
    let trial = |seed| Noise::new(tolerance, seed).trial(&piece, &operands).ok();
    let mut allowance = Allowance::new(expected, tolerance, trial);
    allowance.has_steps = piece.nodes().iter().any(|node| quantizes(&piece, node));
    allowance.may_leave_domain = piece.nodes().len() > 1;
    Ok(allowance.judge_all(&got))
}

/// What the region's backend makes of a piece, unless it cannot compile that by itself. The backend
/// has its own layouts, and the tensors here are row-major.
fn run(
    planner: &Planner,
    region: &Node,
    piece: &Graph,
    operands: &[Tensor],
) -> Result<Option<Vec<Tensor>>> {
    let graph = wrap(region, piece.clone());
    let executable = match planner.compile_region(&graph.nodes()[0]) {
        Err(Error::Plugin(error)) => {
            let first = piece.nodes()[0].name();
            tracing::warn!("the nodes from `{first}` on cannot be checked by themselves: {error}");
            return Ok(None);
        }
        compiled => compiled?,
    };
    let inputs = operands.iter().zip(&piece.inputs);
    let inputs = inputs.map(|(tensor, &value)| into_layout(tensor, &piece[value].layout));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let outputs = planner.link(&graph, vec![executable])?.run(&inputs, None)?;
    let outputs = outputs.iter().zip(&piece.outputs);
    outputs.map(|(tensor, &value)| from_layout(tensor, &piece[value].layout).map(Some)).collect()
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
fn wrap(region: &Node, body: Graph) -> Graph {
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
fn into_layout(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    Ok(permute(tensor, &layout.order(tensor.ty().rank()))?.reshaped(tensor.shape())?)
}

/// The row-major tensor for one whose bytes are in `layout`'s order.
fn from_layout(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    let axes: Vec<_> = (0..tensor.ty().rank()).map(|axis| layout.position(axis)).collect();
    Ok(permute(&tensor.reshaped(layout.permute(tensor.shape()))?, &axes)?)
}
