//! Quantised models: the rules, the passes, the backends and real networks.

mod backends;
mod models;
mod passes;
mod rules;
mod signed_scales;
mod wrapped;

use tenon::Tensor;
use tenon_ops::elements;

/// The largest difference between two tensors of integers.
#[track_caller]
fn steps_apart(got: &Tensor, expected: &Tensor) -> i64 {
    assert_eq!(got.ty(), expected.ty());
    let pairs = elements::<i64>(got).into_iter().zip(elements::<i64>(expected));
    pairs.map(|(got, expected)| (got - expected).abs()).max().unwrap_or(0)
}
