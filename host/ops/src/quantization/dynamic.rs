//! Quantisation to the range that a tensor turns out to have.

use super::affine::saturate;
use crate::framework::prelude::*;

impl Op for DynamicQuantizeLinear {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        ensure!(inputs[0].dtype == DType::F32, "expected f32, found {}", inputs[0]);
        let [scale, zero_point] = [DType::F32, DType::U8].map(|dtype| TensorType::new(dtype, []));
        Ok(vec![inputs[0].with_dtype(DType::U8), scale, zero_point])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![inputs[0].clone(), Shape::new(), Shape::new()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let x = inputs[0].raw::<f32>();
        let (low, high) =
            x.iter().fold((0f32, 0f32), |(low, high), &x| (low.smaller(x), high.larger(x)));
        let scale = if low == high { 1. } else { (high - low) / 255. };
        let zero_point = (-low / scale).round_ties_even() as u8;
        let rounding = Rounding::new(DType::U8, Affine { scale, zero_point: zero_point.into() });
        outputs[0].bytes.iter_mut().zip(x).for_each(|(y, &x)| *y = rounding.store(x) as u8);
        outputs[1].raw()[0] = scale;
        outputs[2].raw()[0] = zero_point;
        Ok(())
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        spell_out(b, inputs[0]).map(Some)
    }
}

core_ops!(DynamicQuantizeLinear);

fn spell_out(b: &mut Builder, x: ValueId) -> Result<Vec<ValueId>> {
    let all = if b.rank(x) == 0 { b.reshape(x, [1])? } else { x };
    let axes: Vec<_> = (0..b.rank(all)).collect();
    let low = b.apply(ReduceMin { axes: axes.clone(), keepdims: false }, &[all])?;
    let high = b.apply(ReduceMax { axes, keepdims: false }, &[all])?;
    let (low, high) = (b.with_scalar(Min, low, 0)?, b.with_scalar(Max, high, 0)?);
    let range = b.apply(Sub, &[high, low])?;
    let step = b.with_scalar(Div, range, 255)?;
    let (all_zero, one) = (b.with_scalar(Equal, range, 0)?, b.scalar(1, x)?);
    let scale = b.apply(Where, &[all_zero, one, step])?;
    let lowest_step = b.apply(Div, &[low, scale])?;
    let zero_point = b.apply(Neg, &[lowest_step])?;
    let zero_point = b.apply(Round, &[zero_point])?;
    let zero_point = saturate(b, zero_point, DType::U8)?;
    let y = b.apply(QuantizeLinear { axis: 0, block_size: 0 }, &[x, scale, zero_point])?;
    Ok(vec![y, scale, zero_point])
}

onnx_ops!("DynamicQuantizeLinear" => |cx| {
    let x = cx.input(0)?;
    cx.apply_all(DynamicQuantizeLinear, &[x])
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_range_always_holds_zero() {
        for (x, y, scale, zero_point) in [
            ([-10f32, 500.], [0u8, 255], 2f32, 5u8),
            ([51., 255.], [51, 255], 1., 0),
            ([0., 0.], [0, 0], 1., 0),
        ] {
            let results =
                run_onnx(("DynamicQuantizeLinear", 11), Attrs::new(), &[tensor(&[2], &x)], 3);
            let expected = [tensor(&[2], &y), Tensor::scalar(scale), Tensor::scalar(zero_point)];
            assert_eq!(results.unwrap(), expected);
            assert_decomposes(DynamicQuantizeLinear, &[tensor(&[2], &x)]);
        }
    }
}
