//! Lays the right operand of a product out in panels, in the order that tiles read it.
//!
//! A panel holds [`Isa::panel`] columns, one row after another. The last panel of a matrix is only
//! as many vectors wide as it needs, and is padded with zeros.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::blocks::{self, Blocks};
use super::{Kernel, Machine, Memory, halves};
use crate::simd::{Half, Isa, MAX_LANES, Simd, Vector, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{Walk, pieces, share};

/// What the rows of a panel hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Floats,
    /// See [`pack_bytes`](super::pack_bytes). The depth counts words.
    Bytes {
        has_zero_points: bool,
    },
    Halves(Half),
    Blocks(Blocks),
}

/// The size and the format of a packed matrix.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    pub depth: usize,
    pub columns: usize,
    pub format: Format,
    /// How many words each column takes.
    pub rows: usize,
    /// A panel's width is a multiple of this.
    lanes: usize,
    full_width: usize,
}

/// One panel of a packed matrix.
#[derive(Clone, Copy)]
pub struct Panel {
    /// The first column, and how many there are.
    pub column: usize,
    pub width: usize,
    pub vectors: usize,
    /// Where it starts, in words.
    pub offset: usize,
}

impl Panels {
    /// All that tells one packed format from another.
    pub fn fingerprint(self) -> Vec<usize> {
        let sizes = [self.depth, self.columns, self.rows, self.lanes, self.full_width];
        match self.format {
            Format::Floats | Format::Bytes { .. } => sizes.into(),
            Format::Halves(half) => [&sizes[..], &[half as usize]].concat(),
            Format::Blocks(blocks) => [&sizes[..], &[blocks.bits, blocks.size]].concat(),
        }
    }

    /// Of f32.
    pub fn new(isa: Isa, depth: usize, columns: usize) -> Self {
        let (format, lanes, full_width) = (Format::Floats, isa.lanes(), isa.panel());
        Self { depth, columns, format, rows: depth, lanes, full_width }
    }

    pub fn in_format(self, format: Format) -> Self {
        let (rows, lanes) = match format {
            Format::Floats => (self.depth, self.lanes),
            Format::Bytes { has_zero_points } => {
                (self.depth + 2 + usize::from(has_zero_points), self.lanes)
            }
            Format::Halves(_) => (self.depth.div_ceil(2), self.lanes),
            Format::Blocks(blocks) => {
                (self.depth.div_ceil(blocks.size) * blocks.rows(), self.full_width)
            }
        };
        Self { format, rows, lanes, ..self }
    }

    /// Whether tiles cannot read the weights as they are.
    pub fn is_narrow(self) -> bool {
        matches!(self.format, Format::Halves(_) | Format::Blocks(_))
    }

    /// Writes some rows of a [narrow](Self::is_narrow) panel as f32, and perhaps [`blocks::GRAIN`] more. They
    /// start at a multiple of that.
    ///
    /// # Safety
    /// `from` must be the panel's start, and `to` must have room.
    #[inline(always)]
    pub unsafe fn widen<S: Simd>(
        self,
        simd: S,
        panel: Panel,
        from: *const f32,
        rows: Range<usize>,
        to: *mut f32,
    ) {
        let width = panel.vectors * S::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            match self.format {
                Format::Halves(half) => {
                    halves::widen(
                        simd,
                        half,
                        from.cast::<u16>().add(rows.start * width),
                        to,
                        rows.len() * width,
                    );
                }
                Format::Blocks(format) => blocks::widen(simd, format, from, rows, to),
                _ => unreachable!("{self:?} is not narrow"),
            }
        }
    }

    /// How many weights along the depth a panel stores together, and in how many of its rows.
    pub fn grain(self) -> [usize; 2] {
        match self.format {
            Format::Floats | Format::Bytes { .. } => [blocks::GRAIN; 2],
            Format::Halves(_) => [blocks::GRAIN, blocks::GRAIN / 2],
            Format::Blocks(blocks) => [blocks.size, blocks.rows()],
        }
    }

    pub fn count(self) -> usize {
        self.columns.div_ceil(self.full_width)
    }

    pub fn words(self) -> usize {
        self.rows * self.padded_columns()
    }

    pub fn padded_columns(self) -> usize {
        self.columns.next_multiple_of(self.lanes)
    }

    /// How many columns some panels have.
    pub fn columns_in(self, panels: Range<usize>) -> usize {
        (panels.end * self.full_width)
            .min(self.columns)
            .saturating_sub(panels.start * self.full_width)
    }

    /// How many of the first panels have all their vectors.
    pub fn full_count(self) -> usize {
        self.padded_columns() / self.full_width
    }

    #[inline(always)]
    pub fn get<S: Simd>(self, index: usize) -> Panel {
        self.at(index, S::LANES)
    }

    /// One panel, for vectors of so many lanes.
    #[inline(always)]
    pub fn at(self, index: usize, lanes: usize) -> Panel {
        let column = index * self.full_width;
        let width = self.full_width.min(self.columns - column);
        Panel {
            column,
            width,
            vectors: width.max(self.lanes).div_ceil(lanes),
            offset: column * self.rows,
        }
    }
}

