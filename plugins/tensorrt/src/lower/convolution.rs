//! Convolutions and their transposes, with a bias of their own or one that is added after.

use tenon_plugin_api::sdk::{Chain, Group, Node, Operand, PatternRule, Value};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Operator, Result, ensure, ops, register};

use super::builder::arguments;
use super::layers::FLOATS;
use super::pooling::window;
use super::sizes::fixed;
use super::values::with_rank;
use super::{Builder, rule};
use crate::network::{Argument, Tensor};
use crate::nvinfer::{ElementWiseOperation as Binary, SampleMode};

register!(
    Builder,
    rule(|net, op: &ops::Conv, node| forward(net, op, node, node.optional_input(2))),
    rule(|net, op: &ops::ConvTranspose, node| transposed(net, op, node, node.optional_input(2))),
    PatternRule::new(
        Chain::new("conv_bias", &[ops::Conv::NAME, ops::ConvTranspose::NAME])
            .then(&[ops::Add::NAME], &[Operand::CONSTANT])
            .patterns(),
        with_added_bias,
    ),
);

fn forward(net: &Builder, op: &ops::Conv, node: Node, bias: Option<Value>) -> Result<Tensor> {
    let window = window(&node.input(1).shape()[2..], &op.strides, &op.pads)?;
    let geometry = arguments![window, &op.dilations[..], op.group];
    Ok(convolve(net, "convolution", net.product_type(node), node, bias, geometry))
}

fn transposed(
    net: &Builder,
    op: &ops::ConvTranspose,
    node: Node,
    bias: Option<Value>,
) -> Result<Tensor> {
    let is_unit = |steps: &[usize]| steps.iter().all(|&step| step == 1);
    let is_simple = is_unit(&op.strides) || is_unit(&op.dilations);
    ensure!(is_simple, "TensorRT's Deconvolution takes strides or dilations, but not both");

    // The layer has no output padding, but can cut that much less from the end.
    let (starts, ends) = op.pads.split_at(op.strides.len());
    let paddings = || ends.iter().zip(&op.output_padding);
    let shortened = paddings().map(|(end, &extra)| end.saturating_sub(extra));
    let pads: Vec<_> = starts.iter().copied().chain(shortened).collect();
    let beyond: Vec<_> = paddings().map(|(&end, extra)| extra.saturating_sub(end)).collect();
    let shape = &node.output(0).sizes();
    let is_reached =
        beyond.iter().zip(&shape[2..]).all(|(&beyond, size)| size.at_least(beyond + 1));
    ensure!(is_reached, "the pads {:?} leave only output padding", op.pads);

    let window = window(&node.input(1).shape()[2..], &op.strides, &pads)?;
    let geometry = arguments![window, &op.dilations[..], op.group];
    // The layer does not take bf16.
    let product_type = net.product_type(node);
    let dtype = if product_type == DType::BF16 { DType::F32 } else { product_type };
    let y = if beyond.iter().all(|&count| count == 0) {
        convolve(net, "deconvolution", dtype, node, bias, geometry)
    } else {
        // What lies beyond the last window holds only the bias.
        let y = convolve(net, "deconvolution", dtype, node, None, geometry);
        let zero = net.scalar(0.0, Tensor { rank: 0, ..y });
        let y = net.pad(SampleMode::Fill, y, &fixed(&vec![0; y.rank]), shape, Some(zero));
        let bias = bias.map(|bias| net.view(bias, dtype, &per_channel(shape)));
        bias.map_or(y, |bias| net.binary(Binary::Sum, y, bias))
    };
    Ok(net.cast(y, product_type))
}

fn convolve(
    net: &Builder,
    function: &'static str,
    dtype: DType,
    node: Node,
    bias: Option<Value>,
    geometry: Vec<Argument>,
) -> Tensor {
    let x = net.view(node.input(0), dtype, &node.input(0).sizes());
    net.require(format_args!("Convolution"), x, FLOATS);
    let parameter = |value: Value| match value.is_constant() {
        true => net.weights(value, dtype),
        false => net.view(value, dtype, &fixed(value.shape())).into(),
    };
    let (kernel, bias) = (parameter(node.input(1)), bias.map_or(Argument::Absent, parameter));
    let channels = node.output(0).pin(1);
    let y = net.layer(function, [arguments![x, kernel, bias, channels], geometry].concat(), x);
    // TensorRT-RTX 1.7 crashes if a division and a product follow a convolution whose kernel is
    // computed. It sees through an identity or a reshape, but not through this.
    if node.input(1).is_constant() { y } else { net.binary(Binary::Max, y, y) }
}

fn with_added_bias(net: &mut Builder, group: Group) -> Result<()> {
    let (conv, add) = (group.first(), group.root());
    add.decode::<ops::Add>()?;
    ensure!(conv.optional_input(2).is_none(), "the convolution has a bias already");
    let (bias, shape) =
        (add.input(usize::from(group.computes(add.input(0)))), &conv.output(0).sizes());
    let is_bias = with_rank(&bias.sizes(), shape.len()) == per_channel(shape);
    ensure!(is_bias, "{:?} is not a bias for each channel", bias.shape());
    let y = match conv.is::<ops::Conv>() {
        true => forward(net, &conv.decode()?, conv, Some(bias))?,
        false => transposed(net, &conv.decode()?, conv, Some(bias))?,
    };
    net.set(add.output(0), y);
    Ok(())
}

/// The shape in which one number for each channel broadcasts against `shape`.
fn per_channel(shape: &[Size]) -> Vec<Size> {
    fixed(&[&[1, shape[1].pin() as usize], &vec![1; shape.len() - 2][..]].concat())
}
