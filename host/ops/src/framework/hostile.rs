//! Feeds every ONNX operator odd operands and attributes. It may refuse them, but not panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use tenon_ir::Attr;

use super::prelude::*;
use super::testing::run_onnx;

const TRIALS: usize = 200;
const EXTREMES: [i64; 4] = [i64::MIN, -(1 << 50), 1 << 50, i64::MAX];

#[rustfmt::skip]
const INTEGERS: &[&str] = &[
    "allowzero", "axis", "batch_axis", "batch_dims", "bits", "blocksize", "dtype", "end",
    "exclusive", "fmod", "group_size", "k", "keepdims", "largest", "noop_with_empty_axes",
    "num_outputs", "radix", "reverse", "sample_size", "start", "time_axis", "to", "upper",
];
const LISTS: &[&str] = &["axes", "ends", "pads", "perm", "shape", "split", "starts"];
const REALS: &[&str] = &["alpha", "beta", "high", "max", "min", "value"];
const TEXTS: &[(&str, &[&str])] = &[
    ("direction", &["LEFT", "RIGHT"]),
    ("mode", &["reflect", "edge", "wrap", "circular", "CRD"]),
    ("reduction", &["add", "max", "mean"]),
];

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn integer(rng: &mut Rng) -> i64 {
    if rng.u8(..8) == 0 { pick(rng, &EXTREMES) } else { pick(rng, &[-2, -1, 0, 0, 1, 1, 1, 2, 3]) }
}

fn attributes(rng: &mut Rng, names: &[&str]) -> Attrs {
    let mut attrs = Attrs::new();
    for &name in names {
        let value = match TEXTS.iter().find(|(own, _)| *own == name) {
            _ if rng.u8(..3) == 0 => continue,
            Some((_, options)) => Attr::Text(pick(rng, options).into()),
            _ if INTEGERS.contains(&name) => Attr::Int(integer(rng)),
            _ if LISTS.contains(&name) => {
                Attr::Ints((0..rng.u8(..5)).map(|_| integer(rng)).collect())
            }
            _ => Attr::Float(pick(rng, &[f32::NAN, f32::NEG_INFINITY, -1., 0., 0.5, 1e38])),
        };
        attrs.insert(name, value);
    }
    attrs
}

/// Later operands tend to be like the first, or else short lists of integers.
fn operands(rng: &mut Rng) -> Vec<Tensor> {
    let shape = |rng: &mut Rng, rank: usize| -> Vec<usize> {
        (0..rng.usize(..=rank)).map(|_| pick(rng, &[0, 1, 1, 2, 2, 4])).collect()
    };
    let first = TensorType::new(pick(rng, DType::ALL), shape(rng, 4));
    let operand = |index| {
        let ty = match if index == 0 { 0 } else { rng.u8(..6) } {
            0 => first.clone(),
            1 => first.with_shape(shape(rng, 2)),
            2 => first.with_dtype(DType::I64),
            3 => TensorType::new(DType::I64, [rng.usize(1..=2) * first.rank()]),
            _ => TensorType::new(DType::I64, shape(rng, 1)),
        };
        let wide = ty.dtype.size() == 8;
        tabulate(ty, |_| if wide { integer(rng) } else { rng.i64(0..4) }).unwrap()
    };
    (0..5).map(operand).collect()
}

#[test]
fn no_operator_panics() {
    let mut panics = Vec::new();
    for op in crate::onnx_operators() {
        for opset in [1, 9, *crate::OPSETS.end()] {
            let mut rng = Rng::with_seed(opset.into());
            let texts = TEXTS.iter().map(|(name, _)| *name);
            let mut names: Vec<_> =
                [INTEGERS, LISTS, REALS].concat().into_iter().chain(texts).collect();
            for _ in 0..TRIALS {
                let (attrs, mut inputs) = (attributes(&mut rng, &names), operands(&mut rng));
                inputs.truncate(pick(&mut rng, &[0, 1, 1, 2, 2, 2, 3, 3, 4, 5]));
                let outputs = pick(&mut rng, &[0, 1, 1, 1, 1, 2]);
                let run = || run_onnx((op, opset), attrs.clone(), &inputs, outputs);
                match catch_unwind(AssertUnwindSafe(run)) {
                    // Dropping what the operator does not know lets later trials reach its kernel.
                    Ok(Err(error)) if error.message().contains("is not understood") => {
                        names.retain(|name| !error.message().contains(&format!("`{name}`")));
                    }
                    Ok(_) => {}
                    Err(_) => {
                        panics.push(format!("{op} {opset} on {inputs:?} with {attrs:?}"));
                        break;
                    }
                }
            }
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
}
