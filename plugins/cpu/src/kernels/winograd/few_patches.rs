//! Multiplies a few patches, such as those of a 7×7 image, by weights that are transformed in registers.
//!
//! For so few, storing the transformed weights takes longer than multiplying by them, and leaves
//! memory idle meanwhile.

use std::ops::Range;

use super::points::{IN, Points, row_of_weights};
use crate::kernels::dot::Floats;
use crate::kernels::tile::HEIGHT;
use crate::simd::{Simd, Vector, enter, prefetch};
use crate::walk::pieces;

/// How many patches are multiplied at once.
pub const FEW: usize = 4;
/// How many vectors apart a point's vectors of channels lie. All points of all patches are between.
pub const SPREAD: usize = IN * IN * FEW;
/// How many channels' weights are used while the next are prefetched.
const CHANNELS: usize = 64;
/// The prefetches for each channel, which must be enough for 9 lines in [`IN`] rows.
const PREFETCHES: usize = 2;

/// Whether there are no more patches than this takes, and registers for a row of their points.
#[inline(always)]
pub fn suits<S: Simd>(patches: usize) -> bool {
    patches <= FEW && const { IN * FEW <= HEIGHT * S::PANEL_VECTORS }
}

/// The layout of the transformed input, in which every distance is a constant.
#[inline(always)]
pub fn inputs<S: Simd>(start: *mut f32) -> Points {
    Points { start, point: FEW * S::LANES, patch: S::LANES }
}

/// Writes the products of [`FEW`] patches with one panel.
///
/// # Safety
/// The [`inputs`] and the products must have that many, and the panel nine rows for each channel.
#[inline(always)]
pub unsafe fn multiply<S: Simd>(
    simd: S,
    inputs: *const f32,
    (packed, channels): (*const f32, usize),
    products: Points,
) {
    for part in pieces(0..channels, CHANNELS) {
        let mut upcoming = packed.wrapping_add(9 * products.patch * part.end).cast();
        for lane in (0..products.patch).step_by(S::LANES) {
            let operands = [inputs, packed.wrapping_add(lane)];
            let products = Points { start: products.start.wrapping_add(lane), ..products };
            macro_rules! rows {
                ($($y:literal)+) => {
                    // SAFETY: the caller's promise.
                    enter!(simd, unsafe {
                        $(upcoming = add_row::<S, $y>(simd, operands, part.clone(), products, upcoming);)+
                    })
                };
            }
            rows!(0 1 2 3 4 5);
        }
    }
}

/// Adds some channels' share to row `Y` of one vector of the products, and prefetches from `upcoming`
/// up to the address that it gives.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn add_row<S: Simd, const Y: usize>(
    simd: S,
    [inputs, taps]: [*const f32; 2],
    channels: Range<usize>,
    products: Points,
    mut upcoming: *const u8,
) -> *const u8 {
    let (mut sums, width) = ([[simd.splat(0.0); FEW]; IN], products.patch);
    // SAFETY: the caller vouches for the patches' points and for the channels' taps.
    unsafe {
        if channels.start > 0 {
            for x in 0..IN {
                for patch in 0..FEW {
                    sums[x][patch] = simd.load(products.at(Y * IN + x, patch));
                }
            }
        }
        for channel in channels {
            for _ in 0..PREFETCHES {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(9 * size_of::<S::Vector>() / (IN * PREFETCHES));
            }
            let weights =
                row_of_weights::<S, Floats, Y>(simd, taps.add(9 * channel * width), width);
            let (vector, lane) = (channel / S::LANES, channel % S::LANES);
            let row = inputs.add((vector * SPREAD + Y * IN * FEW) * S::LANES + lane);
            for x in 0..IN {
                for patch in 0..FEW {
                    let input = simd.splat(row.add((x * FEW + patch) * S::LANES).read());
                    sums[x][patch] = input.mul_add(weights[x], sums[x][patch]);
                }
            }
        }
        for x in 0..IN {
            for patch in 0..FEW {
                sums[x][patch].store(products.at(Y * IN + x, patch));
            }
        }
    }
    upcoming
}
