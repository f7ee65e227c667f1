//! Takes the weights' own zero points out of the sums of an 8-bit product.
//!
//! Each adds its product with the sum of the row, less the input's zero point for each term.

use super::epilogue::Integers;
use super::normalize::for_vectors;
use super::tile::Span;
use crate::simd::{Simd, Vector, enter};

/// The sum of the bytes in each row.
///
/// # Safety
/// The rows start at `rows` bytes from `left`, and must have the spans.
#[inline(never)]
pub unsafe fn sum_rows<S: Simd>(
    simd: S,
    left: *const u8,
    rows: &[isize],
    passes: &[Vec<Span>],
) -> Vec<i32> {
    let mut sums = vec![0_i32; rows.len()];
    enter!(simd, {
        let (zero, ones) = (simd.splat(0.0), simd.splat(f32::from_bits(0x0101_0101)));
        for (sum, row) in sums.iter_mut().zip(rows) {
            // A pass is short enough for f32 to hold its sum exactly.
            for spans in passes {
                let mut total = zero;
                for span in spans {
                    let words = left.wrapping_offset(row + span.offset).cast::<f32>();
                    for_vectors!(at, count in 0..span.words, {
                        // SAFETY: the caller's promise.
                        total = simd.dot_bytes(total, unsafe { simd.load_some(words.add(at), count) }, ones);
                    });
                }
                *sum = sum.wrapping_add(total.integers_minus(zero).sum() as i32);
            }
        }
    });
    sums
}

/// Corrects a row of `stride` sums for each of `row_sums`, which are of `depth` words.
///
/// # Safety
/// The sums must be there, and the panel's zero points must follow its totals.
#[inline(always)]
pub unsafe fn correct<S: Simd>(
    simd: S,
    (sums, stride): (*mut f32, usize),
    row_sums: &[i32],
    depth: usize,
    integers: Integers,
) {
    let of_zeros = (4 * depth as i32).wrapping_mul(integers.zero_point.into());
    for (row, &row_sum) in row_sums.iter().enumerate() {
        for lane in (0..stride).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let (sum, zero_points) =
                    (sums.add(row * stride + lane), simd.load(integers.totals.add(stride + lane)));
                simd.load(sum)
                    .integers_plus(zero_points.integers_times(of_zeros.wrapping_sub(row_sum)))
                    .store(sum);
            }
        }
    }
}
