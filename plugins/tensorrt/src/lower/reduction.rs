//! Reductions, running sums and rankings.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Result, ensure, ops, register};

use super::builder::arguments;
use super::layers::NUMBERS;
use super::values::full_type;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{
    ElementWiseOperation as Binary, ReduceOperation as Reduce, TopKOperation,
    UnaryOperation as Unary,
};

/// The limit in the documentation of `addTopK`.
const MAX_K: usize = 3840;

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
    OpRule::new(top_k),
);

fn reduce(net: &Builder, node: Node, operation: Reduce, axes: &[usize], keep: bool) -> Tensor {
    let x = net.get(node.input(0));
    let numbers = if x.dtype == DType::BOOL { net.cast(x, DType::I32) } else { x };
    let result = net.cast(net.reduce(operation, numbers, axes, keep), x.dtype);
    net.wrapped(result, node.output(0).dtype())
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
    let (x, count) = (net.get(node.input(0)), node.input(0).shape()[axis]);
    let mut is_best = net.binary(Binary::Equal, x, net.reduce(best, x, &[axis], true));
    if x.dtype.is_float() {
        is_best = net.binary(Binary::Or, is_best, net.unary(Unary::IsNan, x));
    }
    let places = net.range(count, axis, x.rank);
    let (operation, loser) = if last { (Reduce::Max, 0) } else { (Reduce::Min, count as i64 - 1) };
    let candidates = net.select(is_best, places, net.integer(loser, places));
    net.cast(net.reduce(operation, candidates, &[axis], keep), DType::I64)
}

fn cumulative_sum(net: &Builder, op: &ops::CumSum, node: Node) -> Result<Tensor> {
    let x = net.get(node.input(0));
    net.require(format_args!("Cumulative"), x, NUMBERS);
    let sums = net.layer("cumulative_sum", arguments![x, op.axis, op.exclusive, op.reverse], x);
    Ok(net.wrapped(sums, node.output(0).dtype()))
}

fn top_k(net: &mut Builder, op: &ops::TopK, node: Node) -> Result<()> {
    let (value, k) = (node.input(0), op.k);
    ensure!(k <= MAX_K, "TensorRT's TopK keeps at most {MAX_K} elements, not {k}");
    // The layer wants two axes or more, and one of the last four.
    let (before, rest) = value.shape().split_at(op.axis);
    let shape = [before.iter().product(), rest[0], rest[1..].iter().product()];
    let x = net.view(value, full_type(value.dtype()), &shape);
    net.require(format_args!("TopK"), x, NUMBERS);
    let operation = if op.largest { TopKOperation::Max } else { TopKOperation::Min };
    let types = [(x.dtype, x.rank), (DType::I64, x.rank)];
    let results = net.call("top_k", arguments![operation, x, k, 1usize], types);
    for (output, result) in node.outputs().zip(results) {
        net.set(output, net.reshape(result, output.shape()));
    }
    Ok(())
}
