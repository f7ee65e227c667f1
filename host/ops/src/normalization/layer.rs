//! Normalisations over the last axes.

use super::moments::{Moments, apply_like, deviation, mean_square, moments, widened};
use crate::framework::prelude::*;

impl Op for LayerNormalization {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=3;
    const KIND: Kind = Kind::Reduction;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        normalized_type(inputs, self.axis)
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        shape::with_parameters(inputs, self.axis..inputs[0].len())
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let output = &mut outputs[0];
        with_float!(output.dtype, F => normalize::<F>(inputs, output, true, self.epsilon))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let axes = (self.axis..b.rank(inputs[0])).collect();
        let y = Moments::of(b, inputs[0], axes)?.standardized(b, self.epsilon)?;
        Ok(Some(vec![scale_and_shift(b, y, &inputs[1..])?]))
    }
}

impl Op for RMSNormalization {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Reduction;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        normalized_type(inputs, self.axis)
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        shape::with_parameters(inputs, self.axis..inputs[0].len())
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let output = &mut outputs[0];
        with_float!(output.dtype, F => normalize::<F>(inputs, output, false, self.epsilon))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let x = widened(b, inputs[0])?;
        let mean_square = mean_square(b, x, (self.axis..b.rank(x)).collect())?;
        let root = deviation(b, mean_square, self.epsilon)?;
        let y = b.apply(Div, &[x, root])?;
        Ok(Some(vec![scale_and_shift(b, y, &inputs[1..])?]))
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(LayerNormalization, RMSNormalization);

fn normalized_type(inputs: &[&TensorType], axis: usize) -> Result<Vec<TensorType>> {
    shape::same_float(inputs)?;
    shape::require_axis(axis, inputs[0])?;
    let shape = &inputs[0].shape[axis..];
    for (name, ty) in ["scale", "bias"].iter().zip(&inputs[1..]) {
        ensure!(ty.shape == shape, "the {name} is {ty}, but the normalised axes are {shape:?}");
    }
    Ok(vec![inputs[0].clone()])
}

fn normalize<F: Float>(
    inputs: &[View],
    output: &mut ViewMut,
    centered: bool,
    epsilon: f32,
) -> Result<()> {
    let (x, scale) = (inputs[0].numbers::<F>()?, inputs[1].numbers::<F>()?);
    let bias = inputs.get(2).map(|bias| bias.numbers::<F>()).transpose()?;
    output.write(|y: &mut [F]| {
        for (x, y) in x.chunks_exact(scale.len()).zip(y.chunks_exact_mut(scale.len())) {
            let (mean, inverse) = moments(x, centered, epsilon);
            let terms = x.iter().zip(&*scale);
            y.iter_mut().zip(terms).for_each(|(y, (&x, &scale))| *y = (x - mean) * inverse * scale);
            y.iter_mut().zip(bias.as_deref().unwrap_or(&[])).for_each(|(y, &bias)| *y += bias);
        }
        Ok(())
    })
}

/// `y * scale + bias` in the type of the scale, which `factors` holds with an optional bias.
pub fn scale_and_shift(b: &mut Builder, y: ValueId, factors: &[ValueId]) -> Result<ValueId> {
    let mut y = apply_like(b, Mul, y, factors[0])?;
    if let Some(&bias) = factors.get(1) {
        y = apply_like(b, Add, y, bias)?;
    }
    b.cast(y, b.dtype(factors[0]))
}

/// Applies `op` to `x`. ONNX lets its `factors` have any shape that broadcasts to that of `x`.
pub fn apply_broadcast(
    cx: &mut Lowering,
    op: impl Operator,
    (x, axis): (ValueId, usize),
    factors: &[ValueId],
) -> Result<ValueId> {
    let shape = cx.sizes(x);
    let (normalized, mut operands) = (&shape[axis..], vec![x]);
    for &factor in factors {
        let own = cx.sizes(factor);
        shape::require_broadcast_sizes("a scale or bias", &own, &shape)?;
        let (outer, inner) = own.split_at(own.len().saturating_sub(normalized.len()));
        if outer.iter().all(|size| size.equals(1)) && cx.dtype(factor) == cx.dtype(x) {
            let factor = cx.reshape(factor, inner)?;
            operands.push(cx.expand(factor, normalized)?);
        }
    }
    if operands.len() > factors.len() {
        return cx.apply(op, &operands);
    }
    let x = widened(cx, x)?;
    let one = cx.scalar(1, x)?;
    let ones = cx.expand(one, normalized)?;
    let y = cx.apply(op, &[x, ones])?;
    scale_and_shift(cx, y, factors)
}

fn lower_layer(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    let factors: Vec<_> = [cx.input(1)?].into_iter().chain(cx.optional(2)?).collect();
    let (axis, epsilon) = (cx.axis(x, -1)?, cx.attr("epsilon", 1e-5)?);
    let stash = cx.attr("stash_type", DType::F32)?;
    let y = apply_broadcast(cx, LayerNormalization { axis, epsilon }, (x, axis), &factors)?;
    if cx.outputs == 1 {
        return Ok(vec![y]);
    }
    let axes = (axis..cx.rank(x)).collect();
    let moments = Moments::of(cx, x, axes)?;
    let deviation = deviation(cx, moments.variance, epsilon)?;
    let inverse = cx.apply(Reciprocal, &[deviation])?;
    Ok(vec![y, cx.cast(moments.mean, stash)?, cx.cast(inverse, stash)?])
}

fn lower_rms(cx: &mut Lowering) -> Result<ValueId> {
    let (x, scale) = (cx.input(0)?, cx.input(1)?);
    let (axis, epsilon) = (cx.axis(x, -1)?, cx.attr("epsilon", 1e-5)?);
    cx.ignore_attr("stash_type");
    apply_broadcast(cx, RMSNormalization { axis, epsilon }, (x, axis), &[scale])
}

onnx_ops! {
    "LayerNormalization" => lower_layer; learns 1..3,
    "RMSNormalization" => lower_rms; learns 1..2,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn a_scale_may_vary_outside_the_normalised_axes() {
        let inputs = [tensor(&[2, 2], &[1f32, 5., 7., -1.]), tensor(&[2, 1], &[2f32, 3.])];
        let attrs = Attrs::new().with("epsilon", 0f32);
        let results = run_onnx(("LayerNormalization", 17), attrs, &inputs, 3).unwrap();
        assert_close(&results[0], &tensor(&[2, 2], &[-2f32, 2., 3., -3.]));
        assert_close(&results[1], &tensor(&[2, 1], &[3f32, 3.]));
        assert_close(&results[2], &tensor(&[2, 1], &[0.5f32, 0.25]));
    }

    #[test]
    fn the_root_mean_square_is_not_centered() {
        let inputs = [tensor(&[2], &[1f32, 7.]), tensor(&[], &[10f32])];
        let y = onnx("RMSNormalization", 23, Attrs::new(), &inputs).unwrap();
        assert_close(&y, &tensor(&[2], &[2f32, 14.]));
    }

    #[test]
    fn decompositions_agree() {
        let inputs = [varied(&[2, 3, 4]), varied(&[3, 4]), varied(&[3, 4])];
        assert_decomposes(LayerNormalization { axis: 1, epsilon: 0.1 }, &inputs);
        assert_decomposes(RMSNormalization { axis: 1, epsilon: 0.1 }, &inputs[..2]);
    }
}
