//! Matrix products over packed panels. A convolution is one whose rows are windows of an image.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::blocks::{self, GRAIN, TILE_ROWS};
use super::epilogue::{Epilogue, Integers, Sums};
use super::lone_row::{self, STREAMS};
use super::pack::{Format, Panel, Panels};
use super::tile::{self, Span, Tile};
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory, offsets};
use crate::simd::{Isa, Simd, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, pieces, share};

/// The most rows that are multiplied by one panel before the next.
pub const BLOCK_ROWS: usize = 288;
/// The most words of a panel that are used in one pass over the rows. They and the next pass's
/// must stay in the second-level cache.
const PASS_WORDS: usize = 512;
/// About how much of the left operand stays in that cache beside them.
const BLOCK_BYTES: usize = 512 << 10;

/// How many words a [lone row](lone_row) should read in order.
const LONG_STREAM_WORDS: usize = 16 << 10;

/// What the left operand holds. Bytes are u8, and meet [packed i8](super::pack_bytes).
#[derive(Clone, Copy, PartialEq)]
pub enum Left {
    Floats,
    Bytes {
        zero_point: u8,
    },
    /// Bytes whose scale and zero point are the third and the fourth input.
    DynamicBytes,
    /// Rows that are [rounded in blocks](blocks::RoundRows).
    Rounded,
}

/// Where the operands of a product lie.
pub struct Geometry<'a> {
    /// Its axes are some for the batch, some for the rows, and the rest for the depth. The last
    /// is contiguous.
    pub left: &'a Tensor,
    /// Its axes are those of the batch and the rows, and the columns, which are contiguous.
    pub output: &'a Tensor,
    /// For each axis of the batch, how many packed matrices and how many of the epilogue's columns
    /// lie between neighbours.
    pub batch: &'a [[usize; 2]],
    pub panels: Panels,
}

/// Reads the left operand and the packed right operand.
pub struct Product {
    pub kind: Left,
    /// Offsets into the left operand in bytes, the packed matrices, the output and the epilogue.
    batch: Walk<4>,
    /// Offsets into the left operand in bytes, and into the output.
    pub rows: Walk<2>,
    passes: Vec<Vec<Span>>,
    /// Whether each row of the left operand is one span.
    is_contiguous: bool,
    pub panels: Panels,
    pub epilogue: Epilogue,
    /// How many parts the rows and the panels are cut into. A task has one of each.
    row_parts: usize,
    panel_parts: usize,
    /// Whether neighbouring tasks, which one thread tends to get, share rows and not panels.
    rows_outermost: bool,
}

/// Some rows of a product, and where their results go.
pub struct Block<'a> {
    pub left: *const u8,
    pub sources: &'a [isize],
    pub packed: *const f32,
    /// Room for a panel's sums for all the rows.
    pub sums: *mut f32,
    /// The epilogue's column for the matrix's first.
    pub column: usize,
    pub output: *mut u8,
    /// The output's element for the panel's first column, less each row's target.
    pub origin: isize,
    pub targets: &'a [isize],
    /// For narrow weights, room for a pass of a panel as f32.
    pub widened: *mut f32,
    /// For weights with zero points, the [sum of each row](offsets::sum_rows).
    pub row_sums: &'a [i32],
}

impl Block<'_> {
    /// The same rows, with the origin moved to a panel.
    #[inline(always)]
    fn at(&self, panel: Panel) -> Self {
        Self { origin: self.origin + panel.column as isize, ..*self }
    }

    /// The sums of some rows for the epilogue.
    #[inline(always)]
    fn finished<S: Simd>(
        &self,
        panel: Panel,
        values: *const f32,
        rows: Range<usize>,
        integers: Option<Integers>,
    ) -> Sums<'_> {
        Sums {
            values,
            stride: panel.vectors * S::LANES,
            column: self.column + panel.column,
            width: panel.width,
            output: self.output,
            origin: self.origin,
            rows: &self.targets[rows],
            integers,
        }
    }
}

