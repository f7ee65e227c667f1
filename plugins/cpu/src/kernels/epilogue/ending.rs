//! The steps of an [`Epilogue`](super::Epilogue) that follow its scale and bias.

use crate::kernels::function::Unary;
use crate::simd::{Simd, Vector};

/// Clamps and rounds results that are already in steps of the output's scale.
#[derive(Clone, Copy, Debug)]
pub struct Rounded {
    pub bounds: [f32; 2],
    /// Whether the integers are stored as floats, for a depthwise convolution to read.
    pub as_floats: bool,
    pub addend: Option<Addend>,
}

/// An 8-bit tensor that is added to the result before the last rounding.
#[derive(Clone, Copy, Debug)]
pub struct Addend {
    /// The kernel's input that holds it, laid out as the output is.
    pub input: usize,
    pub signed: bool,
    /// Whether the result is rounded before the sum too, as if it were stored.
    pub rounds_first: bool,
    /// The sum is `result * factors[0] + addend * factors[1] + bias`.
    pub factors: [f32; 2],
    pub bias: f32,
    pub bounds: [f32; 2],
}

#[inline(always)]
fn clamp<S: Simd>(simd: S, x: S::Vector, [min, max]: [f32; 2]) -> S::Vector {
    x.at_least(simd.splat(min)).at_most(simd.splat(max))
}

/// Those steps, and the memory of one run.
#[derive(Clone, Copy)]
pub struct Ending {
    pub output: *mut u8,
    /// The residual of f32, or the [`Addend`] of a rounded result.
    pub other: Option<*const u8>,
    pub activation: Option<Unary>,
    pub rounded: Option<Rounded>,
}

impl Ending {
    /// Finishes as many of `count` lanes as there are, and stores them from the element `at` on.
    ///
    /// # Safety
    /// Those elements must be inside the output and the other operand.
    #[inline(always)]
    pub unsafe fn put<S: Simd>(self, simd: S, mut value: S::Vector, at: isize, count: usize) {
        let floats = self.output.cast::<f32>().wrapping_offset(at);
        // SAFETY: the caller's promise.
        unsafe {
            let Some(rounded) = self.rounded else {
                if let Some(residual) = self.other {
                    value = value + simd.load_some(residual.cast::<f32>().offset(at), count);
                }
                if let Some(activation) = self.activation {
                    value = activation.of(simd, value);
                }
                return simd.store_some(floats, count, value);
            };
            value = clamp(simd, value, rounded.bounds);
            if let (Some(addend), Some(from)) = (rounded.addend, self.other) {
                let Addend { signed, rounds_first, factors, bias, bounds, .. } = addend;
                let other = simd.load_bytes(from.offset(at), count, signed);
                let other = other.mul_add(simd.splat(factors[1]), simd.splat(bias));
                let own = if rounds_first { value.round() } else { value };
                value = clamp(simd, own.mul_add(simd.splat(factors[0]), other), bounds);
            }
            if rounded.as_floats {
                simd.store_some(floats, count, value.round());
            } else {
                value.store_bytes(self.output.offset(at), count);
            }
        }
    }
}
