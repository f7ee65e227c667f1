//! Random tensors. A node with a seed gives the same numbers in every run, and other ones in each
//! turn of a loop.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::framework::prelude::*;

/// The numbers of a node with this seed, for the turn that it is in.
pub fn seeded(cx: &mut Lowering, seed: Option<u64>) -> Result<Rng> {
    // An odd multiplier gives each turn its own start, far from those of its neighbours.
    let offset = cx.turn()?.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Ok(seed.map_or_else(Rng::new, |seed| Rng::with_seed(seed ^ offset)))
}

fn generator(cx: &mut Lowering) -> Result<Rng> {
    let seed = cx.optional_attr::<f32>("seed")?;
    seeded(cx, seed.map(|seed| seed.to_bits().into()))
}

/// The type that the attributes describe.
fn described(cx: &mut Lowering) -> Result<TensorType> {
    Ok(TensorType::new(cx.attr("dtype", DType::F32)?, cx.required_attr::<Vec<usize>>("shape")?))
}

/// The operand's type, unless an attribute gives other elements.
fn like(cx: &mut Lowering) -> Result<TensorType> {
    let x = cx.input(0)?;
    Ok(TensorType::new(cx.attr("dtype", cx.dtype(x))?, cx.shape(x)))
}

fn uniform(cx: &mut Lowering, ty: TensorType) -> Result<ValueId> {
    let [low, high] = [cx.attr("low", 0_f32)?, cx.attr("high", 1.)?].map(f64::from);
    shape::same_float(&[&ty])?;
    let mut rng = generator(cx)?;
    Ok(cx.constant(tabulate(ty, |_| low + (high - low) * rng.f64())?))
}

/// By the Box-Muller transform.
fn normal(cx: &mut Lowering, ty: TensorType) -> Result<ValueId> {
    let [mean, scale] = [cx.attr("mean", 0_f32)?, cx.attr("scale", 1.)?].map(f64::from);
    shape::same_float(&[&ty])?;
    let mut rng = generator(cx)?;
    let draw = |_| mean + scale * (-2. * (1. - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    Ok(cx.constant(tabulate(ty, draw)?))
}

fn lower_bernoulli(cx: &mut Lowering) -> Result<ValueId> {
    let (x, ty, mut rng) = (cx.input(0)?, like(cx)?, generator(cx)?);
    let chances = elements::<f64>(&cx.known(x)?);
    Ok(cx.constant(tabulate(ty, |i| u64::from(rng.f64() < chances[i]))?))
}

fn lower_multinomial(cx: &mut Lowering) -> Result<ValueId> {
    let (x, mut rng) = (cx.input(0)?, generator(cx)?);
    let (dtype, samples) = (cx.attr("dtype", DType::I32)?, cx.attr("sample_size", 1)?);
    ensure!(matches!(dtype, DType::I32 | DType::I64), "samples cannot be {dtype}");
    let [rows, classes @ (1..)] = cx.shape(x)[..] else {
        bail!("expected a row of classes for each batch, found {}", cx.ty(x))
    };
    let mut totals = elements::<f64>(&cx.known(x)?);
    for (index, row) in totals.chunks_exact_mut(classes).enumerate() {
        let largest = row.iter().copied().fold(f64::LOWEST, f64::larger);
        ensure!(largest.is_finite(), "the largest log-probability in row {index} is {largest}");
        row.iter_mut().fold(0., |total, x| {
            *x = total + (*x - largest).exp();
            *x
        });
    }
    let draw = |i: usize| {
        let row = &totals[i / samples * classes..][..classes];
        let target = rng.f64() * row[classes - 1];
        row[..classes - 1].partition_point(|&total| total <= target) as u64
    };
    Ok(cx.constant(tabulate(TensorType::new(dtype, [rows, samples]), draw)?))
}

onnx_ops! { Random:
    "RandomUniform" => |cx| described(cx).and_then(|ty| uniform(cx, ty)),
    "RandomUniformLike" => |cx| like(cx).and_then(|ty| uniform(cx, ty)),
    "RandomNormal" => |cx| described(cx).and_then(|ty| normal(cx, ty)),
    "RandomNormalLike" => |cx| like(cx).and_then(|ty| normal(cx, ty)),
    "Bernoulli" => lower_bernoulli,
    "Multinomial" => lower_multinomial,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    const DRAWS: usize = 10_000;

    #[test]
    fn draws_have_the_mean_and_deviation_of_their_distribution() {
        let seeded = || Attrs::new().with("seed", 1_f32);
        let shaped = || seeded().with("shape", vec![DRAWS]);
        let chances = [vector(&[0.2_f32; DRAWS])];
        let logits = [tensor(&[1, 3], &[1000. + 4_f64.ln(), f64::NEG_INFINITY, 1000.])];
        for (op, attrs, inputs, mean, deviation) in [
            ("RandomUniform", shaped().with("low", -3_f32), &[][..], -1., 4. / 12_f64.sqrt()),
            ("RandomUniformLike", seeded(), &chances, 0.5, 1. / 12_f64.sqrt()),
            ("RandomNormal", shaped().with("mean", 5_f32).with("scale", 2_f32), &[], 5., 2.),
            ("RandomNormalLike", seeded(), &chances, 0., 1.),
            ("Bernoulli", seeded(), &chances, 0.2, 0.4),
            ("Multinomial", seeded().with("sample_size", DRAWS), &logits, 0.4, 0.8),
        ] {
            let draws = elements::<f64>(&onnx(op, 22, attrs, inputs).unwrap());
            let moment = |n| draws.iter().map(|x| ((x - mean) / deviation).powi(n)).sum::<f64>();
            let (first, second) = (moment(1) / DRAWS as f64, moment(2) / DRAWS as f64);
            assert!(first.abs() < 0.05 && (second - 1.).abs() < 0.08, "{op}: {first}, {second}");
        }
    }

    #[test]
    fn only_a_seed_repeats() {
        let draw =
            |attrs: Attrs| onnx("RandomNormal", 22, attrs.with("shape", vec![8_i64]), &[]).unwrap();
        let seeded = |seed: f32| draw(Attrs::new().with("seed", seed));
        assert_eq!(seeded(1.), seeded(1.));
        assert_ne!(seeded(1.), seeded(2.));
        assert_ne!(draw(Attrs::new()), draw(Attrs::new()));
    }
}
