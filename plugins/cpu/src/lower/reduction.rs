//! Reductions over any axes.

use tenon_plugin_api::{DType, Layout, bail, ops, register};

use super::{Builder, rule};
use crate::kernels::function::{Binary, scalar};
use crate::kernels::reduce::{Reduce, SumIntegers};
use crate::tensor::Tensor;

impl Builder {
    /// Combines the elements along `axes`, which keep a size of one, and perhaps takes their mean.
    pub fn reduce(&mut self, x: &Tensor, axes: &[usize], function: Binary, mean: bool) -> Tensor {
        let mut order = x.layout().order(x.rank());
        let is_reduced = |axis: &usize| axes.contains(axis) && x.shape[*axis] > 1;
        let first = order.iter().position(is_reduced).unwrap_or(order.len());
        // The reduced axes must be neighbours in memory. Mostly they are already.
        order[first..].sort_by_key(|axis| !is_reduced(axis));
        let layout = Layout::new(&order);
        let outer: usize = order[..first].iter().map(|&axis| x.shape[axis]).product();
        let size: usize = axes.iter().map(|&axis| x.shape[axis]).product();
        let divisor = if mean { size as f32 } else { 1.0 };
        let (inner, threads) = (x.elements() / outer / size, self.machine.host.threads());
        let (mut x, mut size, mut shape) = (self.dense(x, &layout), size, x.shape.clone());
        // Each thread first reduces its own part of a long axis, which it has likely just written.
        if outer < threads && size >= 256 * threads && size.is_multiple_of(threads) {
            let parts = self.allocate(DType::F32, &[outer, threads, inner], &Layout::plain());
            let kernel =
                Reduce::new(&self.machine, function, 1.0, [outer * threads, size / threads, inner]);
            (x, size) = (self.produce(kernel, &[x], parts), threads);
        }
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let result = self.allocate(DType::F32, &shape, &layout);
        self.produce(
            Reduce::new(&self.machine, function, divisor, [outer, size, inner]),
            &[x],
            result,
        )
    }
}

/// Sums i32 or i64 along `axes`, which keep a size of one.
fn sum_integers(builder: &mut Builder, x: &Tensor, axes: &[usize]) -> Tensor {
    let mut order = Vec::from_iter(0..x.rank());
    order.sort_by_key(|axis| axes.contains(axis));
    let (layout, mut shape, is_short) =
        (Layout::new(&order), x.shape.clone(), x.dtype == DType::I32);
    axes.iter().for_each(|&axis| shape[axis] = 1);
    let wide = if is_short {
        builder.pointwise(scalar!(|x: i32| -> i64 { x.into() }), &[x], DType::I64)
    } else {
        x.clone()
    };
    let (rows, sums) =
        (builder.dense(&wide, &layout), builder.allocate(DType::I64, &shape, &layout));
    let kernel = SumIntegers { rows: sums.elements(), len: x.elements() / sums.elements() };
    let sums = builder.produce(kernel, &[rows], sums);
    if is_short {
        builder.pointwise(scalar!(|x: i64| -> i32 { x as i32 }), &[&sums], DType::I32)
    } else {
        sums
    }
}

macro_rules! reduction {
    ($op:ident, $function:ident, mean: $mean:literal) => {
        rule(|builder, op: &ops::$op, operands, _| {
            let result = match (operands[0].dtype, Binary::$function, $mean) {
                (DType::F32, function, mean) => {
                    builder.reduce(&operands[0], &op.axes, function, mean)
                }
                (DType::I32 | DType::I64, Binary::Add, false) => {
                    sum_integers(builder, &operands[0], &op.axes)
                }
                (other, ..) => bail!("{other} is not supported"),
            };
            let kept = (0..result.rank()).filter(|axis| op.keepdims || !op.axes.contains(axis));
            Ok(result.permuted(&kept.collect::<Vec<_>>()))
        })
    };
}

register!(
    Builder,
    reduction!(ReduceSum, Add, mean: false),
    reduction!(ReduceMean, Add, mean: true),
    reduction!(ReduceProd, Mul, mean: false),
    reduction!(ReduceMax, Max, mean: false),
    reduction!(ReduceMin, Min, mean: false),
);
