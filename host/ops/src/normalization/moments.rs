//! Means, variances and norms: computed by kernels, and spelled out by decompositions.

use crate::framework::prelude::*;

/// The mean of `row`, or zero unless `centered`, and `1 / sqrt(variance + epsilon)` about it.
pub fn moments<F: Float>(row: &[F], centered: bool, epsilon: f32) -> (F, F) {
    let len = row.len() as f64;
    let mean = if centered { row.iter().map(|x| x.as_f64()).sum::<f64>() / len } else { 0. };
    let squares = row.iter().map(|x| (x.as_f64() - mean) * (x.as_f64() - mean));
    (F::of(mean), F::of(1. / (squares.sum::<f64>() / len + f64::from(epsilon)).sqrt()))
}

/// `x` in f32 if it has only 16 bits, in which its squares and sums would overflow.
pub fn widened(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    shape::same_float(&[b.hint(x)])?;
    b.widen(x)
}

/// Appends a binary operator, with the second operand in the type of the first.
pub fn apply_like(b: &mut Builder, op: impl Operator, x: ValueId, y: ValueId) -> Result<ValueId> {
    let y = b.cast_like(y, x)?;
    b.apply(op, &[x, y])
}

/// The statistics of a tensor over some axes, which stay with size 1. All are [`widened`].
pub struct Moments {
    pub mean: ValueId,
    /// The tensor less its mean.
    pub centered: ValueId,
    pub variance: ValueId,
}

impl Moments {
    pub fn of(b: &mut Builder, x: ValueId, axes: Vec<usize>) -> Result<Self> {
        let x = widened(b, x)?;
        let mean = b.apply(ReduceMean { axes: axes.clone(), keepdims: true }, &[x])?;
        let centered = b.apply(Sub, &[x, mean])?;
        Ok(Self { mean, centered, variance: mean_square(b, centered, axes)? })
    }

    /// The tensor with a mean of zero and a variance of one.
    pub fn standardized(&self, b: &mut Builder, epsilon: f32) -> Result<ValueId> {
        let deviation = deviation(b, self.variance, epsilon)?;
        b.apply(Div, &[self.centered, deviation])
    }
}

/// The mean of `x * x` over some axes, which stay with size 1.
pub fn mean_square(b: &mut Builder, x: ValueId, axes: Vec<usize>) -> Result<ValueId> {
    let squares = b.apply(Mul, &[x, x])?;
    b.apply(ReduceMean { axes, keepdims: true }, &[squares])
}

/// `sqrt(variance + epsilon)`.
pub fn deviation(b: &mut Builder, variance: ValueId, epsilon: f32) -> Result<ValueId> {
    let sum = b.with_scalar(Add, variance, epsilon)?;
    b.apply(Sqrt, &[sum])
}

/// `|x|^p`, [`widened`].
pub fn lp_terms(b: &mut Builder, x: ValueId, p: f64) -> Result<ValueId> {
    let x = widened(b, x)?;
    if p == 2. {
        return b.apply(Mul, &[x, x]);
    }
    let magnitude = b.apply(Abs, &[x])?;
    if p == 1. { Ok(magnitude) } else { b.with_scalar(Pow, magnitude, p) }
}

/// The `p`th root of `sum`.
pub fn lp_root(b: &mut Builder, sum: ValueId, p: f64) -> Result<ValueId> {
    match p {
        1. => Ok(sum),
        2. => b.apply(Sqrt, &[sum]),
        _ => b.with_scalar(Pow, sum, 1. / p),
    }
}
