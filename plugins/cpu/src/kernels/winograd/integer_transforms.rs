//! The transforms of the input, the weights and the output in [integers](super::integers).

use super::points::{IN, OUT, Points, Transforms, gather_rows};
use crate::kernels::dot::Shorts;
use crate::kernels::pack_bytes::Summary;
use crate::simd::{Simd, Vector};

/// What is taken from each u8 of the input.
pub const CENTER: i16 = 128;
/// The inverse of 9 modulo 2³².
const NINTH: i32 = 0x38e3_8e39;

#[inline(always)]
pub unsafe fn zero_points<S: Simd>(simd: S, summary: Summary, lane: usize) -> S::Vector {
    match summary.zero_points {
        // SAFETY: the caller vouches for the lane.
        Some(row) => unsafe { simd.load(row.add(lane)) },
        None => simd.splat(0.0),
    }
}

/// `Bᵀd`.
#[inline(always)]
fn spread_input<V: Vector>(d: [V; IN]) -> [V; IN] {
    let (even_near, odd_near) = (d[2].shorts_mul_add(-4, d[4]), d[1].shorts_mul_add(-4, d[3]));
    let (even_far, odd_far) = (d[2].shorts_mul_add(-1, d[4]), d[1].shorts_mul_add(-1, d[3]));
    [
        d[2].shorts_mul_add(-1, d[0]).shorts_mul_add(4, even_far),
        odd_near.shorts_mul_add(1, even_near),
        odd_near.shorts_mul_add(-1, even_near),
        odd_far.shorts_mul_add(2, even_far),
        odd_far.shorts_mul_add(-2, even_far),
        odd_far.shorts_mul_add(-4, d[3].shorts_mul_add(-1, d[5])),
    ]
}

impl Transforms for Shorts {
    #[inline(always)]
    fn spread_weights<S: Simd>(_: S, g: [S::Vector; 3]) -> [S::Vector; IN] {
        let (near, far) = (g[2].shorts_mul_add(1, g[0]), g[2].shorts_mul_add(4, g[0]));
        let at = |point: i16, even: S::Vector| g[1].shorts_mul_add(point, even);
        [g[0], at(1, near), at(-1, near), at(2, far), at(-2, far), g[2]]
    }

    /// `24 Aᵀm`, with the factors that `G` would have.
    #[inline(always)]
    fn gather_output<S: Simd>(_: S, m: [S::Vector; IN]) -> [S::Vector; OUT] {
        let mul_add =
            |x: S::Vector, factor: i32, addend| x.integers_times(factor).integers_plus(addend);
        let (near_sum, far_sum) = (m[1].integers_plus(m[2]), m[3].integers_plus(m[4]));
        let (near_gap, far_gap) = (mul_add(m[2], -1, m[1]), mul_add(m[4], -1, m[3]));
        // Shifts and sums are faster than a product of i32.
        let (first, last) = (mul_add(m[0], 2, m[0]), mul_add(m[5], 2, m[5]));
        [
            mul_add(first, 2, mul_add(near_sum, -4, far_sum)),
            mul_add(near_gap, -2, far_gap).integers_times(2),
            mul_add(near_sum, -1, far_sum).integers_times(4),
            mul_add(near_gap, -4, last.integers_plus(far_gap).integers_times(8)),
        ]
    }
}

/// Writes the points of a patch, as if [`CENTER`] were taken from its pixels.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
pub unsafe fn transform_input<S: Simd>(
    simd: S,
    pixels: &[*const u8; IN * IN],
    channels: usize,
    to: Points,
    patch: usize,
) {
    let centers = simd.splat(bytemuck::cast([CENTER; 2]));
    // The last vector may overlap the one before.
    for channel in (0..channels).step_by(2 * S::LANES).map(|it| it.min(channels - 2 * S::LANES)) {
        let mut rows = [[simd.splat(0.0); IN]; IN];
        // SAFETY: each pixel has all channels, and so has each point's row.
        unsafe {
            for y in 0..IN {
                for x in 0..IN {
                    rows[y][x] = simd.load_shorts(pixels[y * IN + x].add(channel));
                }
                rows[y] = spread_input(rows[y]);
            }
            for x in 0..IN {
                let column =
                    [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]];
                let mut column = spread_input(column);
                // A constant image is zero at every point but this.
                if x == 1 {
                    column[1] = centers.shorts_mul_add(-36, column[1]);
                }
                for y in 0..IN {
                    column[y].store(to.at(y * IN + x, patch).add(channel / 2));
                }
            }
        }
    }
}

/// Writes the nine taps of each pair of channels as i16, less their zero points. In the panel they
/// are `tap` words apart.
#[inline(always)]
pub unsafe fn widen_taps<S: Simd>(
    simd: S,
    (packed, tap): (*const f32, usize),
    summary: Summary,
    words: usize,
    (to, width): (*mut f32, usize),
) {
    for lane in (0..width).step_by(S::LANES) {
        // SAFETY: the caller vouches for the words of each tap, and for room for twice as many.
        unsafe {
            let zeros =
                zero_points(simd, summary, lane).bit_field(0, 0xffff).integers_times(0x1_0001);
            for word in 0..words {
                for index in 0..9 {
                    let pairs =
                        simd.load(packed.add(index * tap + word * width + lane)).split_bytes();
                    let to = to.add((18 * word + index) * width + lane);
                    zeros.shorts_mul_add(-1, pairs[0]).store(to);
                    zeros.shorts_mul_add(-1, pairs[1]).store(to.add(9 * width));
                }
            }
        }
    }
}

/// Writes the 16 sums of a patch, or adds to them.
#[inline(always)]
pub unsafe fn transform_output<S: Simd>(
    simd: S,
    from: Points,
    patch: usize,
    sums: *mut f32,
    adds: bool,
) {
    let width = from.patch;
    for lane in (0..width).step_by(S::LANES) {
        // SAFETY: the caller vouches for 36 points and 16 pixels of this width.
        unsafe {
            let columns = gather_rows::<S, Shorts>(simd, from, patch, lane);
            for (x, column) in columns.into_iter().enumerate() {
                for (y, scaled) in Shorts::gather_output(simd, column).into_iter().enumerate() {
                    let sum = scaled.integers_times(NINTH).integers_shifted(6);
                    let to = sums.add((y * OUT + x) * width + lane);
                    if adds { sum.integers_plus(simd.load(to)) } else { sum }.store(to);
                }
            }
        }
    }
}
