//! Gathers and scatters. TVM checks no index, so `from_start` does.

use std::ops::Range;

use tenon_kit::python::Script;
use tenon_kit::python::rules::custom;
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result, ensure, register};

use super::{ALL, NUMBERS};

register!(
    Script,
    custom(ALL, |script, &Gather { axis }, node| {
        call(script, node, "take", axis..axis + 1, &format!("axis={axis}, mode=\"clip\""))
    }),
    custom(ALL, |script, &GatherElements { axis }, node| {
        call(script, node, "gather_elements", axis..axis + 1, &format!("axis={axis}"))
    }),
    custom(ALL, |script, &GatherND { batch_dims }, node| {
        let axes = tuple_axes(node, batch_dims);
        call(script, node, "gather_nd", axes, &format!("batch_dims={batch_dims}"))
    }),
    custom(NUMBERS, |script, op: &ScatterElements, node| {
        let rest = format!("$2, axis={}, reduction=\"{}\"", op.axis, reduction(op.reduction));
        call(script, node, "scatter_elements", op.axis..op.axis + 1, &rest)
    })
    .check(|op, node| {
        let (data, indices) = (node.input(0).sizes(), node.input(1).sizes());
        let covers =
            (1..data.len()).all(|axis| axis == op.axis || data[axis].equals(&indices[axis]));
        ensure!(covers, "indices {indices:?} do not cover the other axes of {data:?}");
        Ok(())
    }),
    custom(NUMBERS, |script, op: &ScatterND, node| {
        let rest = format!("$2, \"{}\"", reduction(op.reduction));
        call(script, node, "scatter_nd", tuple_axes(node, 0), &rest)
    }),
);

/// Calls a function on the data, its indices along these axes, and the `rest` of the arguments.
fn call(
    script: &mut Script,
    node: Node,
    function: &str,
    axes: Range<usize>,
    rest: &str,
) -> Result<()> {
    let sizes = script.write_all(&node.input(0).sizes()[axes]);
    let formula = format!("op.{function}($0, from_start($1, {sizes}, $node), {rest})");
    script.apply(node, &Layout::plain(), &formula)
}

fn tuple_axes(node: Node, batch_dims: usize) -> Range<usize> {
    let indices = node.input(1);
    batch_dims..batch_dims + indices.pin(indices.rank() - 1)
}

fn reduction(reduction: ScatterReduction) -> &'static str {
    if reduction == ScatterReduction::None { "update" } else { reduction.as_str() }
}
