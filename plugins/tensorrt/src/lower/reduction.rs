//! Reductions, running sums, and the places of the largest and smallest elements.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Result, ops, register};

use super::builder::arguments;
use super::layers::NUMBERS;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{
    ElementWiseOperation as Binary, ReduceOperation as Reduce, UnaryOperation as Unary,
};

macro_rules! reduction {
    ($op:ident, $operation:ident) => {
        rule(|net, op: &ops::$op, node| {
            Ok(reduce(net, node, Reduce::$operation, &op.axes, op.keepdims))
        })
    };
}

register!(
    Builder,
    reduction!(ReduceSum, Sum),
    reduction!(ReduceMean, Avg),
    reduction!(ReduceProd, Prod),
    reduction!(ReduceMax, Max),
    reduction!(ReduceMin, Min),
    rule(|net, op: &ops::ArgMax, node| {
        Ok(position(net, node, Reduce::Max, op.axis, op.keepdims, op.select_last_index))
    }),
    rule(|net, op: &ops::ArgMin, node| {
        Ok(position(net, node, Reduce::Min, op.axis, op.keepdims, op.select_last_index))
    }),
    rule(cumulative_sum),
);

fn reduce(net: &Builder, node: Node, operation: Reduce, axes: &[usize], keep: bool) -> Tensor {
    let x = net.get(node.input(0));
    let numbers = if x.dtype == DType::BOOL { net.cast(x, DType::I32) } else { x };
    let result = net.cast(reduce_with_nan(net, operation, numbers, axes, keep), x.dtype);
    net.wrapped(result, node.output(0).dtype())
}

/// A reduction that passes NaN on. TensorRT does not promise that of a maximum or a minimum.
fn reduce_with_nan(
    net: &Builder,
    operation: Reduce,
    x: Tensor,
    axes: &[usize],
    keep: bool,
) -> Tensor {
    let result = net.reduce(operation, x, axes, keep);
    if !x.dtype.is_float() || !matches!(operation, Reduce::Max | Reduce::Min) {
        return result;
    }
    let nans = net.select(net.unary(Unary::IsNan, x), x, net.scalar(0.0, x));
    net.passing_nan(net.reduce(Reduce::Sum, nans, axes, keep), result)
}

/// The first or last place that holds the best element, or NaN. TopK does not promise either.
fn position(
    net: &Builder,
    node: Node,
    best: Reduce,
    axis: usize,
    keep: bool,
    last: bool,
) -> Tensor {
    let (x, count) = (net.get(node.input(0)), node.input(0).size(axis));
    let mut is_best = net.binary(Binary::Equal, x, reduce_with_nan(net, best, x, &[axis], true));
    if x.dtype.is_float() {
        is_best = net.binary(Binary::Or, is_best, net.unary(Unary::IsNan, x));
    }
    let places = net.range(&count, axis, x.rank);
    let (operation, loser) = if last { (Reduce::Max, 0.into()) } else { (Reduce::Min, count - 1) };
    let candidates = net.select(is_best, places, net.size_like(&loser, places));
    net.cast(net.reduce(operation, candidates, &[axis], keep), DType::I64)
}

fn cumulative_sum(net: &Builder, op: &ops::CumSum, node: Node) -> Result<Tensor> {
    let x = net.get(node.input(0));
    net.require(format_args!("Cumulative"), x, NUMBERS);
    let sums = net.layer("cumulative_sum", arguments![x, op.axis, op.exclusive, op.reverse], x);
    Ok(net.wrapped(sums, node.output(0).dtype()))
}
