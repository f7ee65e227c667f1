//! Lays the right operand of a product out in panels, in the order that tiles read it.
//!
//! A panel holds [`Isa::panel`] columns, one row after another. The last panel of a matrix is only
//! as many vectors wide as it needs, and is padded with zeros.

use tenon_plugin_api::Result;

use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, MAX_LANES, Simd, Vector, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{Walk, pieces, share};

/// The size of a packed matrix.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    pub depth: usize,
    pub columns: usize,
    /// The depth, and one more if a row of totals follows.
    rows: usize,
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
    pub fn fingerprint(self) -> [usize; 5] {
        [self.depth, self.columns, self.rows, self.lanes, self.full_width]
    }

    pub fn new(isa: Isa, depth: usize, columns: usize) -> Self {
        Self { depth, columns, rows: depth, lanes: isa.lanes(), full_width: isa.panel() }
    }

    /// With a row after each panel for the sums of its columns.
    pub fn with_totals(self) -> Self {
        Self { rows: self.depth + 1, ..self }
    }

    pub fn count(self) -> usize {
        self.columns.div_ceil(self.full_width)
    }

    pub fn words(self) -> usize {
        self.rows * self.columns.next_multiple_of(self.lanes)
    }

    #[inline(always)]
    pub fn get<S: Simd>(self, index: usize) -> Panel {
        let column = index * self.full_width;
        let width = self.full_width.min(self.columns - column);
        Panel { column, width, vectors: width.div_ceil(S::LANES), offset: column * self.rows }
    }
}

/// Packs a batch of matrices, one after another.
#[derive(Clone, Debug)]
pub struct Pack {
    pub panels: Panels,
    batch: Walk<1>,
    /// Each row's place in the source and its number, in the order of the source.
    rows: Walk<2>,
    column_stride: isize,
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
