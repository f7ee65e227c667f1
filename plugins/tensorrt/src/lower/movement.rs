//! Operators that move elements to fixed places.

use tenon_plugin_api::ops::{self, PadMode};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Result, register};

use super::builder::arguments;
use super::sizes::fixed;
use super::values::with_rank;
use super::{Builder, rule, sized_rule};
use crate::network::Tensor;
use crate::nvinfer::SampleMode;

register!(
    Builder,
    rule(|net, _: &ops::Identity, node| Ok(net.identity(net.as_held(node.input(0))))),
    sized_rule(|net, _: &ops::Reshape, node| Ok(
        net.keeping_scale(node.input(0), |x| net.reshape(x, &node.output(0).sizes()))
    )),
    sized_rule(|net, _: &ops::Sizes, node| Ok(net.size_vector(&node.sizes("values")?))),
    rule(transpose),
    sized_rule(expand),
    sized_rule(tile),
    rule(concat),
    sized_rule(slice),
    sized_rule(pad),
    OpRule::sized(split),
);

fn transpose(net: &Builder, op: &ops::Transpose, node: Node) -> Result<Tensor> {
    Ok(net.keeping_scale(node.input(0), |x| net.layer("transpose", arguments![x, &op.perm[..]], x)))
}

fn expand(net: &Builder, _: &ops::Expand, node: Node) -> Result<Tensor> {
    let from = with_rank(&node.input(0).sizes(), node.output(0).rank());
    let x = net.view(node.input(0), net.common_type(node.inputs()), &from);
    Ok(net.expand(x, &from, &node.output(0).sizes()))
}

fn tile(net: &Builder, _: &ops::Tile, node: Node) -> Result<Tensor> {
    let x = net.as_held(node.input(0));
    Ok(net.pad(SampleMode::Wrap, x, &fixed(&vec![0; x.rank]), &node.output(0).sizes(), None))
}

fn concat(net: &Builder, op: &ops::Concat, node: Node) -> Result<Tensor> {
    let dtype = net.common_type(node.inputs());
    let parts: Vec<_> = node.inputs().map(|part| net.view(part, dtype, &part.sizes())).collect();
    Ok(net.layer("concatenate", arguments![&parts[..], op.axis], parts[0]))
}

fn slice(net: &Builder, op: &ops::Slice, node: Node) -> Result<Tensor> {
    // A step that is never taken may be too long for TensorRT.
    let step = |(&step, size): (&i64, &Size)| if size.fixed() == Some(1) { 1 } else { step };
    let (starts, sizes) = (node.sizes("starts")?, node.output(0).sizes());
    let steps: Vec<_> = op.steps.iter().zip(&sizes).map(step).collect();
    Ok(net.slice(net.as_held(node.input(0)), &starts, &sizes, &steps))
}

fn split(net: &mut Builder, op: &ops::Split, node: Node) -> Result<()> {
    let x = net.as_held(node.input(0));
    let mut starts = fixed(&vec![0; x.rank]);
    for part in node.outputs() {
        net.set(part, net.slice(x, &starts, &part.sizes(), &vec![1; x.rank]));
        starts[op.axis] = &starts[op.axis] + part.size(op.axis);
    }
    Ok(())
}

fn pad(net: &Builder, op: &ops::Pad, node: Node) -> Result<Tensor> {
    let x = net.view(node.input(0), net.common_type(node.inputs()), &node.input(0).sizes());
    let (mode, fill) = match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, Some(fill)) => (SampleMode::Fill, Some(net.view(fill, x.dtype, &[]))),
        (PadMode::Constant, None) => {
            (SampleMode::Fill, Some(net.scalar(0.0, Tensor { rank: 0, ..x })))
        }
        (PadMode::Reflect, _) => (SampleMode::Reflect, None),
        (PadMode::Edge, _) => (SampleMode::Clamp, None),
        (PadMode::Wrap, _) => (SampleMode::Wrap, None),
    };
    Ok(net.pad(mode, x, &node.sizes("pads")?[..x.rank], &node.output(0).sizes(), fill))
}
