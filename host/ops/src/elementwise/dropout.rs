//! Dropout, which drops nothing outside training.

use crate::framework::prelude::*;
use crate::generation::random::seeded;

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    if cx.opset < 12 {
        cx.ignore_attr("ratio");
    } else {
        let seed = cx.optional_attr::<i64>("seed")?;
        let (ratio, training) = (cx.optional(1)?, cx.optional(2)?);
        let ratio = if number(cx, training, 0.)? == 0. { 0. } else { number(cx, ratio, 0.5)? };
        if ratio != 0. {
            return drop_at_random(cx, x, ratio, seed);
        }
    }
    if cx.outputs < 2 {
        return Ok(vec![x]);
    }
    let kept = scalar(1., if cx.opset < 10 { cx.dtype(x) } else { DType::BOOL })?;
    let (kept, shape) = (cx.constant(kept), cx.sizes(x));
    Ok(vec![x, cx.expand(kept, shape)?])
}

/// The result and the mask in training mode. What is kept grows, so that the mean stays.
fn drop_at_random(
    cx: &mut Lowering,
    x: ValueId,
    ratio: f64,
    seed: Option<i64>,
) -> Result<Vec<ValueId>> {
    ensure!((0. ..1.).contains(&ratio), "the ratio must be at least 0 and below 1, not {ratio}");
    shape::same_float(&[cx.ty(x)])?;
    let mut rng = seeded(cx, seed.map(i64::cast_unsigned))?;
    let mask = tabulate(cx.ty(x).with_dtype(DType::BOOL), |_| u64::from(rng.f64() >= ratio))?;
    let (mask, wide) = (cx.constant(mask), cx.widen(x)?);
    let factors = [cx.with_scalar(Mul, wide, 1. / (1. - ratio))?, cx.cast_like(mask, wide)?];
    let y = cx.apply(Mul, &factors)?;
    Ok(vec![cx.cast_like(y, x)?, mask])
}

fn number(cx: &mut Lowering, operand: Option<ValueId>, default: f64) -> Result<f64> {
    operand.map_or(Ok(default), |operand| cx.known_number(operand))
}

onnx_ops!(SometimesRandom: "Dropout" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_mask_keeps_everything() {
        for (opset, dtype) in [(7, DType::F32), (10, DType::BOOL), (22, DType::BOOL)] {
            let y = run_onnx(("Dropout", opset), Attrs::new(), &[varied(&[2])], 2).unwrap();
            assert_eq!(y, [varied(&[2]), whole(dtype, &[2], &[1, 1])]);
        }
    }

    fn train(ratio: f32) -> Result<Vec<Tensor>> {
        let inputs = [vector(&[3_f32; 4000]), Tensor::scalar(ratio), whole(DType::BOOL, &[], &[1])];
        run_onnx(("Dropout", 22), Attrs::new().with("seed", 5_i64), &inputs, 2)
    }

    #[test]
    fn training_drops_its_ratio_and_scales_the_rest() {
        for (ratio, grown) in [(0., 3.), (0.25, 4.), (0.5, 6.)] {
            let results = train(ratio).unwrap();
            let [y, mask] = [0, 1].map(|index| elements::<f32>(&results[index]));
            assert!(y.iter().zip(&mask).all(|(y, kept)| *y == grown * kept), "{ratio}");
            let dropped = 1. - mask.iter().sum::<f32>() / 4000.;
            assert!((dropped - ratio).abs() < 0.03, "{dropped} for {ratio}");
        }
        assert_refused(train(1.), "the ratio must be at least 0 and below 1, not 1");
    }
}
