//! Convolutions and their transposes.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Operator, Result, ensure, ops, register};

use super::Builder;
use super::epilogue::{self, Head};
use super::window::Sliding;
use crate::program::Primitive;
use crate::tensor::{Desc, Tensor, sizes};

register!(
    Builder,
    epilogue::alone::<ops::Conv>(head),
    epilogue::alone::<ops::ConvTranspose>(head),
    epilogue::fused("conv", &[ops::Conv::NAME, ops::ConvTranspose::NAME], head),
);

fn head(out: &mut Builder, node: Node) -> Result<Head> {
    let mut sources = out.operands(node)?;
    let lower = if node.is::<ops::Conv>() { forward } else { transposed };
    let (primitive, weights) = lower(out, node, &sources[1])?;
    sources[0] = out.channels_last(&sources[0]);
    sources[1] = weights;
    let result = Desc::channels_last(&node.output(0).sizes());
    Ok(Head { primitive, sources, post_ops: Vec::new(), result })
}

fn forward(out: &mut Builder, node: Node, weights: &Tensor) -> Result<(Primitive, Tensor)> {
    let ops::Conv { strides, dilations, pads, group } = &node.decode()?;
    let window = Sliding { kernel: &weights.shape()[2..], strides, dilations, pads };
    Ok((Primitive::Convolution(window.over_input(node)?), split_groups(out, weights, *group)))
}

fn transposed(out: &mut Builder, node: Node, weights: &Tensor) -> Result<(Primitive, Tensor)> {
    let ops::ConvTranspose { strides, dilations, pads, output_padding, group } = &node.decode()?;
    let mut window =
        Sliding { kernel: &weights.shape()[2..], strides, dilations, pads }.as_written()?;
    for ((pad, &extra), &stride) in window.pads_after.iter_mut().zip(output_padding).zip(strides) {
        ensure!(extra < stride, "an output padding of {extra} is not below the stride {stride}");
        *pad = &*pad - extra;
    }
    // ONNX has the input channels first, and oneDNN the output channels.
    let weights = split_groups(out, weights, *group);
    let mut perm: Vec<_> = (0..weights.rank()).collect();
    let inputs = usize::from(*group > 1);
    perm.swap(inputs, inputs + 1);
    Ok((Primitive::Deconvolution(window), weights.transposed(&perm)))
}

/// oneDNN learns of groups from an extra first axis of the weights.
pub fn split_groups(out: &mut Builder, weights: &Tensor, groups: usize) -> Tensor {
    if groups == 1 {
        return weights.clone();
    }
    let shape = weights.shape();
    out.reshape(weights, &[&sizes![groups, shape[0].div_floor(groups)], &shape[1..]].concat())
}
