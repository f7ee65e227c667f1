//! The end of an [`Epilogue`](super::epilogue::Epilogue) whose result has eight bits.

use super::Memory;
use super::epilogue::{Affine, Sums};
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

impl Rounded {
    /// Finishes the vector of columns from `first` on, in all rows.
    ///
    /// # Safety
    /// The pointers must be valid for what `sums` describes, and so must the addend.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(
        self,
        simd: S,
        sums: &Sums,
        first: usize,
        affine: Affine<S>,
        memory: &Memory,
    ) {
        let count = sums.width - first;
        let addend = self.addend.map(|addend| (addend, memory.input::<u8>(addend.input)));
        for (row, offset) in sums.rows.iter().enumerate() {
            let at = sums.origin + offset + first as isize;
            // SAFETY: the caller's promise.
            unsafe {
                let sum = simd.load(sums.values.add(row * sums.stride + first));
                let mut value = clamp(simd, affine.of(sum), self.bounds);
                if let Some((Addend { signed, rounds_first, factors, bias, bounds, .. }, from)) =
                    addend
                {
                    let other = simd.load_bytes(from.offset(at), count, signed);
                    let other = other.mul_add(simd.splat(factors[1]), simd.splat(bias));
                    let own = if rounds_first { value.round() } else { value };
                    value = clamp(simd, own.mul_add(simd.splat(factors[0]), other), bounds);
                }
                if self.as_floats {
                    simd.store_some(sums.output.cast::<f32>().offset(at), count, value.round());
                } else {
                    value.store_bytes(sums.output.offset(at), count);
                }
            }
        }
    }
}
