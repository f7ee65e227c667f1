//! Takes the weights' own zero points out of the sums of an 8-bit product.
//!
//! Each adds its product with the sum of the row, less the input's zero point for each term.

use crate::kernels::normalize::for_vectors;
use crate::kernels::tile::Span;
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

/// Corrects a row of `stride` sums for each of `row_sums`, which would be `of_zeros` for a row of the
/// input's zero points.
///
/// # Safety
/// The sums must be there, and so must a zero point for each of their columns.
#[inline(never)]
pub unsafe fn correct<S: Simd>(
    simd: S,
    (sums, stride): (*mut f32, usize),
    (row_sums, of_zeros): (&[i32], i32),
    zero_points: *const f32,
) {
    // SAFETY: the caller's promise.
    enter!(simd, unsafe {
        for (row, &row_sum) in row_sums.iter().enumerate() {
            for lane in (0..stride).step_by(S::LANES) {
                let (sum, zero_points) = (sums.add(row * stride + lane), zero_points.add(lane));
                let excess = simd.load(zero_points).integers_times(of_zeros.wrapping_sub(row_sum));
                simd.load(sum).integers_plus(excess).store(sum);
            }
        }
    })
}
