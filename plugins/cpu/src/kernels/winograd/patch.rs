//! Decides whether a patch's transformed sums are accurate enough, and sums it directly if not.
//!
//! The transforms mix all 36 pixels, so each output gets a share of the rounding of the patch's
//! largest numbers: typically 3e-7 of them, and rarely 3e-6. That is harmless only to an output
//! whose own terms are of a like size. So each output must show that the magnitudes of its terms,
//! `Σ|weight × input|`, add up to a [fixed part](WIDEST_RANGE) of those numbers. For most, the
//! output's own magnitude shows it. Where the terms happen to cancel, the first few of them do.

use super::float_transforms::largest_magnitude;
use super::points::{IN, OUT};
use crate::simd::{Simd, Vector};

/// How much larger than an output's terms the numbers in its patch may be. This keeps its error
/// within 1e-4 of them. A smaller range makes the check read more terms on ordinary data.
const WIDEST_RANGE: f32 = 32.0;
/// How many terms are added between looks at their total.
const TERMS: usize = 8;
/// The centre comes first, because it is the tap that is least often padding.
const TAPS: [usize; 9] = [4, 1, 3, 5, 7, 0, 2, 6, 8];

/// The operands and the sums of one patch, for one panel.
pub struct Patch<'a> {
    /// The 36 pixels. Those in the padding are zeros.
    pub pixels: &'a [*const f32; IN * IN],
    pub channels: usize,
    /// The largest magnitude among the pixels.
    pub peak: f32,
    /// A bit for each of the 16 outputs that is inside the image.
    pub inside: u16,
    /// How many floats each row of the weights and of the sums has.
    pub width: usize,
    /// A row for each channel and tap.
    pub weights: *const f32,
    /// One row, from [`Gains`](super::Gains).
    pub gains: *const f32,
    /// A row for each output.
    pub sums: *mut f32,
}

impl Patch<'_> {
    /// Whether every output's terms are large enough for the error that its sum has. The sums must
    /// be finite.
    ///
    /// # Safety
    /// The pointers must be valid for what the fields describe.
    #[inline(always)]
    pub unsafe fn is_accurate<S: Simd>(&self, simd: S) -> bool {
        for lane in (0..self.width).step_by(S::LANES) {
            let mut sums = [simd.splat(0.0); OUT * OUT];
            // SAFETY: the lanes are inside the rows.
            unsafe {
                for (output, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.load(self.sums.add(output * self.width + lane));
                }
                let hidden = simd.load(self.gains.add(lane)) * simd.splat(self.peak);
                let largest = largest_magnitude(&sums).at_least(hidden);
                let needed = largest * simd.splat(1.0 / WIDEST_RANGE);
                let mut doubts = 0;
                for (output, sum) in sums.iter().enumerate() {
                    doubts |= u16::from(sum.abs().any_less(needed)) << output;
                }
                doubts &= self.inside;
                while doubts != 0 {
                    if !self.terms_reach(simd, doubts.trailing_zeros() as usize, lane, needed) {
                        return false;
                    }
                    doubts &= doubts - 1;
                }
            }
        }
        true
    }

    /// Whether the magnitudes of an output's terms add up to `needed`. It stops as soon as they do.
    #[inline(always)]
    unsafe fn terms_reach<S: Simd>(
        &self,
        simd: S,
        output: usize,
        lane: usize,
        needed: S::Vector,
    ) -> bool {
        // SAFETY: the caller vouches for the output and the lane, and the channels are the pixels'.
        unsafe {
            // A lane whose sum is large enough needs no terms.
            let sum = simd.load(self.sums.add(output * self.width + lane)).abs();
            let needed = sum.if_less(needed, needed, simd.splat(0.0));
            let mut total = simd.splat(0.0);
            for tap in TAPS {
                let pixel = self.pixel(output, tap);
                for first in (0..self.channels / TERMS).map(|run| run * TERMS) {
                    for channel in first..first + TERMS {
                        let input = simd.splat(pixel.add(channel).read_unaligned());
                        total = total + (input * self.weight(simd, channel, tap, lane)).abs();
                    }
                    if !total.any_less(needed) {
                        return true;
                    }
                }
            }
        }
        false
    }

    /// Writes the sums without the transforms.
    ///
    /// # Safety
    /// The pointers must be valid for what the fields describe.
    #[inline(always)]
    pub unsafe fn sum_directly<S: Simd>(&self, simd: S) {
        /// How many sums are kept in registers.
        const AT_ONCE: usize = 2 * OUT;
        for lane in (0..self.width).step_by(S::LANES) {
            for first in [0, AT_ONCE] {
                let mut sums = [simd.splat(0.0); AT_ONCE];
                // SAFETY: the lanes are inside the rows, and the channels are the pixels'.
                unsafe {
                    for tap in 0..9 {
                        let pixels: [_; AT_ONCE] =
                            std::array::from_fn(|at| self.pixel(first + at, tap));
                        for channel in 0..self.channels {
                            let weight = self.weight(simd, channel, tap, lane);
                            for (sum, pixel) in sums.iter_mut().zip(pixels) {
                                let input = simd.splat(pixel.add(channel).read_unaligned());
                                *sum = input.mul_add(weight, *sum);
                            }
                        }
                    }
                    for (output, sum) in (first..).zip(sums) {
                        sum.store(self.sums.add(output * self.width + lane));
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn pixel(&self, output: usize, tap: usize) -> *const f32 {
        self.pixels[(output / OUT + tap / 3) * IN + output % OUT + tap % 3]
    }

    #[inline(always)]
    unsafe fn weight<S: Simd>(
        &self,
        simd: S,
        channel: usize,
        tap: usize,
        lane: usize,
    ) -> S::Vector {
        // SAFETY: the caller vouches for all three.
        unsafe { simd.load(self.weights.add((channel * 9 + tap) * self.width + lane)) }
    }
}
