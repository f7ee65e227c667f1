//! The sizes of constants, which decide whether a rewrite changes more than rounding.

use tenon_ir::{DType, Tensor};
use tenon_ops::elements;
use tenon_plugin_api::f16;

/// How far from 1 a factor may be for a rewrite to move it, and how much larger than a result the
/// terms that cancel in it may be. That costs at most 10 of the 24 bits of an f32.
pub const MODERATE: f64 = 1024.;

/// Whether a factor is within [`MODERATE`] of 1, whatever its sign.
pub fn is_moderate(factor: f64) -> bool {
    (MODERATE.recip()..=MODERATE).contains(&factor.abs())
}

/// Whether a float attribute, which is an f32, holds a number as well as tensors of `dtype` do.
pub fn fits_attribute(number: f64, dtype: DType) -> bool {
    dtype != DType::F64 || f64::from(number as f32) == number
}

/// The range of the absolute values of some numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Magnitudes {
    /// The smallest that is not zero, or infinity if there is none.
    pub smallest: f64,
    /// The largest, or infinity if there is a NaN.
    pub largest: f64,
}

impl Magnitudes {
    const OF_ZERO: Self = Self { smallest: f64::INFINITY, largest: 0. };
    const OF_ONE: Self = Self { smallest: 1., largest: 1. };

    pub fn of(numbers: &[f64]) -> Self {
        let mut range = Self::OF_ZERO;
        for number in numbers.iter().filter(|&&number| number != 0.) {
            let size = if number.is_nan() { f64::INFINITY } else { number.abs() };
            range = Self { smallest: range.smallest.min(size), largest: range.largest.max(size) };
        }
        range
    }

    pub fn of_tensor(tensor: &Tensor) -> Self {
        if tensor.dtype() != DType::F32 {
            return Self::of(&elements(tensor));
        }
        // Weights are large, so they are read in place. Without their signs, floats are ordered as
        // their bits are, and subtracting one takes zero to the far end.
        let (mut below_smallest, mut largest) = (u32::MAX, 0);
        for &bytes in tensor.bytes().as_chunks().0 {
            let bits = u32::from_le_bytes(bytes) & (u32::MAX >> 1);
            below_smallest = below_smallest.min(bits.wrapping_sub(1));
            largest = largest.max(bits);
        }
        Self::of(&[below_smallest.wrapping_add(1), largest].map(|bits| f32::from_bits(bits).into()))
    }

    pub fn are_finite(self) -> bool {
        self.largest.is_finite()
    }

    /// Whether no product of one of these and one of the others overflows or underflows `dtype`.
    pub fn multiply_in_range(self, others: Self, dtype: DType) -> bool {
        let (least, most) = normal_range(dtype);
        let is_exact = self == Self::OF_ONE || others == Self::OF_ONE;
        is_exact
            || (self.smallest * others.smallest >= least && self.largest * others.largest <= most)
    }
}

/// The smallest and the largest positive number that a float type holds with all its digits.
pub fn normal_range(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (f16::MIN_POSITIVE.into(), f16::MAX.into()),
        DType::F64 => (f64::MIN_POSITIVE, f64::MAX),
        // Half of the largest f32 leaves room for rounding, and for the shorter range of bf16.
        _ => (f32::MIN_POSITIVE.into(), f64::from(f32::MAX) / 2.),
    }
}