impl Product {
    pub fn new(machine: &Machine, kind: Left, geometry: Geometry, epilogue: Epilogue) -> Self {
        let Geometry { left, output, batch, panels } = geometry;
        let bytes = |axis: usize| left.strides[axis] * left.dtype.size() as isize;
        let depth_axis = output.rank() - 1;
        let rows =
            (batch.len()..depth_axis).map(|at| (left.shape[at], [bytes(at), output.strides[at]]));
        let batch = batch.iter().enumerate().map(|(axis, &[matrices, columns])| {
            let packed = (matrices * panels.words()) as isize;
            (output.shape[axis], [bytes(axis), packed, output.strides[axis], columns as isize])
        });
        let mut product = Self {
            kind,
            batch: Walk::new(batch),
            rows: Walk::new(rows),
            passes: if kind == Left::Rounded {
                Vec::new()
            } else {
                passes(left, depth_axis, panels.depth)
            },
            is_contiguous: left.rank() == depth_axis + 1,
            panels,
            epilogue,
            row_parts: 1,
            panel_parts: 1,
            rows_outermost: true,
        };
        product.divide(machine);
        product
    }

    /// Cuts the work into tasks. Every thread reads all of one operand, so that is the smaller.
    fn divide(&mut self, machine: &Machine) {
        let (rows, Panels { depth, columns, .. }) = (self.rows.len(), self.panels);
        let (batch, panels, threads) =
            (self.batch.len(), self.panels.count(), machine.host.threads());
        let work = batch * rows.max(8) * columns.max(16) * (depth + 16) / 16;
        let wanted = machine.tasks(work).div_ceil(batch);
        let block = (BLOCK_BYTES / (4 * depth.min(2 * PASS_WORDS))).min(BLOCK_ROWS);
        self.rows_outermost = rows > columns || panels < threads;
        if rows == 1 {
            // Streams must be long to pay.
            let long = self.panels.words() / (STREAMS * LONG_STREAM_WORDS * threads) * threads;
            self.panel_parts = wanted.min(long.max(threads)).min(panels);
        } else if self.rows_outermost {
            let parts = wanted.min(rows.div_ceil(48).next_multiple_of(threads));
            self.row_parts = parts.max(rows.div_ceil(block));
        } else {
            // With few rows a panel is too little work for a task.
            self.panel_parts = if wanted > 1 && rows >= 8 { panels } else { wanted.min(panels) };
            self.row_parts = rows.div_ceil(block);
        }
        let tasks = self.tasks();
        if wanted > 1
            && tasks < 8 * threads
            && !tasks.is_multiple_of(threads)
            && rows >= 6 * threads
        {
            self.row_parts = self.row_parts.next_multiple_of(threads);
        }
        self.row_parts = self.row_parts.min(rows);
    }

    /// Whether this is one matrix product that needs nothing but its rows, its weights and its sums.
    pub fn is_plain(&self) -> bool {
        let format =
            matches!(self.panels.format, Format::Floats | Format::Bytes { has_zero_points: false });
        format && self.batch.len() == 1 && self.kind != Left::DynamicBytes
    }

