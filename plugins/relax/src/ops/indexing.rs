//! Gathers and scatters. TVM checks no index, so `from_start` does.

use tenon_kit::python::rules::plain;
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{ensure, register};

use super::{ALL, NUMBERS};

register!(
    Script,
    plain(ALL, |op: &Gather, node| format!(
        "op.take($0, {}, axis={}, mode=\"clip\")",
        along(node, op.axis),
        op.axis
    )),
    plain(ALL, |op: &GatherElements, node| {
        format!("op.gather_elements($0, {}, axis={})", along(node, op.axis), op.axis)
    }),
    plain(ALL, |op: &GatherND, node| {
        format!("op.gather_nd($0, {}, batch_dims={})", tuples(node, op.batch_dims), op.batch_dims)
    }),
    plain(NUMBERS, |op: &ScatterElements, node| {
        let (indices, reduction) = (along(node, op.axis), reduction(op.reduction));
        format!(
            "op.scatter_elements($0, {indices}, $2, axis={}, reduction=\"{reduction}\")",
            op.axis
        )
    })
    .check(|op, node| {
        let (data, indices) = (node.input(0).shape(), node.input(1).shape());
        let covers = data[1..].iter().zip(&indices[1..]).enumerate();
        let covers = { covers }.all(|(axis, (a, b))| a == b || axis + 1 == op.axis);
        ensure!(covers, "indices {indices:?} do not cover the other axes of {data:?}");
        Ok(())
    }),
    plain(NUMBERS, |op: &ScatterND, node| {
        format!("op.scatter_nd($0, {}, $2, \"{}\")", tuples(node, 0), reduction(op.reduction))
    }),
);

fn along(node: Node, axis: usize) -> String {
    format!("from_start($1, {}, $node)", node.input(0).shape()[axis])
}

fn tuples(node: Node, batch_dims: usize) -> String {
    let length = node.input(1).shape().last().copied().unwrap_or_default();
    format!("from_start($1, {}, $node)", literal(&node.input(0).shape()[batch_dims..][..length]))
}

fn reduction(reduction: ScatterReduction) -> &'static str {
    if reduction == ScatterReduction::None { "update" } else { reduction.as_str() }
}