/// Packs a batch of matrices, one after another.
#[derive(Clone, Debug)]
pub struct Pack {
    pub panels: Panels,
    pub batch: Walk<1>,
    /// Each row's place in the source and its number, in the order of the source.
    pub rows: Walk<2>,
    pub column_stride: isize,
    tasks: usize,
}

impl Pack {
    /// The axes of `source` are `batch_rank` for the batch, some for the rows, and the columns.
    pub fn new(machine: &Machine, source: &Tensor, batch_rank: usize) -> Self {
        let last = source.rank() - 1;
        let (mut rows, mut depth) = (Vec::new(), 1);
        for axis in (batch_rank..last).rev() {
            rows.push((source.shape[axis], [source.strides[axis], depth as isize]));
            depth *= source.shape[axis];
        }
        rows.sort_by_key(|&(_, [stride, _])| -stride);
        let batch = Walk::new((0..batch_rank).map(|at| (source.shape[at], [source.strides[at]])));
        let panels = Panels::new(machine.isa, depth, source.shape[last]);
        let tasks = machine.tasks(source.elements()).min(batch.len() * panels.count());
        Self { panels, batch, rows: Walk::new(rows), column_stride: source.strides[last], tasks }
    }

    /// The size of the result.
    pub fn words(&self) -> usize {
        self.batch.len() * self.panels.words()
    }

    /// What packs a part of a matrix whose rows lie along one axis, and where that starts in the source.
    pub fn part(&self, rows: Range<usize>, columns: Range<usize>) -> (Self, isize) {
        let start = rows.start as isize * self.rows.innermost().strides[0];
        let panels =
            Panels { depth: rows.len(), rows: rows.len(), columns: columns.len(), ..self.panels };
        (Self { panels, ..self.clone() }, start + columns.start as isize * self.column_stride)
    }

    /// Packs one panel of the matrix at `from` into the packed matrix at `to`.
    ///
    /// # Safety
    /// Both must have the geometry that this was made for.
    #[inline(never)]
    pub unsafe fn panel<S: Simd>(&self, simd: S, index: usize, from: *const f32, to: *mut f32) {
        let panel = self.panels.get::<S>(index);
        let from = from.wrapping_offset(panel.column as isize * self.column_stride);
        let to = to.wrapping_add(panel.offset);
        let (mut sources, mut targets) = ([0; 16 * MAX_LANES], [0; 16 * MAX_LANES]);
        for rows in pieces(0..self.panels.depth, sources.len()) {
            let (sources, targets) = (&mut sources[..rows.len()], &mut targets[..rows.len()]);
            self.rows.tabulate(rows.start, [sources, targets]);
            enter!(simd, {
                for (sources, targets) in sources.chunks(S::LANES).zip(targets.chunks(S::LANES)) {
                    // SAFETY: the rows and the panel are inside the caller's matrices.
                    unsafe { self.strip(simd, panel, (from, sources), (to, targets)) };
                }
            });
        }
    }

    /// Packs as many rows of a panel as a vector has lanes, or fewer.
    #[inline(always)]
    unsafe fn strip<S: Simd>(
        &self,
        simd: S,
        panel: Panel,
        (from, sources): (*const f32, &[isize]),
        (to, targets): (*mut f32, &[isize]),
    ) {
        let (stride, pitch) = (self.column_stride, (panel.vectors * S::LANES) as isize);
        let rows_are_neighbours = stride != 1 && sources.is_sorted_by(|a, b| a + 1 == *b);
        for first in (0..panel.width).step_by(S::LANES) {
            let count = S::LANES.min(panel.width - first);
            let (from, to) =
                (from.wrapping_offset(first as isize * stride), to.wrapping_add(first));
            // SAFETY: only `count` columns of the given rows are read, and the panel is padded.
            unsafe {
                if rows_are_neighbours {
                    let mut square = [simd.splat(0.0); MAX_LANES];
                    for (column, vector) in square[..count].iter_mut().enumerate() {
                        let start = from.offset(sources[0] + column as isize * stride);
                        *vector = simd.load_some(start, sources.len());
                    }
                    simd.transpose(&mut square);
                    for (vector, target) in square.iter().zip(targets) {
                        vector.store(to.offset(target * pitch));
                    }
                    continue;
                }
                for (&source, target) in sources.iter().zip(targets) {
                    let (from, to) = (from.offset(source), to.offset(target * pitch));
                    if stride == 1 {
                        simd.load_some(from, count).store(to);
                    } else {
                        simd.splat(0.0).store(to);
                        for column in 0..count as isize {
                            *to.offset(column) = from.offset(column * stride).read_unaligned();
                        }
                    }
                }
            }
        }
    }
}

impl Kernel for Pack {
    fn name(&self) -> String {
        format!("pack {}x{}", self.panels.depth, self.panels.columns)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let count = self.panels.count();
        for index in share(self.batch.len() * count, self.tasks, task) {
            let from = memory.input::<f32>(0).wrapping_offset(self.batch.at(index / count)[0]);
            let to = memory.output::<f32>(0).wrapping_add(index / count * self.panels.words());
            // SAFETY: these are one matrix of the batch and its place in the result.
            dispatch!(isa, simd => unsafe { self.panel(simd, index % count, from, to) });
        }
        Ok(())
    }
}
