//! Multiplies a block of rows by panels, one pass over the depth at a time, in tiles.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::bytes::ByteRows;
use super::{Product, offsets, shorts};
use crate::kernels::Memory;
use crate::kernels::blocks::GRAIN;
use crate::kernels::dot::{Dot, Floats, Shorts};
use crate::kernels::epilogue::{Integers, Sums};
use crate::kernels::pack::{Format, Panel};
use crate::kernels::tile::{self, HEIGHT, Span, Tile};
use crate::kernels::workspace::Workspace;
use crate::simd::{Simd, enter};

/// How many rows' sums wait in memory for an epilogue that does not work in registers.
const WAITING_ROWS: usize = 4 * HEIGHT;

/// Some rows of a product, and where their results go.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub left: *const u8,
    pub sources: &'a [isize],
    pub packed: *const f32,
    /// The epilogue's column for the matrix's first.
    pub column: usize,
    pub output: *mut u8,
    /// The output's element for the matrix's first column, less each row's target.
    pub origin: isize,
    pub targets: &'a [isize],
    /// How many matrices of the batch it has, from this one on.
    pub groups: usize,
    /// Whether the output has room for a last vector that is not full.
    pub has_whole_vectors: bool,
}

impl Block<'_> {
    /// The sums of a panel for the epilogue.
    #[inline(always)]
    pub(super) fn sums<S: Simd>(&self, panel: Panel, values: *const f32) -> Sums<'_> {
        let stride = panel.vectors * S::LANES;
        Sums {
            values,
            stride,
            column: self.column + panel.column,
            width: if self.has_whole_vectors { stride } else { panel.width },
            output: self.output,
            origin: self.origin + panel.column as isize,
            rows: self.targets,
            integers: None,
        }
    }
}

/// One panel's turn with a block.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub block: Block<'a>,
    pub panel: Panel,
    /// Room for the sums of all the rows, and for a pass of the panel once it is widened.
    pub sums: *mut f32,
    pub widened: *mut f32,
    /// Whether the sums hold something to add to.
    pub resumes: bool,
    pub integers: Option<Integers>,
    /// For weights with zero points: those, and the [sum of each row](offsets::sum_rows).
    pub offsets: Option<(*const f32, &'a [i32])>,
}

fn words(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.words).sum()
}

impl Product {
    /// Multiplies some rows by some panels.
    ///
    /// # Safety
    /// The block must be inside the tensors that the product was made for.
    #[inline(never)]
    pub unsafe fn multiply<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        panels: Range<usize>,
        memory: &Memory,
    ) -> Result<()> {
        let (rows, width) = (block.sources.len(), S::PANEL_VECTORS * S::LANES);
        let pass = self.passes.iter().map(|spans| words(spans)).max().unwrap_or(0);
        let pass = match self.panels.format {
            Format::Floats => 0,
            Format::Bytes { .. } => Shorts::WIDENING * pass,
            Format::Halves(_) | Format::Blocks(_) => pass + 2 * GRAIN,
        };
        let (_workspace, [sums, widened]) = Workspace::take([rows * width, pass * width])?;
        let turns = (0..block.groups).flat_map(|group| {
            let [left, packed, origin, column] = self.batch.at(group);
            let block = Block {
                left: block.left.wrapping_offset(left),
                packed: block.packed.wrapping_offset(packed),
                origin: block.origin + origin,
                column: block.column + column as usize,
                ..*block
            };
            let panels = panels.clone().map(|index| self.panels.get::<S>(index));
            panels.map(move |panel| Turn {
                block,
                panel,
                sums,
                widened,
                resumes: false,
                integers: None,
                offsets: None,
            })
        });
        // SAFETY: the caller's promise.
        unsafe {
            match self.kind.scaling(memory) {
                None => turns.for_each(|turn| self.passes::<S, Floats>(simd, turn, memory)),
                Some(scaling) => {
                    let mut operand = ByteRows::new(self, block, panels.len(), scaling);
                    for turn in turns {
                        operand.multiply(simd, turn, memory)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Goes through the passes of one panel, and prefetches the weights that follow each.
    #[inline(never)]
    pub(super) unsafe fn passes<S: Simd, D: Dot>(&self, simd: S, turn: Turn, memory: &Memory) {
        let Turn { block, panel, sums, widened, .. } = turn;
        let (start, stride) = (block.packed.wrapping_add(panel.offset), panel.vectors * S::LANES);
        let (tiles, mut done) = (tile::count::<S>(block.sources.len(), panel.vectors), 0);
        for (pass, spans) in self.passes.iter().enumerate() {
            let rows = done..done + words(spans);
            let (mut weights, mut next, mut bytes) =
                (start.wrapping_add(done * stride), rows.end, 4 * stride);
            done = rows.end;
            // SAFETY: the pass is inside the panel, and the turn has room for it.
            unsafe {
                if D::WIDENING > 1 {
                    shorts::widen_panel(simd, (weights, stride), rows.len(), widened);
                    weights = widened;
                } else if !D::HAS_INTEGERS && self.panels.is_narrow() {
                    enter!(simd, self.panels.widen(simd, panel, start, rows, widened));
                    let packed =
                        |size: usize| (size * self.panels.rows).div_ceil(self.panels.depth);
                    (weights, next, bytes) = (widened.cast_const(), packed(next), packed(bytes));
                }
            }
            let tile = Tile {
                left: block.left,
                rows: block.sources,
                spans,
                panel: weights,
                vectors: panel.vectors,
                sums,
                stride,
                resume: pass > 0 || turn.resumes,
                upcoming: (start.wrapping_add(next * stride).cast(), bytes.div_ceil(tiles).min(64)),
            };
            // SAFETY: the rows are the block's, and the spans are the panel's next words.
            unsafe {
                if pass + 1 < self.passes.len() {
                    tile.multiply::<S, D>(simd);
                } else {
                    self.last_pass::<S, D>(simd, tile, turn, memory);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn last_pass<S: Simd, D: Dot>(
        &self,
        simd: S,
        mut tile: Tile,
        turn: Turn,
        memory: &Memory,
    ) {
        let mut sums =
            Sums { integers: turn.integers, ..turn.block.sums::<S>(turn.panel, turn.sums) };
        let is_whole = sums.width == S::PANEL_VECTORS * S::LANES && turn.offsets.is_none();
        let mut done = 0;
        // SAFETY: each part of the rows comes with its own targets and sums.
        unsafe {
            if is_whole && self.epilogue.is_light(D::HAS_INTEGERS) && tile.rows.len() >= HEIGHT {
                done = tile::full_rows(tile.rows.len());
                let finish = (&self.epilogue, &sums, memory);
                tile.split_off::<S>(done).multiply_and_finish::<S, D>(simd, finish);
            }
            while !tile.rows.is_empty() {
                let rest = tile.rows.len();
                let count = if rest < WAITING_ROWS + HEIGHT { rest } else { WAITING_ROWS };
                let mut part = tile.split_off::<S>(count);
                if !part.resume {
                    part.sums = turn.sums;
                }
                part.multiply::<S, D>(simd);
                if let (Some((zero_points, row_sums)), Some(it)) = (turn.offsets, turn.integers) {
                    let of_zeros = (4 * self.panels.depth as i32).wrapping_mul(it.zero_point);
                    let row_sums = (&row_sums[done..done + count], of_zeros);
                    offsets::correct(simd, (part.sums, part.stride), row_sums, zero_points);
                }
                (sums.values, sums.rows) = (part.sums, &turn.block.targets[done..done + count]);
                self.epilogue.store(simd, &sums, memory);
                done += count;
            }
        }
    }
}
