//! Normalisations with a scale and a bias for each channel.

use super::layer::scale_and_shift;
use super::moments::{Moments, apply_like, deviation, moments, widened};
use crate::framework::prelude::*;

impl Op for BatchNormalization {
    const ARITY: std::ops::RangeInclusive<usize> = 5..=5;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        channels(inputs)?;
        Ok(vec![inputs[0].clone()])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        shape::with_parameters(inputs, 1..2)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => normalize_batch::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let x = widened(b, inputs[0])?;
        let [scale, bias, mean, variance] = along_channels(b, x, &inputs[1..])?;
        let variance = widened(b, variance)?;
        let (scale, deviation) = (widened(b, scale)?, deviation(b, variance, self.epsilon)?);
        let factor = b.apply(Div, &[scale, deviation])?;
        let centered = apply_like(b, Sub, x, mean)?;
        let y = scale_and_shift(b, centered, &[factor, bias])?;
        Ok(Some(vec![b.cast(y, b.dtype(inputs[0]))?]))
    }
}

impl Op for GroupNormalization {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;
    const KIND: Kind = Kind::Reduction;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        require_groups(channels(inputs)?, self.num_groups)?;
        Ok(vec![inputs[0].clone()])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        inputs[0][1]
            .is_multiple_of(self.num_groups)
            .then(|| shape::with_parameters(inputs, 1..2))?
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => normalize_groups::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (x, shape) = (inputs[0], b.sizes(inputs[0]));
        let size = shape[1..].iter().product::<Size>().div_floor(self.num_groups);
        let groups = b.reshape(x, vec![shape[0].clone(), self.num_groups.into(), size])?;
        let y = Moments::of(b, groups, vec![2])?.standardized(b, self.epsilon)?;
        let y = b.reshape(y, shape)?;
        let factors: [_; 2] = along_channels(b, x, &inputs[1..])?;
        Ok(Some(vec![scale_and_shift(b, y, &factors)?]))
    }
}

core_ops!(BatchNormalization, GroupNormalization);

/// The number of channels of the first operand, which must be the length of all others.
fn channels(inputs: &[&TensorType]) -> Result<usize> {
    shape::same_float(inputs)?;
    let channels = channels_of(inputs[0])?;
    for (name, ty) in ["scale", "bias", "mean", "variance"].iter().zip(&inputs[1..]) {
        ensure!(
            ty.shape == [channels],
            "the {name} is {ty}, but the input has {channels} channels"
        );
    }
    Ok(channels)
}

fn channels_of(x: &TensorType) -> Result<usize> {
    x.shape.get(1).copied().ok_or_else(|| error!("{x} must have a batch and channels"))
}

fn pinned_channels(b: &Builder, x: ValueId) -> Result<usize> {
    channels_of(b.hint(x))?;
    Ok(b.sizes(x)[1].pin() as usize)
}

fn require_groups(channels: usize, groups: usize) -> Result<()> {
    let fits = groups > 0 && channels.is_multiple_of(groups);
    ensure!(fits, "{channels} channels do not form {groups} groups");
    Ok(())
}

/// Vectors with one element for each channel of `x`, shaped to broadcast against it.
fn along_channels<const N: usize>(
    b: &mut Builder,
    x: ValueId,
    vectors: &[ValueId],
) -> Result<[ValueId; N]> {
    let mut shape = b.sizes(x).split_off(1);
    shape[1..].fill(1.into());
    let mut shaped = [x; N];
    for (shaped, &vector) in shaped.iter_mut().zip(vectors) {
        *shaped = b.reshape(vector, &*shape)?;
    }
    Ok(shaped)
}

fn normalize_plane<F: Float>(x: &[F], y: &mut [F], mean: F, factor: F, bias: F) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y = (x - mean) * factor + bias);
}

