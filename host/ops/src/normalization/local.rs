//! The normalisations that lower to simpler operators: LRN, Lp and mean-variance.

use super::moments::{Moments, lp_root, lp_terms, widened};
use crate::framework::prelude::*;

fn lower_lrn(cx: &mut Lowering) -> Result<ValueId> {
    let (input, size) = (cx.input(0)?, cx.required_attr::<usize>("size")?);
    let ty = cx.ty(input).clone();
    ensure!(ty.rank() >= 2, "{ty} must have a batch and channels");
    ensure!(size > 0, "size must be positive");
    let (alpha, beta) = (cx.attr("alpha", 1e-4f32)?, cx.attr("beta", 0.75f32)?);
    let (bias, x) = (cx.attr("bias", 1f32)?, widened(cx, input)?);
    // The channels become the rows of an image, so that a pool averages over neighbours.
    let (batch, channels, plane) = shape::split_at_axis(&ty.shape, 1);
    let squares = cx.apply(Mul, &[x, x])?;
    let squares = cx.reshape(squares, [batch, 1, channels, plane])?;
    let pool = AveragePool {
        kernel_shape: vec![size, 1],
        strides: vec![1, 1],
        dilations: vec![1, 1],
        pads: vec![(size - 1) / 2, 0, size / 2, 0],
        count_include_pad: true,
    };
    let mean = cx.apply(pool, &[squares])?;
    let mean = cx.reshape(mean, ty.shape)?;
    let scaled = cx.with_scalar(Mul, mean, alpha)?;
    let base = cx.with_scalar(Add, scaled, bias)?;
    let divisor = cx.with_scalar(Pow, base, beta)?;
    let y = cx.apply(Div, &[x, divisor])?;
    cx.cast(y, ty.dtype)
}

/// `x / divisor`, where a divisor of zero counts as one.
fn divide_unless_zero(b: &mut Builder, x: ValueId, divisor: ValueId) -> Result<ValueId> {
    let (is_zero, one) = (b.with_scalar(Equal, divisor, 0)?, b.scalar(1, x)?);
    let divisor = b.apply(Where, &[is_zero, one, divisor])?;
    b.apply(Div, &[x, divisor])
}

fn lower_lp(cx: &mut Lowering) -> Result<ValueId> {
    let input = cx.input(0)?;
    let (axis, p, dtype) = (cx.axis(input, -1)?, cx.attr("p", 2i64)?, cx.dtype(input));
    ensure!(p == 1 || p == 2, "p must be 1 or 2, not {p}");
    // Scaling by the largest magnitude keeps the sum from overflowing or vanishing.
    let x = widened(cx, input)?;
    let magnitudes = cx.apply(Abs, &[x])?;
    let largest = cx.apply(ReduceMax { axes: vec![axis], keepdims: true }, &[magnitudes])?;
    let largest =
        cx.with_scalar(Min, largest, if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() })?;
    let x = divide_unless_zero(cx, x, largest)?;
    let terms = lp_terms(cx, x, p as f64)?;
    let sum = cx.apply(ReduceSum { axes: vec![axis], keepdims: true }, &[terms])?;
    let norm = lp_root(cx, sum, p as f64)?;
    let y = divide_unless_zero(cx, x, norm)?;
    cx.cast(y, dtype)
}

fn lower_mean_variance(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let epsilon = if cx.opset >= 29 { cx.attr("epsilon", 1e-9f32)? } else { 1e-9 };
    let TensorType { dtype, shape } = cx.ty(x).clone();
    let mut axes = shape::axes(&cx.attr("axes", vec![0, 2, 3])?, shape.len())?;
    axes.sort_unstable();
    let x = if axes.is_empty() {
        axes.push(0);
        cx.reshape(x, [shape.iter().product()])?
    } else {
        x
    };
    let moments = Moments::of(cx, x, axes)?;
    let deviation = cx.apply(Sqrt, &[moments.variance])?;
    let divisor = cx.with_scalar(Add, deviation, epsilon)?;
    let y = cx.apply(Div, &[moments.centered, divisor])?;
    let y = cx.reshape(y, shape)?;
    cx.cast(y, dtype)
}

onnx_ops! {
    "LRN" => lower_lrn,
    "LpNormalization" => lower_lp,
    "MeanVarianceNormalization" => lower_mean_variance,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn each_follows_its_formula() {
        let lrn = Attrs::new().with("size", 2i64).with("alpha", 2f32).with("beta", 0.5f32);
        for (op, attrs, x, expected) in [
            ("LRN", lrn.with("bias", 0f32), [3f32, -4.], [0.6f32, -1.]),
            ("LpNormalization", Attrs::new(), [3e30, -4e30], [0.6, -0.8]),
            ("LpNormalization", Attrs::new().with("p", 1i64), [1., -3.], [0.25, -0.75]),
            ("LpNormalization", Attrs::new(), [0., 0.], [0., 0.]),
            (
                "MeanVarianceNormalization",
                Attrs::new().with("axes", vec![1i64]),
                [2., 8.],
                [-1., 1.],
            ),
        ] {
            let y = onnx(op, 13, attrs, &[tensor(&[1, 2], &x)]).unwrap();
            assert_close(&y, &tensor(&[1, 2], &expected));
        }
    }
}
