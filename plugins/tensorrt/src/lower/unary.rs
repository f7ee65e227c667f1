//! Functions of one element, and casts.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result, ops, register};

use super::values::full_type;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{ElementWiseOperation as Binary, UnaryOperation as Unary};

register!(
    Builder,
    unary::<ops::Acos>(Unary::Acos),
    unary::<ops::Acosh>(Unary::Acosh),
    unary::<ops::Asin>(Unary::Asin),
    unary::<ops::Asinh>(Unary::Asinh),
    unary::<ops::Atan>(Unary::Atan),
    unary::<ops::Atanh>(Unary::Atanh),
    unary::<ops::Ceil>(Unary::Ceil),
    unary::<ops::Cos>(Unary::Cos),
    unary::<ops::Cosh>(Unary::Cosh),
    unary::<ops::Erf>(Unary::Erf),
    unary::<ops::Exp>(Unary::Exp),
    unary::<ops::Floor>(Unary::Floor),
    unary::<ops::IsNaN>(Unary::IsNan),
    unary::<ops::Log>(Unary::Log),
    unary::<ops::Not>(Unary::Not),
    unary::<ops::Reciprocal>(Unary::Recip),
    unary::<ops::Round>(Unary::Round),
    unary::<ops::Sign>(Unary::Sign),
    unary::<ops::Sin>(Unary::Sin),
    unary::<ops::Sinh>(Unary::Sinh),
    unary::<ops::Sqrt>(Unary::Sqrt),
    unary::<ops::Tan>(Unary::Tan),
    rule(abs),
    rule(neg),
    rule(bitwise_not),
    rule(cast),
);

fn unary<O: Operator>(operation: Unary) -> OpRule<Builder, O> {
    rule(move |net, _, node| Ok(net.unary(operation, net.get(node.input(0)))))
}

fn abs(net: &Builder, _: &ops::Abs, node: Node) -> Result<Tensor> {
    let x = node.input(0);
    Ok(net.wrapped(net.unary(Unary::Abs, net.as_held(x)), x.dtype()))
}

fn neg(net: &Builder, _: &ops::Neg, node: Node) -> Result<Tensor> {
    let x = net.as_held(node.input(0));
    Ok(if x.dtype.is_float() { net.unary(Unary::Neg, x) } else { subtract_from(net, 0, node) })
}

/// In two's complement, flipping the bits of `x` gives `-1 - x`.
fn bitwise_not(net: &Builder, _: &ops::BitwiseNot, node: Node) -> Result<Tensor> {
    Ok(subtract_from(net, -1, node))
}

fn subtract_from(net: &Builder, number: i64, node: Node) -> Tensor {
    let x = net.get(node.input(0));
    net.wrapped(net.binary(Binary::Sub, net.integer(number, x), x), node.input(0).dtype())
}

fn cast(net: &Builder, op: &ops::Cast, node: Node) -> Result<Tensor> {
    let x = net.get(node.input(0));
    if op.to == DType::BOOL && x.dtype != DType::BOOL {
        // TensorRT does not document what its cast makes of fractions and NaN.
        return Ok(net.unary(Unary::Not, net.with_scalar(Binary::Equal, x, 0.0)));
    }
    Ok(net.wrapped(net.cast(x, full_type(op.to)), op.to))
}