fn normalize_batch<F: Float>(
    op: &BatchNormalization,
    inputs: &[View],
    output: &mut ViewMut,
) -> Result<()> {
    let (_, channels, plane) = shape::split_at_axis(&inputs[0].shape, 1);
    let [x, scale, bias, mean, variance] = [0, 1, 2, 3, 4].map(|i| inputs[i].numbers::<F>());
    let (x, scale, bias, mean, variance) = (x?, scale?, bias?, mean?, variance?);
    output.write(|y: &mut [F]| {
        let planes = x.chunks_exact(plane).zip(y.chunks_exact_mut(plane));
        for (c, (x, y)) in (0..channels).cycle().zip(planes) {
            let factor = scale[c] / (variance[c] + F::of(op.epsilon.into())).sqrt();
            normalize_plane(x, y, mean[c], factor, bias[c]);
        }
        Ok(())
    })
}

fn normalize_groups<F: Float>(
    op: &GroupNormalization,
    inputs: &[View],
    output: &mut ViewMut,
) -> Result<()> {
    let (_, channels, plane) = shape::split_at_axis(&inputs[0].shape, 1);
    let [x, scale, bias] = [0, 1, 2].map(|i| inputs[i].numbers::<F>());
    let (x, scale, bias, group) = (x?, scale?, bias?, channels / op.num_groups * plane);
    output.write(|y: &mut [F]| {
        let mut channel = (0..channels).cycle();
        for (x, y) in x.chunks_exact(group).zip(y.chunks_exact_mut(group)) {
            let (mean, inverse) = moments(x, true, op.epsilon);
            let planes = x.chunks_exact(plane).zip(y.chunks_exact_mut(plane));
            for ((x, y), c) in planes.zip(&mut channel) {
                normalize_plane(x, y, mean, inverse * scale[c], bias[c]);
            }
        }
        Ok(())
    })
}

fn lower_batch(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let op = BatchNormalization { epsilon: cx.attr("epsilon", 1e-5)? };
    let momentum = cx.attr("momentum", 0.9f32)?;
    let training = match cx.opset {
        14.. => cx.attr("training_mode", 0i64)? != 0,
        _ => cx.outputs > 1,
    };
    if cx.opset < 7 {
        cx.ignore_attr("is_test");
        cx.ignore_attr("consumed_inputs");
    }
    let mut operands = (0..5).map(|i| cx.input(i)).collect::<Result<Vec<_>>>()?;
    let (ty, sizes) = (cx.hint(operands[0]).clone(), cx.sizes(operands[0]));
    let mut running = Vec::new();
    let spatial = cx.opset >= 9 || cx.attr("spatial", 1i64)? != 0;
    if ty.rank() == 1 || (!spatial && ty.rank() > 2) {
        // Each element of a sample is a channel of its own.
        let channels: Size = sizes[1..].iter().product();
        operands[0] = cx.reshape(operands[0], vec![sizes[0].clone(), channels.clone()])?;
        for vector in &mut operands[1..] {
            *vector = cx.reshape(*vector, vec![channels.clone()])?;
        }
    }
    if training {
        running = use_batch_statistics(cx, &mut operands, momentum)?;
    }
    let mut dtypes = operands.iter().map(|&operand| cx.dtype(operand));
    let dtype = match dtypes.clone().all(|dtype| dtype == ty.dtype) {
        true => ty.dtype,
        false => dtypes.find(|&dtype| dtype == DType::F64).unwrap_or(DType::F32),
    };
    let operands = operands.iter().map(|&x| cx.cast(x, dtype)).collect::<Result<Vec<_>>>()?;
    let y = cx.apply(op, &operands)?;
    let y = cx.cast(y, ty.dtype)?;
    Ok([vec![cx.reshape(y, sizes)?], running].concat())
}

