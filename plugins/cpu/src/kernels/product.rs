//! Matrix products over packed panels. A convolution is one whose rows are windows of an image.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::epilogue::{Epilogue, Integers, Sums};
use super::pack::{Panel, Panels};
use super::tile::{self, Span, Tile};
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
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

/// What the left operand holds. Bytes are u8, and meet [packed i8](super::pack_bytes).
#[derive(Clone, Copy, PartialEq)]
pub enum Left {
    Floats,
    Bytes {
        zero_point: u8,
    },
    /// Bytes whose scale and zero point are the third and the fourth input.
    DynamicBytes,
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
            passes: passes(left, depth_axis, panels.depth),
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
        if self.rows_outermost {
            let parts = wanted.min(rows.div_ceil(48).next_multiple_of(threads));
            self.row_parts = parts.max(rows.div_ceil(block));
        } else {
            self.panel_parts = if wanted > 1 { panels } else { 1 };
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

    /// Whether this is one matrix product, and not a batch.
    pub fn is_single(&self) -> bool {
        self.batch.len() == 1
    }

    /// Multiplies some rows by one panel, and prefetches the weights that follow.
    ///
    /// # Safety
    /// The block must be inside the tensors that the product was made for.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd>(&self, simd: S, block: &Block, panel: Panel, memory: &Memory) {
        let (vectors, stride) = (panel.vectors, panel.vectors * S::LANES);
        let mut weights = block.packed.wrapping_add(panel.offset);
        let totals = weights.wrapping_add(self.panels.depth * stride);
        let integers = match self.kind {
            Left::Floats => None,
            Left::Bytes { zero_point } => Some(Integers { totals, zero_point, scale: 1.0 }),
            // SAFETY: those inputs are scalars of these types.
            Left::DynamicBytes => Some(unsafe {
                let (scale, zero_point) = (memory.input::<f32>(2), memory.input::<u8>(3));
                Integers { totals, zero_point: zero_point.read(), scale: scale.read_unaligned() }
            }),
        };
        for (pass, spans) in self.passes.iter().enumerate() {
            let words: usize = spans.iter().map(|span| span.words).sum();
            let next = weights.wrapping_add(words * stride);
            let heights = tile::heights::<S>(block.sources.len(), vectors);
            let pace = (4 * stride).div_ceil(heights.len()).min(64);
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
                    let sums = Sums {
                        values: sums,
                        stride,
                        column: block.column + panel.column,
                        width: panel.width,
                        output: block.output,
                        origin: block.origin,
                        rows: &block.targets[rows],
                        integers,
                    };
                    // SAFETY: the tile has just written these sums.
                    unsafe { self.epilogue.store(simd, &sums, memory) };
                }
                first += height;
            }
            weights = next;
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
            let (_workspace, [sums]) = Workspace::take([rows.len() * S::PANEL_VECTORS * S::LANES])?;
            for index in panels {
                let panel = product.panels.get::<S>(index);
                let block = Block {
                    left: memory.input::<u8>(0).wrapping_offset(left),
                    sources,
                    packed: memory.input::<f32>(1).wrapping_offset(packed),
                    sums,
                    column: column as usize,
                    output: memory.output(0),
                    origin: origin + panel.column as isize,
                    targets,
                };
                // SAFETY: the block comes from the product's own geometry.
                unsafe { product.multiply(simd, &block, panel, memory) };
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
