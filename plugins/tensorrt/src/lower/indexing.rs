//! Gathers and scatters.

use tenon_plugin_api::ops::{self, ScatterReduction};
use tenon_plugin_api::sdk::{Node, Value};
use tenon_plugin_api::{Result, ensure, register};

use super::builder::arguments;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{ElementWiseOperation as Binary, GatherMode, ScatterMode};

register!(
    Builder,
    rule(|net, op: &ops::Gather, node| gather(net, node, GatherMode::Default, op.axis)),
    rule(|net, op: &ops::GatherElements, node| gather(net, node, GatherMode::Element, op.axis)),
    rule(|net, op: &ops::GatherND, node| gather(net, node, GatherMode::Nd, op.batch_dims)),
    rule(|net, op: &ops::ScatterElements, node| {
        scatter(net, node, ScatterMode::Element, op.axis, op.reduction)
    }),
    rule(|net, op: &ops::ScatterND, node| scatter(net, node, ScatterMode::Nd, 0, op.reduction)),
);

fn gather(net: &Builder, node: Node, mode: GatherMode, axis: usize) -> Result<Tensor> {
    let x = net.as_held(node.input(0));
    let indices = indices(net, node, axis, mode == GatherMode::Nd)?;
    let result = Tensor { rank: node.output(0).rank(), ..x };
    Ok(net.layer("gather", arguments![mode, x, indices, axis], result))
}

fn scatter(
    net: &Builder,
    node: Node,
    mode: ScatterMode,
    axis: usize,
    reduction: ScatterReduction,
) -> Result<Tensor> {
    let name = reduction.as_str();
    ensure!(reduction == ScatterReduction::None, "TensorRT's Scatter has no reduction `{name}`");
    let [x, updates] = [0, 2].map(|index| net.get(node.input(index)));
    let indices = indices(net, node, axis, mode == ScatterMode::Nd)?;
    Ok(net.layer("scatter", arguments![mode, x, indices, updates, axis], x))
}

/// The node's indices, all counted from the start. They index the data's `axis`, or are tuples
/// that index the axes from there on.
fn indices(net: &Builder, node: Node, axis: usize, are_tuples: bool) -> Result<Tensor> {
    let (value, indices) = (node.input(1), net.get(node.input(1)));
    let width = if are_tuples { value.pin(value.rank() - 1) } else { 1 };
    let sizes = &node.input(0).sizes()[axis..axis + width];
    if value.is_constant() && !has_negative(value)? {
        return Ok(indices);
    }
    let sizes: Vec<_> = sizes.iter().map(|size| net.size_like(size, indices)).collect();
    let sizes = match sizes[..] {
        [size] => size,
        _ => net.layer("concatenate", arguments![&sizes[..], indices.rank - 1], indices),
    };
    let is_negative = net.with_scalar(Binary::Less, indices, 0.0);
    Ok(net.select(is_negative, net.binary(Binary::Sum, indices, sizes), indices))
}

/// Whether any element of a little-endian integer constant has its sign bit set.
fn has_negative(constant: Value) -> Result<bool> {
    let size = constant.dtype().size();
    Ok(constant.data()?.chunks(size).any(|bytes| bytes[size - 1] >= 0x80))
}
