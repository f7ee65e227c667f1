//! The products that unpack their weights in registers: a [lone row](lone_row), and rounded rows.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::{Block, FETCHING, Left, Product};
use crate::kernels::blocks::{self, GRAIN, tile_rows};
use crate::kernels::grid::Grid;
use crate::kernels::lone_row::{self, STREAMS};
use crate::kernels::machine::MULTIPLY_ADDS;
use crate::kernels::pack::{Format, Panels};
use crate::kernels::workspace::Workspace;
use crate::kernels::{Machine, Memory};
use crate::simd::{Simd, Vector};
use crate::walk::share;

/// How many words a lone row should read in order.
const LONG_STREAM_WORDS: usize = 16 << 10;

impl Product {
    /// Shares out a lone row's panels, and its depth too if the panels alone would leave threads idle.
    /// Gives the grid, and the number of parts of the depth.
    pub(super) fn divide_lone_row(&self, machine: &Machine) -> (Grid, usize) {
        let (batch, panels, threads) =
            (self.batch.len(), self.panels.count(), machine.host.threads());
        let work = batch * FETCHING * self.panels.columns.max(16) * (self.panels.depth + 16);
        let wanted = machine.tasks(work / MULTIPLY_ADDS).div_ceil(batch);
        // Streams must be long to pay.
        let long = self.panels.words() / (STREAMS * LONG_STREAM_WORDS * threads) * threads;
        let tasks = wanted.min(long.max(threads));
        let grains = self.panels.depth.div_ceil(self.panels.grain()[0]);
        let load = |parts: usize| panels.div_ceil(tasks / parts) * grains.div_ceil(parts);
        let most = if self.streamed_panels() == panels { tasks.min(grains) } else { 1 };
        let is_clearly_better = |parts: usize, best: usize| 8 * load(parts) < 7 * load(best);
        let parts =
            (2..=most).fold(1, |best, it| if is_clearly_better(it, best) { it } else { best });
        (Grid::of_lone_rows(batch, panels, (tasks / parts).min(panels)), parts)
    }

    /// The part of the depth that a task has.
    pub(super) fn depth_part(&self, task: usize) -> Range<usize> {
        self.depth_share(self.depth_parts, task % self.depth_parts)
    }

    fn depth_share(&self, parts: usize, part: usize) -> Range<usize> {
        let (depth, [grain, _]) = (self.panels.depth, self.panels.grain());
        let grains = share(depth.div_ceil(grain), parts, part);
        grains.start * grain..depth.min(grains.end * grain)
    }

    /// How many of the first panels [`stream`](Self::stream) takes.
    pub(super) fn streamed_panels(&self) -> usize {
        let Panels { depth, format, .. } = self.panels;
        match format {
            _ if self.kind == Left::Rounded => self.panels.count(),
            _ if self.sources.len() > 1 || !self.is_contiguous => 0,
            Format::Floats | Format::Halves(_) => self.panels.full_count(),
            Format::Blocks(_) if depth.is_multiple_of(GRAIN) => self.panels.count(),
            Format::Blocks(_) | Format::Bytes { .. } => 0,
        }
    }

    /// Does what [`multiply`](Self::multiply) does, for the task's part of the depth.
    #[inline(always)]
    pub(super) unsafe fn stream<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        panels: Range<usize>,
        task: usize,
        memory: &Memory,
    ) -> Result<()> {
        let (rows, width) = (block.sources.len(), S::PANEL_VECTORS * S::LANES);
        let room = rows.next_multiple_of(tile_rows::<S>()).max(STREAMS) * width;
        let (_workspace, [sums, later]) =
            Workspace::take([room, if self.summed_parts > 1 { room } else { 0 }])?;
        let (piece, parts) = (task / self.depth_parts, self.depth_parts);
        let first = self.grid.piece(piece).matrix * self.panels.count();
        let partial = |index: usize, part: usize| {
            memory.partials.at(((first + index) * parts + part) * width)
        };
        // SAFETY: the caller vouches for the block and the panels, and each part has its own floats.
        unsafe {
            for group in lone_row::groups(panels.clone(), if rows == 1 { STREAMS } else { 1 }) {
                let depth = self.depth_share(parts * self.summed_parts, task % parts);
                self.multiply_group(simd, block, group.clone(), depth, sums);
                for part in 1..self.summed_parts {
                    let depth = self.depth_share(self.summed_parts, part);
                    self.multiply_group(simd, block, group.clone(), depth, later);
                    for at in (0..rows * width).step_by(S::LANES) {
                        (simd.load(sums.add(at)) + simd.load(later.add(at))).store(sums.add(at));
                    }
                }
                for (stream, index) in group.enumerate() {
                    let values = sums.add(stream * width);
                    if parts > 1 {
                        values.copy_to(partial(index, task % parts), width);
                    } else {
                        let sums = block.sums::<S>(self.panels.get::<S>(index), values);
                        self.epilogue.store(simd, &sums, memory);
                    }
                }
            }
            if parts == 1 || !memory.partials.completes(piece, parts) {
                return Ok(());
            }
            for index in panels {
                for lane in (0..width).step_by(S::LANES) {
                    let mut total = simd.splat(0.0);
                    for part in 0..parts {
                        total = total + simd.load(partial(index, part).add(lane));
                    }
                    total.store(sums.add(lane));
                }
                let sums = block.sums::<S>(self.panels.get::<S>(index), sums);
                self.epilogue.store(simd, &sums, memory);
            }
        }
        Ok(())
    }

    /// Leaves the sums of a lone row with some whole panels, or of rounded rows with one.
    #[inline(always)]
    unsafe fn multiply_group<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        group: impl Iterator<Item = usize>,
        depth: Range<usize>,
        sums: *mut f32,
    ) {
        let [grain, stored] = self.panels.grain();
        let skipped = depth.start / grain * stored * S::PANEL_VECTORS * S::LANES;
        let (mut starts, mut count) = ([block.packed; STREAMS], 0);
        for index in group {
            starts[count] = block.packed.wrapping_add(self.panels.get::<S>(index).offset + skipped);
            count += 1;
        }
        let row = block.left.wrapping_offset(block.sources[0]).cast::<f32>();
        let (row, panels) = ((row.wrapping_add(depth.start), depth.len()), &starts[..count]);
        // SAFETY: the caller vouches for the block, and the sums have room for whole tiles.
        unsafe {
            match self.panels.format {
                Format::Blocks(format) if self.kind == Left::Rounded => {
                    let left = block.left.wrapping_add(blocks::rounded_bytes(depth.start, grain));
                    let rows = (left, block.sources);
                    blocks::multiply_rounded(simd, (format, depth.len()), rows, panels, sums);
                }
                Format::Blocks(format) => blocks::multiply_row(simd, format, row, panels, sums),
                Format::Halves(half) => lone_row::multiply(simd, Some(half), row, panels, sums),
                Format::Floats => lone_row::multiply(simd, None, row, panels, sums),
                Format::Bytes { .. } => unreachable!("bytes go through tiles"),
            }
        }
    }
}