    /// Multiplies some rows by one panel, and prefetches the weights that follow.
    ///
    /// # Safety
    /// The block must be inside the tensors that the product was made for.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd>(&self, simd: S, block: &Block, panel: Panel, memory: &Memory) {
        let (vectors, stride) = (panel.vectors, panel.vectors * S::LANES);
        let (start, mut done) = (block.packed.wrapping_add(panel.offset), 0);
        let totals = start.wrapping_add(self.panels.depth * stride);
        let integers = match self.kind {
            Left::Floats | Left::Rounded => None,
            Left::Bytes { zero_point } => Some(Integers { totals, zero_point, scale: 1.0 }),
            // SAFETY: those inputs are scalars of these types.
            Left::DynamicBytes => Some(unsafe {
                let (scale, zero_point) = (memory.input::<f32>(2), memory.input::<u8>(3));
                Integers { totals, zero_point: zero_point.read(), scale: scale.read_unaligned() }
            }),
        };
        for (pass, spans) in self.passes.iter().enumerate() {
            let words: usize = spans.iter().map(|span| span.words).sum();
            let (mut weights, mut next, mut bytes) =
                (start.wrapping_add(done * stride), done + words, 4 * stride);
            if self.panels.is_narrow() {
                // SAFETY: the pass is inside the panel, and the block has room for it.
                unsafe { self.panels.widen(simd, panel, start, done..next, block.widened) };
                let packed = |size: usize| (size * self.panels.rows).div_ceil(self.panels.depth);
                (weights, next, bytes) = (block.widened.cast_const(), packed(next), packed(bytes));
            }
            let next = start.wrapping_add(next * stride);
            let heights = tile::heights::<S>(block.sources.len(), vectors);
            let pace = bytes.div_ceil(heights.len()).min(64);
            let mut first = 0;
            for (index, height) in heights.enumerate() {
                let rows = first..first + height;
                let kept = if self.passes.len() > 1 { first * stride } else { 0 };
                let sums = block.sums.wrapping_add(kept);
                let tile = Tile {
                    left: block.left,
                    rows: &block.sources[rows.clone()],
                    spans,
                    panel: weights,
                    vectors,
                    sums,
                    stride,
                    resume: pass > 0,
                    upcoming: (next.cast::<u8>().wrapping_add(index * words * pace), pace),
                };
                // SAFETY: the rows are the block's, and the spans are the panel's next words.
                unsafe {
                    match (integers, simd.vnni()) {
                        (None, _) => tile.multiply::<_, false>(simd),
                        (Some(_), Some(vnni)) => tile.multiply::<_, true>(vnni),
                        (Some(_), None) => tile.multiply::<_, true>(simd),
                    }
                }
                if pass + 1 == self.passes.len() {
                    // SAFETY: the tile has just written these sums.
                    unsafe {
                        if let Some(integers) = integers.filter(|_| !block.row_sums.is_empty()) {
                            let row_sums = &block.row_sums[rows.clone()];
                            offsets::correct(
                                simd,
                                (sums, stride),
                                row_sums,
                                self.panels.depth,
                                integers,
                            );
                        }
                        self.epilogue.store(
                            simd,
                            &block.finished::<S>(panel, sums, rows, integers),
                            memory,
                        );
                    }
                }
                first += height;
            }
            done += words;
        }
    }

    /// How many of the first panels a [lone row](lone_row) has a kernel for.
    fn streamed_panels<S: Simd>(&self) -> usize {
        let Panels { depth, columns, format, .. } = self.panels;
        match format {
            _ if self.rows.len() > 1 || !self.is_contiguous => 0,
            Format::Floats | Format::Halves(_) => columns.div_ceil(S::LANES) / S::PANEL_VECTORS,
            Format::Blocks(_) if self.kind == Left::Rounded || depth.is_multiple_of(GRAIN) => {
                self.panels.count()
            }
            Format::Blocks(_) | Format::Bytes { .. } => 0,
        }
    }

    /// Leaves the block's sums with whole panels, without widening their weights in memory. That is for
    /// a lone row, or for rounded rows and one panel.
    #[inline(always)]
    unsafe fn multiply_in_registers<S: Simd>(&self, simd: S, block: &Block, panels: &[*const f32]) {
        let (depth, sums) = (self.panels.depth, block.sums);
        let row = (block.left.wrapping_offset(block.sources[0]).cast(), depth);
        // SAFETY: the caller vouches for the block, whose sums have room for whole tiles.
        unsafe {
            match self.panels.format {
                Format::Blocks(format) if self.kind == Left::Rounded => {
                    let rows = (block.left, block.sources);
                    blocks::multiply_rounded(simd, (format, depth), rows, panels, sums);
                }
                Format::Blocks(format) => blocks::multiply_row(simd, format, row, panels, sums),
                Format::Halves(half) => lone_row::multiply(simd, Some(half), row, panels, sums),
                Format::Floats => lone_row::multiply(simd, None, row, panels, sums),
                Format::Bytes { .. } => unreachable!("bytes go through tiles"),
            }
        }
    }

    /// Does what [`multiply`](Self::multiply) does for some panels, through
    /// [`multiply_in_registers`](Self::multiply_in_registers). The block's origin is that of column 0.
    #[inline(always)]
    unsafe fn multiply_group<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        group: impl Iterator<Item = usize> + Clone,
        memory: &Memory,
    ) {
        let (mut weights, mut count) = ([block.packed; STREAMS], 0);
        for index in group.clone() {
            weights[count] = block.packed.wrapping_add(self.panels.get::<S>(index).offset);
            count += 1;
        }
        // SAFETY: the caller vouches for the block and the panels.
        unsafe {
            self.multiply_in_registers(simd, block, &weights[..count]);
            for (stream, index) in group.enumerate() {
                let (panel, values) = (
                    self.panels.get::<S>(index),
                    block.sums.add(stream * S::PANEL_VECTORS * S::LANES),
                );
                let block = block.at(panel);
                let sums = block.finished::<S>(panel, values, 0..block.sources.len(), None);
                self.epilogue.store(simd, &sums, memory);
            }
        }
    }

    /// The matrix, the rows and the panels of a task.
    fn part(&self, task: usize) -> (usize, Range<usize>, Range<usize>) {
        let parts = self.row_parts * self.panel_parts;
        let (matrix, part) = (task / parts, task % parts);
        let (rows, panels) = if self.rows_outermost {
            (part / self.panel_parts, part % self.panel_parts)
        } else {
            (part % self.row_parts, part / self.row_parts)
        };
        let rows = share(self.rows.len(), self.row_parts, rows);
        (matrix, rows, share(self.panels.count(), self.panel_parts, panels))
    }
}

