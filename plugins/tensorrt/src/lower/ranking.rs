//! TopK, with equal elements in the order of their indices and NaN above every number.
//!
//! TensorRT's layer promises neither. So it only finds the values, and whole numbers that are all
//! different decide which indices they have.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Result, ensure, ops, register};

use super::Builder;
use super::builder::arguments;
use super::layers::NUMBERS;
use super::sizes::fixed;
use super::values::full_type;
use crate::network::Tensor;
use crate::nvinfer::{
    ElementWiseOperation as Binary, GatherMode, ReduceOperation as Reduce, TopKOperation,
    UnaryOperation as Unary,
};

/// The limit in the documentation of `addTopK`.
const MAX_K: usize = 3840;
/// The layer wants two axes or more, and one of the last four. So all tensors here have three.
const AXIS: usize = 1;

register!(Builder, OpRule::new(top_k));

fn top_k(net: &mut Builder, op: &ops::TopK, node: Node) -> Result<()> {
    let (value, k) = (node.input(0), op.k);
    ensure!(k <= MAX_K, "TensorRT's TopK keeps at most {MAX_K} elements, not {k}");
    let sizes = value.sizes();
    let (before, rest) = sizes.split_at(op.axis);
    let shape = [before.iter().product(), rest[0].clone(), rest[1..].iter().product()];
    let x = net.view(value, full_type(value.dtype()), &shape);
    net.require(format_args!("TopK"), x, NUMBERS);
    let indices = Ranking { net, x, shape, k, largest: op.largest }.indices();
    for (output, result) in node.outputs().zip([gather(net, x, indices), indices]) {
        net.set(output, net.reshape(result, &output.sizes()));
    }
    Ok(())
}

/// The search for the `k` best elements of `x`.
struct Ranking<'a> {
    net: &'a Builder,
    x: Tensor,
    shape: [Size; 3],
    k: usize,
    largest: bool,
}

impl Ranking<'_> {
    fn indices(&self) -> Tensor {
        let Self { net, x, .. } = *self;
        let numbers = match x.dtype.is_float() {
            true => net.select(net.unary(Unary::IsNan, x), net.scalar(f32::INFINITY, x), x),
            false => x,
        };
        let operation = if self.largest { TopKOperation::Max } else { TopKOperation::Min };
        let [values, indices] = self.best(operation, numbers);
        let chosen = self.with_first_of_ties(numbers, values, indices);
        self.sorted_within_ties(values, chosen)
    }

    /// More elements may equal the last value than there is room for. This picks the first ones.
    fn with_first_of_ties(&self, numbers: Tensor, values: Tensor, indices: Tensor) -> Tensor {
        let Self { net, x, k, .. } = *self;
        let [outer, count, inner] = self.shape.clone();
        let last = net.slice(values, &fixed(&[0, k - 1, 0]), &[outer, 1.into(), inner], &[1; 3]);
        let priorities = self.priorities(x, self.positions(count));
        let is_tied = net.binary(Binary::Equal, numbers, last);
        let keys = net.select(is_tied, priorities, net.integer(0, priorities));
        let [_, tied] = self.best(TopKOperation::Max, keys);

        let is_last = net.binary(Binary::Equal, values, last);
        let is_better = net.cast(net.unary(Unary::Not, is_last), DType::I64);
        let better = net.reduce(Reduce::Sum, is_better, &[AXIS], true);
        let places = net.binary(Binary::Sub, self.positions(k), better);
        let places = net.with_scalar(Binary::Max, places, 0.0);
        net.select(is_last, gather(net, tied, places), indices)
    }

    /// Sorts the indices within each run of equal values.
    fn sorted_within_ties(&self, values: Tensor, indices: Tensor) -> Tensor {
        let Self { net, x, k, .. } = *self;
        let [outer, count, inner] = self.shape.clone();
        let before = net.with_scalar(Binary::Sub, self.positions(k), 1.0);
        let before = net.with_scalar(Binary::Max, before, 0.0);
        let previous =
            gather(net, values, net.expand(before, &fixed(&[1, k, 1]), &[outer, k.into(), inner]));
        let starts_run = net.unary(Unary::Not, net.binary(Binary::Equal, values, previous));
        let starts = net.cast(starts_run, DType::I64);
        let runs = net.layer("cumulative_sum", arguments![starts, AXIS, false, false], starts);
        let handicaps = net.binary(Binary::Prod, runs, net.size_like(&(count * 2), runs));
        let priorities = self.priorities(gather(net, x, indices), indices);
        let keys = net.binary(Binary::Sub, priorities, handicaps);
        let [_, order] = self.best(TopKOperation::Max, keys);
        gather(net, indices, order)
    }

    /// Numbers from 1 to twice the axis's length, of which the larger one wins a tie. NaN has been
    /// ranked as infinity, so this also tells those two apart.
    fn priorities(&self, elements: Tensor, indices: Tensor) -> Tensor {
        let (net, count) = (self.net, &self.shape[AXIS]);
        let [low, high] = [1, 2].map(|factor| net.size_like(&(count * factor), indices));
        let start = match elements.dtype.is_float() {
            true if self.largest => net.select(net.unary(Unary::IsNan, elements), high, low),
            true => net.select(net.unary(Unary::IsNan, elements), low, high),
            false => low,
        };
        net.binary(Binary::Sub, start, indices)
    }

    fn positions(&self, count: impl Into<Size>) -> Tensor {
        self.net.cast(self.net.range(&count.into(), AXIS, 3), DType::I64)
    }

    /// The layer's values and indices.
    fn best(&self, operation: TopKOperation, x: Tensor) -> [Tensor; 2] {
        let types = [(x.dtype, x.rank), (DType::I64, x.rank)];
        self.net.call("top_k", arguments![operation, x, self.k, AXIS], types)
    }
}

fn gather(net: &Builder, x: Tensor, indices: Tensor) -> Tensor {
    net.layer("gather", arguments![GatherMode::Element, x, indices, AXIS], x)
}
