//! Blocks of weights that meet rows which are rounded to 8 bits, so that the sums are of integers.
//!
//! A rounded row is a list of *runs*. Each has up to 32 i8, and then two f32: their step, and their sum
//! with the opposite sign. That many products with 4-bit weights still fit into sums of 16 bits.

use tenon_plugin_api::Result;
use tenon_plugin_api::ops::BlockMatMul;

use super::{Block, Blocks, GRAIN, layer};
use crate::kernels::lone_row::AHEAD;
use crate::kernels::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch, enter, prefetch};
use crate::walk::share;

/// How many rows are multiplied at once with 16 vector registers, and with 32.
const TILE_ROWS: [usize; 2] = [4, 6];
/// The bytes that follow a run's elements.
const TRAILER: usize = 8;

/// How many rows are multiplied at once. The sums need room for a multiple of this.
#[inline(always)]
pub const fn tile_rows<S: Simd>() -> usize {
    TILE_ROWS[(S::PANEL_VECTORS > 2) as usize]
}

/// How many elements each run of a block has.
#[inline(always)]
fn run_len(block_size: usize) -> usize {
    if block_size.is_multiple_of(2 * GRAIN) { 2 * GRAIN } else { GRAIN }
}

/// The bytes of a rounded row that come before an element, which must start a block.
pub fn rounded_bytes(elements: usize, block_size: usize) -> usize {
    elements / run_len(block_size) * (run_len(block_size) + TRAILER)
}

/// Rounds the rows of a dense matrix, and pads each with zeros to whole blocks.
pub struct RoundRows {
    rows: usize,
    depth: usize,
    block_size: usize,
    tasks: usize,
}

impl RoundRows {
    pub fn new(machine: &Machine, rows: usize, depth: usize, block_size: usize) -> Self {
        Self { rows, depth, block_size, tasks: machine.tasks(rows * depth).min(rows) }
    }

    /// The size of a row of the result.
    pub fn row_words(&self) -> usize {
        rounded_bytes(self.depth.next_multiple_of(self.block_size), self.block_size) / 4
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(&self, simd: S, from: *const f32, mut to: *mut u8) {
        let len = run_len(self.block_size);
        for start in (0..self.depth).step_by(self.block_size) {
            let (block, mut largest) = (start..start + self.block_size, simd.splat(0.0));
            // SAFETY: only the row's own floats are read, and the result has whole blocks.
            unsafe {
                for at in block.clone().step_by(S::LANES) {
                    let x = simd.load_some(from.wrapping_add(at), self.depth.saturating_sub(at));
                    largest = largest.at_least(x.abs());
                }
                let largest = largest.largest().max(BlockMatMul::SMALLEST_RANGE);
                for run in block.step_by(len) {
                    // A NaN, which an infinity becomes too, reaches the results through this sum.
                    let mut sum = simd.splat(0.0);
                    for at in (run..run + len).step_by(S::LANES) {
                        let x =
                            simd.load_some(from.wrapping_add(at), self.depth.saturating_sub(at));
                        let steps = (x * simd.splat(127.0 / largest)).round();
                        steps.store_bytes(to, S::LANES);
                        (sum, to) = (sum - steps, to.add(S::LANES));
                    }
                    to.cast::<[f32; 2]>().write_unaligned([largest / 127.0, sum.sum()]);
                    to = to.add(TRAILER);
                }
            }
        }
    }
}

impl Kernel for RoundRows {
    fn name(&self) -> String {
        format!("round {}x{}", self.rows, self.depth)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        dispatch!(isa, simd => for row in share(self.rows, self.tasks, task) {
            // SAFETY: the row is inside the input and the output.
            unsafe {
                let to = memory.output::<f32>(0).add(row * self.row_words());
                self.row(simd, memory.input::<f32>(0).add(row * self.depth), to.cast());
            }
        });
        Ok(())
    }
}

/// Multiplies rounded rows, which start at `rows` bytes from `left`, by a panel. [One
/// row](crate::kernels::lone_row) may have several panels.
///
/// # Safety
/// All must be `depth` deep, and `sums` must have room for whole tiles of the panels' widths.
#[inline(always)]
pub unsafe fn multiply_rounded<S: Simd>(
    simd: S,
    (blocks, depth): (Blocks, usize),
    (left, rows): (*const u8, &[isize]),
    panels: &[*const f32],
    sums: *mut f32,
) {
    let count = depth.div_ceil(blocks.size);
    for (index, rows) in rows.chunks(tile_rows::<S>()).enumerate() {
        // A short tile repeats its last row.
        let starts = std::array::from_fn(|row| left.wrapping_offset(rows[row.min(rows.len() - 1)]));
        let sums = sums.wrapping_add(index * tile_rows::<S>() * S::PANEL_VECTORS * S::LANES);
        let tile = RoundedTile { blocks, count, starts, panels, sums };
        // SAFETY: the caller's promise.
        unsafe {
            match simd.vnni() {
                Some(vnni) => tile.multiply(vnni, rows.len()),
                None => tile.multiply(simd, rows.len()),
            }
        }
    }
}

struct RoundedTile<'a> {
    blocks: Blocks,
    /// How many blocks deep it is.
    count: usize,
    starts: [*const u8; TILE_ROWS[1]],
    panels: &'a [*const f32],
    sums: *mut f32,
}

