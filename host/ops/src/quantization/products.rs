//! Quantised convolutions and matrix products: exact sums, then a scale and bias for each channel.

use super::stored::{
    centered, compute, dequantize, export_parts, quantize, read, require_bytes, store,
};
use crate::framework::prelude::*;

/// A float operator that sums products of an input and weights.
pub trait Product: Op {
    /// The axis of the result's channels, given its rank.
    fn result_axis(_rank: usize) -> usize {
        1
    }

    /// A shape for the weights, and one for a number for each channel that broadcasts to it.
    fn weight_view(&self, w: &[usize]) -> [Vec<usize>; 2];
}

impl Product for Conv {
    fn weight_view(&self, w: &[usize]) -> [Vec<usize>; 2] {
        [w.to_vec(), shape::along(w[0], 0, w.len())]
    }
}

impl Product for ConvTranspose {
    fn weight_view(&self, w: &[usize]) -> [Vec<usize>; 2] {
        match self.group {
            1 => [w.to_vec(), shape::along(w[1], 1, w.len())],
            group => {
                [vec![group, w[0] / group, w[1], w[2..].iter().product()], vec![group, 1, w[1], 1]]
            }
        }
    }
}

impl Product for MatMul {
    fn result_axis(rank: usize) -> usize {
        rank - 1
    }

    fn weight_view(&self, w: &[usize]) -> [Vec<usize>; 2] {
        [w.to_vec(), shape::along(w[w.len() - 1], w.len() - 1, w.len())]
    }
}

macro_rules! products {
    ($($op:ident = $float:ident { $($field:ident),* };)+) => {$(
        impl Op for $op {
            const ARITY: std::ops::RangeInclusive<usize> = 5..=5;
            const KIND: Kind = Kind::Anchor;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                require_bytes(inputs[0], self.input)?;
                infer(&$float { $($field: self.$field.clone()),* }, inputs, self.output)
            }

            fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
                $float { $($field: self.$field.clone()),* }.shapes(node, inputs)
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let float = $float { $($field: self.$field.clone()),* };
                run(&float, inputs, self.input, self.output, &mut outputs[0])
            }

            fn decompose(&self, b: &mut Builder, x: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
                let real = dequantize(b, x[0], self.input)?;
                let y = in_float(b, $float { $($field: self.$field.clone()),* }, real, x)?;
                Ok(Some(vec![quantize(b, y, self.output)?]))
            }

            fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
                $float { $($field: self.$field.clone()),* }.products(&inputs[..2], outputs)
            }

            fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
                export_parts(node)
            }
        }

        core_ops!($op);
    )+};
}

products! {
    QConv = Conv { strides, dilations, pads, group };
    QConvTranspose = ConvTranspose { strides, dilations, pads, output_padding, group };
    QMatMul = MatMul {};
}

impl Op for DynamicQMatMul {
    const ARITY: std::ops::RangeInclusive<usize> = 7..=7;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, scale, zero_point) = (inputs[0], inputs[5], inputs[6]);
        require_bytes(x, Affine::REAL)?;
        let fit = *scale == TensorType::new(DType::F32, []) && *zero_point == x.with_shape([]);
        ensure!(fit, "{x} cannot have the scale {scale} and the zero point {zero_point}");
        infer(&MatMul, inputs, Rounding::REAL)
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        MatMul.shapes(node, inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (scale, zero_point) =
            (inputs[5].raw::<f32>()[0], inputs[6].numbers::<i64>()?[0] as i32);
        run(&MatMul, inputs, Affine { scale, zero_point }, Rounding::REAL, &mut outputs[0])
    }

    fn decompose(&self, b: &mut Builder, x: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let real = b.apply(DequantizeLinear { axis: 0, block_size: 0 }, &[x[0], x[5], x[6]])?;
        Ok(Some(vec![in_float(b, MatMul, real, x)?]))
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        MatMul.products(&inputs[..2], outputs)
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        export_parts(node)
    }
}

core_ops!(DynamicQMatMul);

fn infer<P: Product>(op: &P, inputs: &[&TensorType], output: Rounding) -> Result<Vec<TensorType>> {
    require_bytes(inputs[1], Affine::REAL)?;
    let [x, w] = [0, 1].map(|i| inputs[i].with_dtype(DType::F32));
    let y = op.infer(&[&x, &w])?.remove(0);
    let channels = y.shape[P::result_axis(y.rank())];
    let vectors = [("scale", DType::F32), ("zero point", inputs[1].dtype), ("bias", DType::F32)];
    for (&given, (what, dtype)) in inputs[2..].iter().zip(vectors) {
        let needed = TensorType::new(dtype, [channels]);
        ensure!(*given == needed, "the weight's {what} is {given}, not {needed}");
    }
    Ok(vec![y.with_dtype(output.dtype)])
}