/// Cuts the depth into spans that are contiguous in `left`, and groups those into passes.
fn passes(left: &Tensor, depth_axis: usize, depth: usize) -> Vec<Vec<Span>> {
    let size = left.dtype.size();
    let axes = Walk::new((depth_axis..left.rank()).map(|at| (left.shape[at], [left.strides[at]])));
    let limit = depth.div_ceil(depth.div_ceil(PASS_WORDS)).next_multiple_of(16);
    let runs: Vec<_> = match axes.innermost().strides {
        [1] => axes.runs(0..axes.len()).collect(),
        _ => (0..axes.len()).map(|point| (axes.at(point), 1)).collect(),
    };
    let (mut passes, mut room) = (Vec::<Vec<Span>>::new(), 0);
    for ([start], len) in runs {
        for words in pieces(0..len * size / 4, limit) {
            if words.len() > room {
                passes.push(Vec::new());
                room = limit;
            }
            room -= words.len();
            let offset = start * size as isize + 4 * words.start as isize;
            let last = passes.len() - 1;
            passes[last].push(Span { offset, words: words.len() });
        }
    }
    passes
}

impl Kernel for Product {
    fn name(&self) -> String {
        let rows = self.batch.len() * self.rows.len();
        let Panels { depth, columns, .. } = self.panels;
        match self.kind {
            Left::Floats => format!("product {rows}x{depth}x{columns}"),
            Left::Rounded => format!("int8 product {rows}x{depth}x{columns}"),
            _ => format!("int8 product {rows}x{}x{columns}", 4 * depth),
        }
    }

    fn tasks(&self) -> usize {
        self.batch.len() * self.row_parts * self.panel_parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        #[inline(always)]
        unsafe fn run<S: Simd>(
            product: &Product,
            simd: S,
            task: usize,
            memory: &Memory,
        ) -> Result<()> {
            let (matrix, rows, panels) = product.part(task);
            let [left, packed, origin, column] = product.batch.at(matrix);
            let (mut sources, mut targets) = ([0; BLOCK_ROWS], [0; BLOCK_ROWS]);
            let (sources, targets) = (&mut sources[..rows.len()], &mut targets[..rows.len()]);
            product.rows.tabulate(rows.start, [sources, targets]);
            let (left, width) =
                (memory.input::<u8>(0).wrapping_offset(left), S::PANEL_VECTORS * S::LANES);
            let pass = if product.panels.is_narrow() { PASS_WORDS + 2 * GRAIN } else { 0 };
            let (_workspace, [sums, widened]) = Workspace::take([
                rows.len().next_multiple_of(TILE_ROWS).max(STREAMS) * width,
                pass * width,
            ])?;
            let row_sums = match product.panels.format {
                // SAFETY: the rows and their spans are the product's own.
                Format::Bytes { has_zero_points: true } => unsafe {
                    offsets::sum_rows(simd, left, sources, &product.passes)
                },
                _ => Vec::new(),
            };
            let block = Block {
                left,
                sources,
                packed: memory.input::<f32>(1).wrapping_offset(packed),
                sums,
                column: column as usize,
                output: memory.output(0),
                origin,
                targets,
                widened,
                row_sums: &row_sums,
            };
            let streamed = product.streamed_panels::<S>().clamp(panels.start, panels.end);
            // SAFETY: the block comes from the product's own geometry.
            unsafe {
                for group in lone_row::groups(panels.start..streamed) {
                    product.multiply_group(simd, &block, group, memory);
                }
                for index in streamed..panels.end {
                    let panel = product.panels.get::<S>(index);
                    match product.kind {
                        Left::Rounded => {
                            product.multiply_group(simd, &block, index..index + 1, memory)
                        }
                        _ => product.multiply(simd, &block.at(panel), panel, memory),
                    }
                }
            }
            Ok(())
        }
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { run(self, simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.epilogue)
    }
}
