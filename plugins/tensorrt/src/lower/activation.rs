//! Activation functions.

use tenon_plugin_api::ops::{self, GeluApproximation};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result, bf16, ensure, f16, register};

use super::builder::arguments;
use super::layers::FLOATS;
use super::values::fits_16_bits;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{
    ActivationType as Kind, ElementWiseOperation as Binary, UnaryOperation as Unary,
};

register!(
    Builder,
    function(|net, _: &ops::Relu, x| net.activation(Kind::Relu, x)),
    function(|net, _: &ops::Sigmoid, x| net.activation(Kind::Sigmoid, x)),
    function(|net, _: &ops::Tanh, x| net.activation(Kind::Tanh, x)),
    function(|net, op: &ops::Gelu, x| match op.approximate {
        GeluApproximation::None => net.activation(Kind::GeluErf, x),
        GeluApproximation::Tanh => net.activation(Kind::GeluTanh, x),
    }),
    function(|net, _: &ops::HardSwish, x| {
        gated(net, x, net.activation_with(Kind::HardSigmoid, x, 1.0 / 6.0, 0.5))
    }),
    function(|net, op: &ops::Swish, x| {
        gated(net, x, net.activation(Kind::Sigmoid, net.scaled(x, op.alpha)))
    }),
    function(|net, _: &ops::Softplus, x| softplus(net, x)),
    function(|net, _: &ops::Mish, x| gated(net, x, net.activation(Kind::Tanh, softplus(net, x)))),
    parametrised(Kind::LeakyRelu, |op: &ops::LeakyRelu| [op.alpha, 0.0]),
    parametrised(Kind::Elu, |op: &ops::Elu| [op.alpha, 0.0]),
    parametrised(Kind::HardSigmoid, |op: &ops::HardSigmoid| [op.alpha, op.beta]),
    rule(clip),
    rule(parametric_relu),
);

fn function<O: Operator>(lower: fn(&Builder, &O, Tensor) -> Tensor) -> OpRule<Builder, O> {
    rule(move |net, op, node| Ok(lower(net, op, net.as_held(node.input(0)))))
}

fn parametrised<O: Operator>(kind: Kind, parameters: fn(&O) -> [f32; 2]) -> OpRule<Builder, O> {
    rule(move |net, op, node| {
        let [alpha, beta] = parameters(op);
        ensure!(alpha.is_finite() && beta.is_finite(), "{op:?} has a parameter that is not finite");
        Ok(net.activation_with(kind, net.as_held(node.input(0)), alpha, beta))
    })
}

fn gated(net: &Builder, x: Tensor, gate: Tensor) -> Tensor {
    net.binary(Binary::Prod, x, gate)
}

/// `relu(x) + softplus(-|x|)`, because the layer's formula overflows for large `x`.
fn softplus(net: &Builder, x: Tensor) -> Tensor {
    let negative = net.unary(Unary::Neg, net.unary(Unary::Abs, x));
    let tail = net.activation_with(Kind::Softplus, negative, 1.0, 1.0);
    net.binary(Binary::Sum, net.activation(Kind::Relu, x), tail)
}

fn clip(net: &Builder, op: &ops::Clip, node: Node) -> Result<Tensor> {
    // Given a bound that overflows the tensor's type, TensorRT writes to standard output.
    let [min, max] = [op.min, op.max].map(|bound| match node.input(0).dtype() {
        DType::F16 => f16::from_f32(bound).to_f32(),
        DType::BF16 => bf16::from_f32(bound).to_f32(),
        _ => bound,
    });
    let bounds = [(Binary::Max, min), (Binary::Min, max)];
    let fits = bounds.iter().all(|(_, bound)| fits_16_bits(bound.abs()));
    let x = if fits { net.as_held(node.input(0)) } else { net.get(node.input(0)) };
    if min.is_finite() && max.is_finite() {
        return Ok(net.activation_with(Kind::Clip, x, min, max));
    }
    let limits = bounds.into_iter().zip([f32::NEG_INFINITY, f32::INFINITY]);
    let limits = limits.filter(|&((_, bound), open)| bound != open);
    let clipped = limits.fold(x, |x, ((operation, bound), _)| net.with_scalar(operation, x, bound));
    Ok(net.passing_nan(x, clipped))
}

fn parametric_relu(net: &Builder, _: &ops::PRelu, node: Node) -> Result<Tensor> {
    let (dtype, rank) = (net.common_type(node.inputs()), node.output(0).rank());
    let [x, slope] = [0, 1].map(|index| net.operand(node.input(index), dtype, rank));
    net.require(format_args!("ParametricReLU"), x, FLOATS);
    Ok(net.layer("parametric_relu", arguments![x, slope], x))
}