fn run<P: Product>(
    op: &P,
    inputs: &[View],
    input: Affine,
    rounding: Rounding,
    output: &mut ViewMut,
) -> Result<()> {
    let (x, w) = (inputs[0], inputs[1]);
    let [view, channels] = op.weight_view(&w.shape);
    let weights = centered(View { ty: &w.with_shape(view), ..w }, inputs[3], &channels)?;
    let steps = read(x, input.zero_point, 1.)?;
    let mut y = compute(op, &[(x.ty, &steps), (w.ty, &weights)], output.ty)?;
    let (_, _, inner) = shape::split_at_axis(&output.shape, P::result_axis(output.rank()));
    let channels = inputs[2].raw::<f32>().iter().zip(inputs[4].raw::<f32>());
    for (sums, (&scale, &bias)) in y.chunks_exact_mut(inner).zip(channels.cycle()) {
        let step = f64::from(input.scale) * f64::from(scale);
        sums.iter_mut().for_each(|sum| *sum = *sum * step + f64::from(bias));
    }
    store(&mut y, rounding, output);
    Ok(())
}

/// Appends the float operator on the real input `x`, and the weights and bias among `operands`.
fn in_float<P: Product>(
    b: &mut Builder,
    op: P,
    x: ValueId,
    operands: &[ValueId],
) -> Result<ValueId> {
    let (w, scale, zero_point, bias) = (operands[1], operands[2], operands[3], operands[4]);
    let shape = b.shape(w);
    let [view, channels] = op.weight_view(&shape);
    let weights = match channels.iter().position(|&len| len == b.ty(scale).elements()) {
        Some(axis) if view == shape && view[axis] == channels[axis] => {
            b.apply(DequantizeLinear { axis, block_size: 0 }, &[w, scale, zero_point])?
        }
        _ => {
            let (w, zero_point) = (b.reshape(w, view)?, b.reshape(zero_point, &*channels)?);
            let stored = [b.cast(w, DType::F32)?, b.cast(zero_point, DType::F32)?];
            let factors = [b.apply(Sub, &stored)?, b.reshape(scale, channels)?];
            let real = b.apply(Mul, &factors)?;
            b.reshape(real, shape)?
        }
    };
    if *P::ARITY.end() == 3 {
        return b.apply(op, &[x, weights, bias]);
    }
    let product = b.apply(op, &[x, weights])?;
    b.apply(Add, &[product, bias])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn operands(x: &[usize], w: &[usize], channels: usize) -> Vec<Tensor> {
        let bytes = |dtype, shape: &[usize], step: usize| {
            tabulate(TensorType::new(dtype, shape), |i| (i * step + 3) as i64).unwrap()
        };
        let scale = TensorType::new(DType::F32, [channels]);
        let scale = tabulate(scale, |i| 0.25 * (i + 1) as f32).unwrap();
        let (x, w) = (bytes(DType::U8, x, 37), bytes(DType::I8, w, 59));
        vec![x, w, scale, bytes(DType::I8, &[channels], 2), counting(&[channels])]
    }

    #[test]
    fn decompositions_agree() {
        let (input, output) = (Affine { scale: 0.5, zero_point: 9 }, Rounding::REAL);
        let (strides, dilations, pads) = (vec![2], vec![1], vec![1, 0]);
        let conv = QConv { strides, dilations, pads, group: 2, input, output };
        assert_decomposes(conv.clone(), &operands(&[1, 4, 5], &[6, 2, 3], 6));
        for group in [1, 2] {
            let (QConv { strides, dilations, pads, .. }, output_padding) = (conv.clone(), vec![1]);
            let op =
                QConvTranspose { strides, dilations, pads, output_padding, group, input, output };
            assert_decomposes(op, &operands(&[1, 4, 5], &[4, 3, 2], 3 * group));
        }
        assert_decomposes(QMatMul { input, output }, &operands(&[2, 3, 4], &[4, 1], 1));
        let mut dynamic = operands(&[2, 3, 4], &[2, 4, 5], 5);
        dynamic.extend([Tensor::scalar(0.5f32), Tensor::scalar(200u8)]);
        assert_decomposes(DynamicQMatMul, &dynamic);
    }
}
