//! The transforms of the input, the weights and the output in f32.
//!
//! They evaluate and interpolate polynomials at 0, ±[`NEAR`], ±[`FAR`] and infinity. These points
//! round about a third as much as the usual ±1 and ±2, and their powers are exact in f32.

use super::points::{IN, OUT, Points, Transforms, gather_rows};
use crate::kernels::dot::Floats;
use crate::simd::{Simd, Vector};

const NEAR: f32 = 0.75;
const FAR: f32 = 1.375;
const NEAR_SQUARED: f32 = NEAR * NEAR;
const FAR_SQUARED: f32 = FAR * FAR;

/// The factors of the rows of `G`. The input takes them, since it is the smaller where it matters.
const FACTORS: [f64; IN] = {
    let (near, far) = (NEAR_SQUARED as f64, FAR_SQUARED as f64);
    let (at_near, at_far) = (0.5 / (near * (near - far)), 0.5 / (far * (far - near)));
    [1.0 / (near * far), at_near, at_near, at_far, at_far, 1.0]
};

/// `even ± point * odd`.
#[inline(always)]
fn at_both_signs<S: Simd>(simd: S, point: f32, even: S::Vector, odd: S::Vector) -> [S::Vector; 2] {
    [odd.mul_add(simd.splat(point), even), odd.mul_add(simd.splat(-point), even)]
}

/// `Bᵀd`.
#[inline(always)]
fn spread_input<S: Simd>(simd: S, d: [S::Vector; IN]) -> [S::Vector; IN] {
    let (near, far) = (simd.splat(-NEAR_SQUARED), simd.splat(-FAR_SQUARED));
    let (even_near, odd_near) = (d[2].mul_add(far, d[4]), d[1].mul_add(far, d[3]));
    let (even_far, odd_far) = (d[2].mul_add(near, d[4]), d[1].mul_add(near, d[3]));
    let first = d[0].mul_add(far, d[2]).mul_add(near, even_near);
    let last = odd_near.mul_add(near, d[3].mul_add(far, d[5]));
    let near = at_both_signs(simd, NEAR, even_near, odd_near);
    let far = at_both_signs(simd, FAR, even_far, odd_far);
    [first, near[0], near[1], far[0], far[1], last]
}

impl Transforms for Floats {
    #[inline(always)]
    fn spread_weights<S: Simd>(simd: S, g: [S::Vector; 3]) -> [S::Vector; IN] {
        let near = at_both_signs(simd, NEAR, g[2].mul_add(simd.splat(NEAR_SQUARED), g[0]), g[1]);
        let far = at_both_signs(simd, FAR, g[2].mul_add(simd.splat(FAR_SQUARED), g[0]), g[1]);
        [g[0], near[0], near[1], far[0], far[1], g[2]]
    }

    #[inline(always)]
    fn gather_output<S: Simd>(simd: S, m: [S::Vector; IN]) -> [S::Vector; OUT] {
        let (sums, gaps) = ([m[1] + m[2], m[3] + m[4]], [m[1] - m[2], m[3] - m[4]]);
        let cubes = [simd.splat(NEAR * NEAR_SQUARED), simd.splat(FAR * FAR_SQUARED)];
        [
            m[0] + sums[0] + sums[1],
            gaps[1].mul_add(simd.splat(FAR), gaps[0] * simd.splat(NEAR)),
            sums[1].mul_add(simd.splat(FAR_SQUARED), sums[0] * simd.splat(NEAR_SQUARED)),
            gaps[1].mul_add(cubes[1], gaps[0].mul_add(cubes[0], m[5])),
        ]
    }
}

/// Writes the points of a patch, and gives the largest magnitude among its pixels. A point's
/// vectors of channels lie `spread` vectors apart.
#[inline(always)]
pub unsafe fn transform_input<S: Simd>(
    simd: S,
    pixels: &[*const f32; IN * IN],
    channels: usize,
    (to, spread): (Points, usize),
    patch: usize,
) -> f32 {
    let mut peak = simd.splat(0.0);
    for channel in (0..channels).step_by(S::LANES) {
        let mut rows = [[simd.splat(0.0); IN]; IN];
        // SAFETY: each pixel has all channels, and the points' rows are padded to whole vectors.
        unsafe {
            for y in 0..IN {
                let mut row = [simd.splat(0.0); IN];
                for x in 0..IN {
                    row[x] = simd.load_some(pixels[y * IN + x].add(channel), channels - channel);
                }
                peak = peak.at_least(largest_magnitude(&row));
                rows[y] = spread_input(simd, row);
            }
            for x in 0..IN {
                let column = spread_input(
                    simd,
                    [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]],
                );
                for y in 0..IN {
                    let value = column[y] * simd.splat((FACTORS[y] * FACTORS[x]) as f32);
                    value.store(to.at(y * IN + x, patch).add(channel * spread));
                }
            }
        }
    }
    peak.largest()
}

/// The largest magnitude in each lane. What it makes of NaN is not defined.
#[inline(always)]
pub fn largest_magnitude<V: Vector>(vectors: &[V]) -> V {
    let mut largest = vectors[0].abs();
    for vector in &vectors[1..] {
        largest = largest.at_least(vector.abs());
    }
    largest
}

/// Writes the 16 pixels of a patch, and says whether all are finite.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
pub unsafe fn transform_output<S: Simd>(
    simd: S,
    from: Points,
    patch: usize,
    sums: *mut f32,
) -> bool {
    let (width, mut total) = (from.patch, simd.splat(0.0));
    for lane in (0..width).step_by(S::LANES) {
        // SAFETY: the caller vouches for 36 points and 16 pixels of this width.
        unsafe {
            let columns = gather_rows::<S, Floats>(simd, from, patch, lane);
            for x in 0..OUT {
                let column = Floats::gather_output(simd, columns[x]);
                for y in 0..OUT {
                    column[y].store(sums.add((y * OUT + x) * width + lane));
                }
                total = total + ((column[0] + column[1]) + (column[2] + column[3]));
            }
        }
    }
    total.sum().is_finite()
}
