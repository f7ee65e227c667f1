//! Blocks of weights that meet rows of f32.

use std::ops::Range;

use super::{Block, Blocks, layer};
use crate::kernels::lone_row::AHEAD;
use crate::simd::{Simd, Vector, enter, prefetch};

/// One of the four bytes of each lane, as a float.
#[inline(always)]
fn byte<S: Simd>(simd: S, bytes: S::Vector, index: usize) -> S::Vector {
    bytes.bit_field(8 * index, 0xff).integers_minus(simd.splat(0.0))
}

/// Writes some rows of a panel as f32, and up to a word's rows more. They must start at a word.
///
/// # Safety
/// The panel must have those rows, and `to` room for them.
#[inline(never)]
pub unsafe fn widen<S: Simd>(
    simd: S,
    blocks: Blocks,
    panel: *const f32,
    rows: Range<usize>,
    to: *mut f32,
) {
    let (width, per_word) = (S::PANEL_VECTORS * S::LANES, 32 / blocks.bits);
    // SAFETY: the caller's promise.
    enter!(simd, unsafe {
        for index in rows.start / blocks.size..rows.end.div_ceil(blocks.size) {
            let (block, start) = (blocks.block::<S>(panel, index), index * blocks.size);
            let own = rows.start.max(start)..rows.end.min(start + blocks.size);
            for lane in (0..width).step_by(S::LANES) {
                let (scale, zero) =
                    (simd.load(block.scales.add(lane)), blocks.zero_points(simd, block, lane));
                let mut from = block.words.add((own.start - start) / per_word * width + lane);
                for first in own.clone().step_by(per_word) {
                    let mut to = to.add((first - rows.start) * width + lane);
                    for index in 0..per_word / 4 {
                        let bytes = layer(simd.load(from), blocks.bits, index);
                        for at in 0..4 {
                            ((byte(simd, bytes, at) - zero) * scale).store(to);
                            to = to.wrapping_add(width);
                        }
                    }
                    from = from.wrapping_add(width);
                }
            }
        }
    })
}

/// Multiplies [one row](crate::kernels::lone_row) of floats by panels, which it unpacks in registers.
///
/// # Safety
/// All must be `depth` deep, which is whole words, and `sums` must have room for the panels' widths.
#[inline(never)]
pub unsafe fn multiply_row<S: Simd>(
    simd: S,
    blocks: Blocks,
    (row, depth): (*const f32, usize),
    panels: &[*const f32],
    sums: *mut f32,
) {
    let width = S::PANEL_VECTORS * S::LANES;
    // SAFETY: the caller's promise.
    enter!(simd, unsafe {
        sums.write_bytes(0, panels.len() * width);
        for (index, start) in (0..depth).step_by(blocks.size).enumerate() {
            let part = (row.add(start), blocks.size.min(depth - start));
            for (stream, &panel) in panels.iter().enumerate() {
                add_block(
                    simd,
                    blocks,
                    part,
                    blocks.block::<S>(panel, index),
                    sums.add(stream * width),
                );
            }
        }
    })
}

/// Adds the products of a part of a row with one block to `sums`.
#[inline(always)]
unsafe fn add_block<S: Simd>(
    simd: S,
    blocks: Blocks,
    (mut row, len): (*const f32, usize),
    block: Block,
    sums: *mut f32,
) {
    let (mut zeros, mut parts) = ([simd.splat(0.0); 4], [[simd.splat(0.0); 2]; 4]);
    // SAFETY: every access is to the part, the block or the sums.
    unsafe {
        for (vector, zero) in zeros[..S::PANEL_VECTORS].iter_mut().enumerate() {
            *zero = blocks.zero_points(simd, block, vector * S::LANES);
        }
        for word in 0..len * blocks.bits / 32 {
            let words = block.words.add(word * S::PANEL_VECTORS * S::LANES);
            prefetch(words.cast::<u8>().wrapping_add(AHEAD));
            for index in 0..8 / blocks.bits {
                for vector in 0..S::PANEL_VECTORS {
                    let bytes = layer(simd.load(words.add(vector * S::LANES)), blocks.bits, index);
                    for at in 0..4 {
                        let (x, part) =
                            (simd.splat(row.add(at).read_unaligned()), &mut parts[vector][at % 2]);
                        *part = (byte(simd, bytes, at) - zeros[vector]).mul_add(x, *part);
                    }
                }
                row = row.add(4);
            }
        }
        for (vector, [even, odd]) in parts.into_iter().take(S::PANEL_VECTORS).enumerate() {
            let (scale, sum) =
                (simd.load(block.scales.add(vector * S::LANES)), sums.add(vector * S::LANES));
            (even + odd).mul_add(scale, simd.load(sum)).store(sum);
        }
    }
}