impl RoundedTile<'_> {
    #[inline(never)]
    unsafe fn multiply<S: Simd>(&self, simd: S, rows: usize) {
        macro_rules! sizes {
            ($($bits:literal)+) => {
                match (self.blocks.bits, rows) {
                    $(
                        // SAFETY: the caller's promise.
                        ($bits, 1) => enter!(simd, unsafe { self.in_registers::<S, $bits, 1>(simd) }),
                        // SAFETY: as above.
                        ($bits, _) if const { tile_rows::<S>() == TILE_ROWS[0] } => enter!(simd, unsafe {
                            self.in_registers::<S, $bits, { TILE_ROWS[0] }>(simd)
                        }),
                        // SAFETY: as above.
                        ($bits, _) if const { tile_rows::<S>() == TILE_ROWS[1] } => enter!(simd, unsafe {
                            self.in_registers::<S, $bits, { TILE_ROWS[1] }>(simd)
                        }),
                    )+
                    size => unreachable!("no tile has the size {size:?}"),
                }
            };
        }
        sizes!(2 4 8)
    }

    #[inline(always)]
    unsafe fn in_registers<S: Simd, const BITS: usize, const ROWS: usize>(&self, simd: S) {
        let (width, len) = (S::PANEL_VECTORS * S::LANES, run_len(self.blocks.size));
        let (runs, panels) =
            (self.blocks.size / len, if ROWS == 1 { self.panels.len() } else { 1 });
        // SAFETY: every access is to a run of a row, a block of a panel, or the tile's sums.
        unsafe {
            self.sums.write_bytes(0, panels * ROWS * width);
            for index in 0..self.count {
                for stream in 0..panels {
                    let mut block = self.blocks.block::<S>(self.panels[stream], index);
                    for run in index * runs..(index + 1) * runs {
                        let (at, totals) = (run * (len + TRAILER), self.sums.add(stream * width));
                        // Unrolled for several rows, the sums would be computed a few at a time.
                        match len {
                            _ if ROWS > 1 => {
                                self.add_run::<S, BITS, ROWS>(simd, at, len, block, totals)
                            }
                            GRAIN => self.add_run::<S, BITS, ROWS>(simd, at, GRAIN, block, totals),
                            _ => self.add_run::<S, BITS, ROWS>(simd, at, 2 * GRAIN, block, totals),
                        }
                        block.words = block.words.add(len * BITS / 32 * width);
                    }
                }
            }
        }
    }

    /// Adds the products of the rows' runs at byte `at` with the block's first `len` weights.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn add_run<S: Simd, const BITS: usize, const ROWS: usize>(
        &self,
        simd: S,
        mut at: usize,
        len: usize,
        block: Block,
        totals: *mut f32,
    ) {
        let (width, starts) = (S::PANEL_VECTORS * S::LANES, self.starts);
        let mut sums = [[simd.splat(0.0); 4]; ROWS];
        // SAFETY: as in `in_registers`.
        unsafe {
            if ROWS == 1 {
                for line in (0..(1 + len * BITS / 32) * 4 * width).step_by(64) {
                    prefetch(block.words.cast::<u8>().wrapping_add(AHEAD + line));
                }
            }
            for word in 0..len * BITS / 32 {
                for index in 0..8 / BITS {
                    let mut weights = [simd.splat(0.0); 4];
                    for vector in 0..S::PANEL_VECTORS {
                        let words = simd.load(block.words.add(word * width + vector * S::LANES));
                        weights[vector] = layer(words, BITS, index);
                    }
                    for row in 0..ROWS {
                        let x = simd.splat(starts[row].add(at).cast::<f32>().read_unaligned());
                        for vector in 0..S::PANEL_VECTORS {
                            let (sum, weights) = (sums[row][vector], weights[vector]);
                            sums[row][vector] = match BITS {
                                8 => simd.dot_bytes(sum, weights, x),
                                _ => simd.dot_nibbles(sum, weights, x),
                            };
                        }
                    }
                    at += 4;
                }
            }
            for vector in 0..S::PANEL_VECTORS {
                let lane = vector * S::LANES;
                let (scale, zero) =
                    (simd.load(block.scales.add(lane)), self.blocks.zero_points(simd, block, lane));
                for row in 0..ROWS {
                    let trailer = starts[row].add(at).cast::<f32>();
                    let (step, opposite) =
                        (trailer.read_unaligned(), trailer.add(1).read_unaligned());
                    let sum = if BITS == 8 {
                        sums[row][vector]
                    } else {
                        simd.nibble_sums(sums[row][vector])
                    };
                    let centered =
                        zero.mul_add(simd.splat(opposite), sum.integers_minus(simd.splat(0.0)));
                    let total = totals.add(row * width + lane);
                    centered.mul_add(scale * simd.splat(step), simd.load(total)).store(total);
                }
            }
        }
    }
}
