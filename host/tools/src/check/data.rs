//! The tensors that cases are run on, and how their results are judged.

use fastrand::Rng;
use tenon_ir::{DType, Graph, Tensor, Value};
use tenon_ops::elements;
use tenon_plugin_api::{Result, bail};

use crate::compare;
use crate::samples::tensor_of;

/// Random contents for a value with a static type. Its name's first letter chooses the range:
/// `p` is positive, `i` is an index of 0 or 1, and `q` is any byte. Others are small.
pub fn sample(value: &Value, random: &mut Rng) -> Result<Tensor> {
    let Some(ty) = value.ty.as_static() else { bail!("`{}` has no static type", value.name) };
    let (low, high) = match (value.name.chars().next(), ty.dtype) {
        (Some('i'), _) | (_, DType::BOOL) => (0, 1),
        (Some('p'), _) => (1, 3),
        (Some('q'), DType::U8) => (0, 255),
        (Some('q'), DType::I8) => (-127, 127),
        (_, dtype) if dtype.is_unsigned() => (0, 5),
        _ => (-3, 3),
    };
    tensor_of(ty, || match ty.dtype.is_float() {
        true => low as f32 + random.f32() * (high - low) as f32,
        false => random.i32(low..=high) as f32,
    })
}

/// Random contents for each of a graph's inputs.
pub fn inputs_of(graph: &Graph, random: &mut Rng) -> Result<Vec<Tensor>> {
    graph.inputs.iter().map(|&input| sample(&graph[input], random)).collect()
}

/// Fails unless results agree with those that `oracle` gave. If they were `rounded` to integers on
/// the way, they may be a step apart.
pub fn agree(got: &[Tensor], expected: &[Tensor], oracle: &str, rounded: bool) -> Result<()> {
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        let difference = compare(got, expected);
        let pairs = || elements::<f64>(got).into_iter().zip(elements::<f64>(expected)).enumerate();
        let distance = |(_, (got, expected)): &(usize, (f64, f64))| match got - expected {
            _ if got == expected || got.is_nan() && expected.is_nan() => 0.,
            distance => distance.abs(),
        };
        let is_near = rounded
            && got.ty() == expected.ty()
            && got.dtype().is_integer()
            && pairs().all(|pair| distance(&pair) <= 1.);
        if is_near || difference.is_within(None) {
            continue;
        }
        let worst = pairs().max_by(|a, b| distance(a).total_cmp(&distance(b)));
        let (at, (got, expected)) = worst.unwrap_or_default();
        let (got, expected) = (got as f32, expected as f32);
        bail!(
            "output {index} is wrong ({difference}): element {at} is {got:?}, and {expected:?} {oracle}"
        );
    }
    Ok(())
}