/// Replaces the running mean and variance among `operands` by the batch's own, and gives the
/// updated running ones.
fn use_batch_statistics(
    b: &mut Builder,
    operands: &mut [ValueId],
    momentum: f32,
) -> Result<Vec<ValueId>> {
    let (x, channels) = (operands[0], channels_of(b.ty(operands[0]))?);
    let moments = Moments::of(b, x, (0..b.rank(x)).filter(|&axis| axis != 1).collect())?;
    let update = |(operand, own): (&mut ValueId, ValueId)| {
        let running = std::mem::replace(operand, b.reshape(own, [channels])?);
        ensure!(b.shape(running) == [channels], "{} does not fit {}", b.ty(running), b.ty(x));
        let kept = b.with_scalar(Mul, running, momentum)?;
        let fresh = b.with_scalar(Mul, *operand, 1. - momentum)?;
        apply_like(b, Add, kept, fresh)
    };
    operands[3..].iter_mut().zip([moments.mean, moments.variance]).map(update).collect()
}

fn lower_group(cx: &mut Lowering) -> Result<ValueId> {
    let mut operands = [cx.input(0)?, cx.input(1)?, cx.input(2)?];
    let (num_groups, epsilon) = (cx.required_attr("num_groups")?, cx.attr("epsilon", 1e-5)?);
    let channels = pinned_channels(cx, operands[0])?;
    require_groups(channels, num_groups)?;
    if cx.opset >= 21 {
        cx.ignore_attr("stash_type");
    }
    // Before opset 21, the scale and the bias have one element for each group.
    for vector in &mut operands[1..] {
        if cx.opset < 21 && cx.shape(*vector) == [num_groups] {
            let column = cx.reshape(*vector, [num_groups, 1])?;
            let repeated = cx.expand(column, [num_groups, channels / num_groups])?;
            *vector = cx.reshape(repeated, [channels])?;
        }
    }
    cx.apply(GroupNormalization { num_groups, epsilon }, &operands)
}

fn lower_instance(cx: &mut Lowering) -> Result<ValueId> {
    let (x, epsilon) = (cx.input(0)?, cx.attr("epsilon", 1e-5)?);
    let num_groups = pinned_channels(cx, x)?.max(1);
    cx.forward(GroupNormalization { num_groups, epsilon })
}

onnx_ops! {
    "BatchNormalization" => lower_batch; learns 1..3,
    "GroupNormalization" => lower_group; learns 1..3,
    "InstanceNormalization" => lower_instance; learns 1..3,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn training_uses_the_batch_and_updates_the_running_statistics() {
        let mut inputs = vec![tensor(&[2, 1], &[1f32, 5.])];
        inputs.extend([2f32, 10., 1., 16.].map(|x| tensor(&[1], &[x])));
        let attrs = Attrs::new().with("epsilon", 0f32).with("momentum", 0.5f32);
        let y = onnx("BatchNormalization", 15, attrs.clone(), &inputs).unwrap();
        assert_close(&y, &tensor(&[2, 1], &[10f32, 12.]));
        let results =
            run_onnx(("BatchNormalization", 15), attrs.with("training_mode", true), &inputs, 3);
        let expected =
            [tensor(&[2, 1], &[8f32, 12.]), tensor(&[1], &[2f32]), tensor(&[1], &[10f32])];
        assert_eq!(results.unwrap(), expected);
    }

    #[test]
    fn before_opset_21_each_group_has_one_scale() {
        let x = tensor(&[1, 4], &[1f32, 3., 9., 5.]);
        let inputs = [x, tensor(&[2], &[1f32, 2.]), tensor(&[2], &[0f32, 10.])];
        let attrs = Attrs::new().with("num_groups", 2i64).with("epsilon", 0f32);
        let y = onnx("GroupNormalization", 18, attrs.clone(), &inputs).unwrap();
        assert_close(&y, &tensor(&[1, 4], &[-1f32, 1., 12., 8.]));
        assert!(onnx("GroupNormalization", 21, attrs, &inputs).is_err());
    }

    #[test]
    fn decompositions_agree() {
        let (x, vector) = (varied(&[2, 4, 3]), || varied(&[4]));
        let inputs = [x, vector(), vector(), vector(), tensor(&[4], &[1f32, 2., 3., 4.])];
        assert_decomposes(BatchNormalization { epsilon: 0.1 }, &inputs);
        assert_decomposes(GroupNormalization { num_groups: 2, epsilon: 0.1 }, &inputs[..3]);
    }
}
