//! Operators that move elements to fixed places.

use tenon_plugin_api::ops::{self, PadMode};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Result, register};

use super::builder::arguments;
use super::values::with_rank;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::SampleMode;

register!(
    Builder,
    rule(|net, _: &ops::Identity, node| Ok(net.identity(net.as_held(node.input(0))))),
    rule(|net, op: &ops::Reshape, node| Ok(
        net.keeping_scale(node.input(0), |x| net.reshape(x, &op.shape))
    )),
    rule(transpose),
    rule(expand),
    rule(tile),
    rule(concat),
    rule(slice),
    rule(pad),
    OpRule::new(split),
);

fn transpose(net: &Builder, op: &ops::Transpose, node: Node) -> Result<Tensor> {
    Ok(net.keeping_scale(node.input(0), |x| net.layer("transpose", arguments![x, &op.perm[..]], x)))
}

fn expand(net: &Builder, op: &ops::Expand, node: Node) -> Result<Tensor> {
    let from = with_rank(node.input(0).shape(), op.shape.len());
    let x = net.view(node.input(0), net.common_type(node.inputs()), &from);
    Ok(net.expand(x, &from, &op.shape))
}

fn tile(net: &Builder, _: &ops::Tile, node: Node) -> Result<Tensor> {
    let x = net.as_held(node.input(0));
    Ok(net.pad(SampleMode::Wrap, x, &vec![0; x.rank], node.output(0).shape(), None))
}

fn concat(net: &Builder, op: &ops::Concat, node: Node) -> Result<Tensor> {
    let dtype = net.common_type(node.inputs());
    let parts: Vec<_> = node.inputs().map(|part| net.view(part, dtype, part.shape())).collect();
    Ok(net.layer("concatenate", arguments![&parts[..], op.axis], parts[0]))
}

fn slice(net: &Builder, op: &ops::Slice, node: Node) -> Result<Tensor> {
    // A step that is never taken may be too long for TensorRT.
    let steps =
        op.steps.iter().zip(&op.sizes).map(|(&step, &size)| if size == 1 { 1 } else { step });
    Ok(net.slice(net.as_held(node.input(0)), &op.starts, &op.sizes, &steps.collect::<Vec<_>>()))
}

fn split(net: &mut Builder, op: &ops::Split, node: Node) -> Result<()> {
    let x = net.as_held(node.input(0));
    let mut starts = vec![0; x.rank];
    for part in node.outputs() {
        net.set(part, net.slice(x, &starts, part.shape(), &vec![1; x.rank]));
        starts[op.axis] += part.shape()[op.axis];
    }
    Ok(())
}

fn pad(net: &Builder, op: &ops::Pad, node: Node) -> Result<Tensor> {
    let x = net.view(node.input(0), net.common_type(node.inputs()), node.input(0).shape());
    let (mode, fill) = match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, Some(fill)) => (SampleMode::Fill, Some(net.view(fill, x.dtype, &[]))),
        (PadMode::Constant, None) => {
            (SampleMode::Fill, Some(net.scalar(0.0, Tensor { rank: 0, ..x })))
        }
        (PadMode::Reflect, _) => (SampleMode::Reflect, None),
        (PadMode::Edge, _) => (SampleMode::Clamp, None),
        (PadMode::Wrap, _) => (SampleMode::Wrap, None),
    };
    Ok(net.pad(mode, x, &op.pads[..x.rank], node.output(0).shape(), fill))
}
