//! Weights of 2, 4 or 8 bits with a scale for each block along the depth.
//!
//! A [panel](super::pack) of them is always of the full width. For each block it has a row of scales,
//! perhaps a row of zero points, and then rows of words. A word holds a column's next `32 / bits`
//! weights, without a sign: four in the lowest bits of its four bytes, the next four in the bits above
//! those, and so on. One shift and one mask then give four bytes for a dot product.

mod floats;
mod pack;
mod rounded;

pub use floats::{multiply_row, widen};
pub use pack::PackBlocks;
pub use rounded::{RoundRows, multiply_rounded, rounded_bytes, tile_rows};

use crate::simd::{Simd, Vector};

/// A block's size must be a multiple of this, so that it is made of whole words.
pub const GRAIN: usize = 16;

/// How the weights of a panel are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocks {
    pub bits: usize,
    pub size: usize,
    /// Without zero points of its own, each block has the middle of the range.
    pub has_zero_points: bool,
}

/// Where one block of a panel lies.
#[derive(Clone, Copy)]
struct Block {
    scales: *const f32,
    zero_points: Option<*const f32>,
    words: *const f32,
}

impl Blocks {
    /// How many rows of a panel each block takes.
    #[inline(always)]
    pub fn rows(self) -> usize {
        1 + usize::from(self.has_zero_points) + self.size * self.bits / 32
    }

    #[inline(always)]
    fn block<S: Simd>(self, panel: *const f32, index: usize) -> Block {
        let width = S::PANEL_VECTORS * S::LANES;
        let scales = panel.wrapping_add(index * self.rows() * width);
        let zero_points = self.has_zero_points.then(|| scales.wrapping_add(width));
        Block { scales, zero_points, words: zero_points.unwrap_or(scales).wrapping_add(width) }
    }

    /// The zero points of the vector of columns that starts at `lane`.
    #[inline(always)]
    unsafe fn zero_points<S: Simd>(self, simd: S, block: Block, lane: usize) -> S::Vector {
        match block.zero_points {
            // SAFETY: the caller vouches for the block and the lane.
            Some(row) => unsafe { simd.load(row.add(lane)) },
            None => simd.splat((1 << (self.bits - 1)) as f32),
        }
    }
}

/// The four weights of each word that lie in this layer of its bytes, as those bytes.
#[inline(always)]
fn layer<V: Vector>(words: V, bits: usize, index: usize) -> V {
    words.bit_field(index * bits, 0x0101_0101 * ((1 << bits) - 1))
}
