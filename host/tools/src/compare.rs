//! How far a tensor is from what was expected.

use std::fmt;

use tenon_ir::{DType, Tensor, TensorType};
use tenon_ops::elements;

/// The distance between two tensors.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    /// They have different types: this one, and the expected one.
    Type(TensorType, TensorType),
    /// This many integers or booleans differ.
    Count(usize),
    /// Floats of this type have this relative error: `max|got - expected| / max|expected|`.
    /// It is infinite if an infinity or a NaN is in only one of them.
    Relative(DType, f64),
}

/// Compares a tensor with the expected one.
pub fn compare(got: &Tensor, expected: &Tensor) -> Difference {
    let dtype = expected.dtype();
    if got.ty() != expected.ty() {
        return Difference::Type(got.ty().clone(), expected.ty().clone());
    }
    if !dtype.is_float() {
        let pairs = got.bytes().chunks(dtype.size()).zip(expected.bytes().chunks(dtype.size()));
        return Difference::Count(pairs.filter(|(got, expected)| got != expected).count());
    }
    let (mut distance, mut scale) = (0f64, 0f64);
    for (got, expected) in elements::<f64>(got).into_iter().zip(elements::<f64>(expected)) {
        if got.is_finite() && expected.is_finite() {
            distance = distance.max((got - expected).abs());
            scale = scale.max(expected.abs());
        } else if got != expected && !(got.is_nan() && expected.is_nan()) {
            return Difference::Relative(dtype, f64::INFINITY);
        }
    }
    // Against all zeros, the absolute error is the only one that says anything.
    Difference::Relative(dtype, if scale == 0. { distance } else { distance / scale })
}

impl Difference {
    /// Whether the tensors agree. Without a `tolerance`, the relative error may be 1e-4 for f32 and
    /// f64, 1e-2 for f16 and 5e-2 for bf16.
    pub fn is_within(&self, tolerance: Option<f64>) -> bool {
        match *self {
            Self::Type(..) => false,
            Self::Count(count) => count == 0,
            Self::Relative(dtype, error) => error <= tolerance.unwrap_or(Self::tolerance(dtype)),
        }
    }

    /// The relative error that floats of a type may have, unless the user says otherwise.
    pub fn tolerance(dtype: DType) -> f64 {
        match dtype {
            DType::F16 => 1e-2,
            DType::BF16 => 5e-2,
            _ => 1e-4,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Type(got, expected) => write!(f, "is {got}, expected {expected}"),
            Self::Count(0) | Self::Relative(_, 0.) => f.write_str("equal"),
            Self::Count(1) => f.write_str("1 element differs"),
            Self::Count(count) => write!(f, "{count} elements differ"),
            Self::Relative(_, f64::INFINITY) => f.write_str("differs at an infinity or a NaN"),
            Self::Relative(_, error) => write!(f, "relative error {error:.1e}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(got: &[f32], expected: &[f32]) -> Difference {
        let tensor = |values: &[f32]| Tensor::new([values.len()], values).unwrap();
        compare(&tensor(got), &tensor(expected))
    }

    #[test]
    fn the_error_is_relative_to_the_largest_expected_value() {
        assert_eq!(floats(&[1.5, -4.], &[1., -4.]), Difference::Relative(DType::F32, 0.125));
        assert!(!floats(&[1.], &[1., 2.]).is_within(Some(1e9)));
    }

    #[test]
    fn an_infinity_or_a_nan_must_be_in_both_and_hides_nothing() {
        let (nan, infinity) = (f32::NAN, f32::INFINITY);
        assert!(floats(&[nan, infinity, 1.], &[nan, infinity, 1.]).is_within(None));
        assert!(!floats(&[nan], &[1.]).is_within(Some(1e9)));
        assert!(!floats(&[infinity, 2.], &[infinity, 1.]).is_within(None));
    }
}
