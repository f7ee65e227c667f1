//! Quantisation to the range that a tensor turns out to have.

use super::affine::saturate;
use crate::framework::prelude::*;

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    ensure!(cx.dtype(x) == DType::F32, "expected f32, found {}", cx.ty(x));
    let all = if cx.rank(x) == 0 { cx.reshape(x, [1])? } else { x };
    let axes: Vec<_> = (0..cx.rank(all)).collect();
    let low = cx.apply(ReduceMin { axes: axes.clone(), keepdims: false }, &[all])?;
    let high = cx.apply(ReduceMax { axes, keepdims: false }, &[all])?;
    let (low, high) = (cx.with_scalar(Min, low, 0)?, cx.with_scalar(Max, high, 0)?);
    let range = cx.apply(Sub, &[high, low])?;
    let step = cx.with_scalar(Div, range, 255)?;
    let (all_zero, one) = (cx.with_scalar(Equal, range, 0)?, cx.scalar(1, x)?);
    let scale = cx.apply(Where, &[all_zero, one, step])?;
    let lowest_step = cx.apply(Div, &[low, scale])?;
    let zero_point = cx.apply(Neg, &[lowest_step])?;
    let zero_point = cx.apply(Round, &[zero_point])?;
    let zero_point = saturate(cx, zero_point, DType::U8)?;
    let y = cx.apply(QuantizeLinear { axis: 0, block_size: 0 }, &[x, scale, zero_point])?;
    Ok(vec![y, scale, zero_point])
}

onnx_ops!("DynamicQuantizeLinear" => lower);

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
        }
    }
}
