//! Operators on the elements of several tensors, which broadcast.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result, ensure, ops, register};

use super::values::full_type;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{ElementWiseOperation as Binary, UnaryOperation as Unary};

register!(
    Builder,
    arithmetic::<ops::Add>(Binary::Sum),
    arithmetic::<ops::Sub>(Binary::Sub),
    arithmetic::<ops::Mul>(Binary::Prod),
    arithmetic::<ops::Div>(Binary::Div),
    arithmetic::<ops::Pow>(Binary::Pow),
    extreme::<ops::Min>(Binary::Min),
    extreme::<ops::Max>(Binary::Max),
    binary::<ops::Less>(Binary::Less),
    binary::<ops::Greater>(Binary::Greater),
    binary::<ops::And>(Binary::And),
    binary::<ops::Or>(Binary::Or),
    binary::<ops::Xor>(Binary::Xor),
    or_equal::<ops::LessOrEqual>(Binary::Less),
    or_equal::<ops::GreaterOrEqual>(Binary::Greater),
    rule(equal),
    rule(remainder),
    rule(choose),
);

fn operands(net: &Builder, node: Node, dtype: DType) -> [Tensor; 2] {
    [0, 1].map(|index| net.operand(node.input(index), dtype, node.output(0).rank()))
}

fn full_operands(net: &Builder, node: Node) -> [Tensor; 2] {
    operands(net, node, full_type(node.input(0).dtype()))
}

fn arithmetic<O: Operator>(operation: Binary) -> OpRule<Builder, O> {
    rule(move |net, _, node| {
        let [a, b] = match operation {
            Binary::Div | Binary::Pow => full_operands(net, node),
            _ => operands(net, node, net.common_type(node.inputs())),
        };
        Ok(net.wrapped(net.binary(operation, a, b), node.output(0).dtype()))
    })
}

fn binary<O: Operator>(operation: Binary) -> OpRule<Builder, O> {
    rule(move |net, _, node| {
        let [a, b] = operands(net, node, net.common_type(node.inputs()));
        Ok(net.binary(operation, a, b))
    })
}

/// TensorRT does not promise that a maximum or a minimum passes NaN on.
fn extreme<O: Operator>(operation: Binary) -> OpRule<Builder, O> {
    rule(move |net, _, node| {
        let [a, b] = operands(net, node, net.common_type(node.inputs()));
        Ok(net.passing_nan(a, net.passing_nan(b, net.binary(operation, a, b))))
    })
}

/// Not the opposite comparison negated, which would be true of NaN.
fn or_equal<O: Operator>(comparison: Binary) -> OpRule<Builder, O> {
    rule(move |net, _, node| {
        let [a, b] = full_operands(net, node);
        Ok(net.binary(Binary::Or, net.binary(comparison, a, b), net.binary(Binary::Equal, a, b)))
    })
}

fn equal(net: &Builder, _: &ops::Equal, node: Node) -> Result<Tensor> {
    let [a, b] = full_operands(net, node);
    Ok(match a.dtype {
        DType::BOOL => net.unary(Unary::Not, net.binary(Binary::Xor, a, b)),
        _ => net.binary(Binary::Equal, a, b),
    })
}

fn remainder(net: &Builder, op: &ops::Mod, node: Node) -> Result<Tensor> {
    let [a, b] = full_operands(net, node);
    ensure!(!a.dtype.is_float(), "TensorRT has no remainder, and a quotient of floats is inexact");
    let quotient = net.binary(if op.fmod { Binary::Div } else { Binary::FloorDiv }, a, b);
    Ok(net.binary(Binary::Sub, a, net.binary(Binary::Prod, quotient, b)))
}

fn choose(net: &Builder, _: &ops::Where, node: Node) -> Result<Tensor> {
    let (dtype, rank) = (net.common_type(node.inputs().skip(1)), node.output(0).rank());
    let [a, b] = [1, 2].map(|index| net.operand(node.input(index), dtype, rank));
    Ok(net.select(net.operand(node.input(0), DType::BOOL, rank), a, b))
}
