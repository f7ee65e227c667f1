//! Layer normalisation with the sum before it, and its simplified form, which takes no mean away.

use super::fused::with_bias;
use crate::framework::prelude::*;
use crate::normalization::layer::apply_broadcast;
use crate::normalization::moments::{Moments, deviation, mean_square, widened};

/// The default of all but `SimplifiedLayerNormalization`.
pub const EPSILON: f32 = 1e-12;

/// One over the root of `square` and `epsilon`, as f32.
fn inverse_root(b: &mut Builder, square: ValueId, epsilon: f32) -> Result<ValueId> {
    let root = deviation(b, square, epsilon)?;
    let inverse = b.apply(Reciprocal, &[root])?;
    b.cast(inverse, DType::F32)
}

/// The result of the simplified form, and the inverse of its root.
fn simplified(
    cx: &mut Lowering,
    x: ValueId,
    scale: ValueId,
    op: RMSNormalization,
) -> Result<[ValueId; 2]> {
    let (wide, axes) = (widened(cx, x)?, (op.axis..cx.rank(x)).collect());
    let square = mean_square(cx, wide, axes)?;
    let (axis, inverse) = (op.axis, inverse_root(cx, square, op.epsilon)?);
    Ok([apply_broadcast(cx, op, (x, axis), &[scale])?, inverse])
}

fn lower_simplified(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let (x, scale) = (cx.input(0)?, cx.input(1)?);
    let (axis, epsilon) = (cx.axis(x, -1)?, cx.attr("epsilon", 1e-5)?);
    cx.ignore_attr("stash_type");
    Ok(simplified(cx, x, scale, RMSNormalization { axis, epsilon })?.into())
}

/// The sum of the input, the bias at `index` and the skipped tensor, its last axis, and epsilon.
fn read_sum(cx: &mut Lowering, index: usize) -> Result<(ValueId, usize, f32)> {
    let x = cx.input(0)?;
    // The bias comes first, so that it joins the product that makes the input.
    let biased = with_bias(cx, x, index)?;
    cx.input(1)?;
    let sum = with_bias(cx, biased, 1)?;
    Ok((sum, shape::axis(-1, cx.rank(x))?, cx.attr("epsilon", EPSILON)?))
}

fn lower_skip(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let (sum, axis, epsilon) = read_sum(cx, 4)?;
    let factors: Vec<_> = [cx.input(2)?].into_iter().chain(cx.optional(3)?).collect();
    let y = apply_broadcast(cx, LayerNormalization { axis, epsilon }, (sum, axis), &factors)?;
    let moments = Moments::of(cx, sum, vec![axis])?;
    let mean = cx.cast(moments.mean, DType::F32)?;
    Ok(vec![y, mean, inverse_root(cx, moments.variance, epsilon)?, sum])
}

fn lower_skip_simplified(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let ((sum, axis, epsilon), scale) = (read_sum(cx, 3)?, cx.input(2)?);
    let [y, inverse] = simplified(cx, sum, scale, RMSNormalization { axis, epsilon })?;
    let (zero, shape) = (cx.scalar(0, inverse)?, cx.sizes(inverse));
    Ok(vec![y, cx.expand(zero, shape)?, inverse, sum])
}

/// Normalises each run of as many elements as the scale has, and multiplies by a gate.
fn lower_gated(cx: &mut Lowering) -> Result<ValueId> {
    let (x, scale, gate) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (shape, len) = (cx.sizes(x), cx.ty(scale).elements());
    let fits = len > 0 && shape.last().is_some_and(|last| last.is_multiple_of(len));
    ensure!(fits, "{} does not split into rows of {len}", cx.ty(x));
    ensure!(
        shape::are_equal(&cx.sizes(gate), &shape),
        "the gate {} is unlike {}",
        cx.ty(gate),
        cx.ty(x)
    );
    let rows = cx.reshape(x, vec![shape.iter().product::<Size>().div_floor(len), len.into()])?;
    let op = RMSNormalization { axis: 1, epsilon: cx.attr("epsilon", 1e-5)? };
    let normalized = cx.apply(op, &[rows, scale])?;
    let gate = match &*cx.attr("activation", String::from("silu"))? {
        "silu" | "swish" => cx.apply(Swish { alpha: 1. }, &[gate])?,
        "sigmoid" => cx.apply(Sigmoid, &[gate])?,
        other => bail!("activation `{other}` is not silu, swish or sigmoid"),
    };
    let factors = [cx.reshape(normalized, shape)?, gate];
    cx.apply(Mul, &factors)
}

onnx_ops! {
    // ONNX Runtime writes this one in the default domain.
    "SimplifiedLayerNormalization" => lower_simplified; learns 1..2,
    "com.microsoft::SkipLayerNormalization" => lower_skip; learns 2..5,
    "com.microsoft::SkipSimplifiedLayerNormalization" => lower_skip_simplified; learns 2..4,
    "com.microsoft::GatedRMSNorm" => lower_gated; learns 1..2,
}
