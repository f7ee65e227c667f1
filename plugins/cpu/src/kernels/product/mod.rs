//! Matrix products over packed panels. A convolution is one whose rows are windows of an image.

mod block;
mod bytes;
mod offsets;
mod seven_bits;
mod shorts;
mod streams;

use std::ops::Range;

use tenon_plugin_api::Result;

pub use self::block::Block;
use super::epilogue::Epilogue;
use super::grid::{Grid, Job, Piece};
use super::machine::MULTIPLY_ADDS;
use super::pack::{Format, Panels};
use super::pointwise::Pointwise;
use super::tile::Span;
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, pieces};

/// The most rows that are multiplied by one panel before the next.
const BLOCK_ROWS: usize = 288;
/// Fetching a weight takes as long as multiplying it by this many rows, and likewise for a row.
const FETCHING: usize = 10;

/// What the left operand holds. Bytes are u8, and meet [packed i8](super::pack_bytes).
#[derive(Clone, Copy, PartialEq)]
pub enum Left {
    Floats,
    Bytes {
        zero_point: u8,
    },
    /// Bytes whose scale and zero point are the third and the fourth input.
    DynamicBytes,
    /// Rows that are [rounded in blocks](super::blocks::RoundRows).
    Rounded,
}

impl Left {
    /// The zero point and the scale of bytes, as far as the epilogue does not hold that.
    ///
    /// # Safety
    /// `memory` must have the inputs that the kind asks for.
    pub unsafe fn scaling(self, memory: &Memory) -> Option<(i32, f32)> {
        match self {
            Self::Floats | Self::Rounded => None,
            Self::Bytes { zero_point } => Some((zero_point.into(), 1.0)),
            // SAFETY: those inputs are scalars of these types.
            Self::DynamicBytes => Some(unsafe {
                (memory.input::<u8>(3).read().into(), memory.input::<f32>(2).read_unaligned())
            }),
        }
    }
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
    /// Where the rows start: in the left operand in bytes, and in the output.
    pub sources: Walk<1>,
    targets: Walk<1>,
    /// The parts of the depth that all the rows of a block go through before the next.
    passes: Vec<Vec<Span>>,
    /// Whether each row of the left operand is one span.
    is_contiguous: bool,
    pub panels: Panels,
    pub epilogue: Epilogue,
    grid: Grid,
    /// Whether the grid's panels stand for the groups of a convolution. A task then has all that it
    /// reads and writes of a pixel together.
    has_narrow_groups: bool,
    /// How many tasks share the depth of each piece. Only a lone row has several.
    depth_parts: usize,
    /// Several rounded rows add up the same parts in one task, so that each gets the very sums that
    /// it would alone. The next layer's rounding would turn a last digit into another token.
    summed_parts: usize,
    /// The loop that computes each task's rows of the left operand, and its first input.
    prologue: Option<(Pointwise, usize)>,
}

impl Product {
    pub fn new(machine: &Machine, kind: Left, geometry: Geometry, epilogue: Epilogue) -> Self {
        let Geometry { left, output, batch, panels } = geometry;
        let bytes = |axis: usize| left.strides[axis] * left.dtype.size() as isize;
        let (depth_axis, rows) = (output.rank() - 1, batch.len()..output.rank() - 1);
        let batch = batch.iter().enumerate().map(|(axis, &[matrices, columns])| {
            let packed = (matrices * panels.words()) as isize;
            (output.shape[axis], [bytes(axis), packed, output.strides[axis], columns as isize])
        });
        let batch = Walk::new(batch);
        let sources = Walk::new(rows.clone().map(|at| (left.shape[at], [bytes(at)])));
        let is_widened = matches!(panels.format, Format::Bytes { .. }) && !machine.has_vnni;
        let word = if is_widened { 8 } else { 4 };
        // A pass of a panel and the next one stay in the second-level cache, beside a block of rows.
        let pass = (machine.cache / 8 / (word * machine.isa.panel())).max(128);
        let block = machine.cache / 2 / (word * panels.depth.min(2 * pass));
        let job = Job {
            batch: batch.len(),
            rows: sources.len(),
            columns: panels.columns,
            depth: panels.depth * word / 4,
            overheads: [FETCHING; 2],
            block: block.clamp(48, BLOCK_ROWS),
            piece_panels: if is_widened { 4 } else { 1 },
        };
        let mut product = Self {
            kind,
            batch,
            sources,
            targets: Walk::new(rows.map(|at| (output.shape[at], [output.strides[at]]))),
            passes: match kind {
                Left::Rounded => Vec::new(),
                _ => passes(left, depth_axis, panels.depth, pass),
            },
            is_contiguous: left.shape[depth_axis..left.rank() - 1].iter().all(|&taps| taps == 1),
            panels,
            epilogue,
            grid: Grid::of_lone_rows(job.batch, panels.count(), 1),
            has_narrow_groups: false,
            depth_parts: 1,
            summed_parts: 1,
            prologue: None,
        };
        match job.rows {
            1 => (product.grid, product.depth_parts) = product.divide_lone_row(machine),
            _ if job.batch > 1 && product.has_groups() && panels.count() <= 2 => {
                let (columns, block) = (job.batch * machine.isa.panel(), 72);
                let job =
                    Job { batch: 1, columns, depth: job.depth * panels.count(), block, ..job };
                (product.grid, product.has_narrow_groups) = (Grid::new(machine, job), true);
            }
            _ => product.grid = Grid::new(machine, job),
        }
        if kind == Left::Rounded && job.rows > 1 {
            product.summed_parts = product.divide_lone_row(machine).1;
        }
        product
    }

    /// Whether the results of the batch lie side by side in each row.
    fn has_groups(&self) -> bool {
        let columns = self.panels.columns as isize;
        self.batch.len() == 1 || matches!(self.batch.loops(), [only] if only.strides[2] == columns)
    }

    /// The matrices, the rows and the panels of a task.
    fn piece(&self, task: usize) -> [Range<usize>; 3] {
        let Piece { matrix, rows, panels } = self.grid.piece(task / self.depth_parts);
        match self.has_narrow_groups {
            true => [panels, rows, 0..self.panels.count()],
            false => [matrix..matrix + 1, rows, panels],
        }
    }

    /// Whether this is one matrix product that needs nothing but its rows and its weights.
    pub fn is_plain(&self) -> bool {
        self.batch.len() == 1
            && matches!(self.kind, Left::Floats | Left::Bytes { .. })
            && self.prologue.is_none()
    }

    /// Whether a [prologue](Self::start_with) would compute each row once. The left operand must be a
    /// dense matrix.
    pub fn can_start_with_loop(&self) -> bool {
        let has_rows = self.batch.len() == 1 && self.sources.len() > 1;
        has_rows && self.kind != Left::Rounded && self.grid.by_rows_alone().is_some()
    }

    /// Takes over the loop that writes the left operand, whose inputs follow from `first_input` on.
    pub fn start_with(&mut self, prologue: Pointwise, first_input: usize) {
        self.grid = self.grid.by_rows_alone().unwrap_or(self.grid);
        self.prologue = Some((prologue, first_input));
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let [matrices, rows, panels] = self.piece(task);
        let [left, packed, origin, column] = self.batch.at(matrices.start);
        let (mut sources, mut targets) = ([0; BLOCK_ROWS], [0; BLOCK_ROWS]);
        let (sources, targets) = (&mut sources[..rows.len()], &mut targets[..rows.len()]);
        self.sources.tabulate(rows.start, [sources]);
        self.targets.tabulate(rows.start, [targets]);
        let mut block = Block {
            left: memory.input::<u8>(0).wrapping_offset(left),
            sources,
            packed: memory.input::<f32>(1).wrapping_offset(packed),
            column: column as usize,
            output: memory.output(0),
            origin,
            targets,
            groups: matrices.len(),
            has_whole_vectors: false,
        };
        // SAFETY: the block comes from the product's own geometry, and a prologue's has its rows.
        unsafe {
            let _rows = match &self.prologue {
                Some((prologue, first_input)) => {
                    let (workspace, [to]) = Workspace::take([rows.len() * self.panels.depth])?;
                    let len = prologue.elements() / self.sources.len();
                    let elements = rows.start * len..rows.end * len;
                    prologue.evaluate(simd, elements, (memory, *first_input), to.cast())?;
                    block.left = to.cast::<u8>().wrapping_offset(-block.sources[0]);
                    Some(workspace)
                }
                None => None,
            };
            let streamed = self.streamed_panels().clamp(panels.start, panels.end);
            if streamed > panels.start {
                self.stream(simd, &block, panels.start..streamed, task, memory)?;
            }
            if streamed < panels.end {
                self.multiply(simd, &block, streamed..panels.end, memory)?;
            }
        }
        Ok(())
    }
}

/// Cuts the depth into spans that are contiguous in `left`, and groups those into passes of
/// about `most` words.
fn passes(left: &Tensor, depth_axis: usize, depth: usize, most: usize) -> Vec<Vec<Span>> {
    let size = left.dtype.size();
    let axes = Walk::new((depth_axis..left.rank()).map(|at| (left.shape[at], [left.strides[at]])));
    let limit = depth.div_ceil(depth.div_ceil(most)).next_multiple_of(16);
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
        let rows = self.batch.len() * self.sources.len();
        let Panels { depth, columns, .. } = self.panels;
        let own = match self.kind {
            Left::Floats => format!("product {rows}x{depth}x{columns}"),
            Left::Rounded => format!("int8 product {rows}x{depth}x{columns}"),
            _ => format!("int8 product {rows}x{}x{columns}", 4 * depth),
        };
        match &self.prologue {
            Some((prologue, _)) => format!("{} + {own}", prologue.name()),
            None => own,
        }
    }

    fn tasks(&self) -> usize {
        self.grid.tasks() * self.depth_parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.epilogue)
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        let (groups, columns) = (self.batch.len(), self.panels.columns);
        let is_in_order =
            matches!(self.targets.loops(), [only] if only.strides == [width as isize]);
        let fits = self.has_groups() && is_in_order && groups * columns == width;
        let possible = fits && !self.epilogue.has_residual();
        if possible {
            self.targets = rows.clone();
        }
        possible
    }

    fn partials(&self) -> [usize; 2] {
        match self.depth_parts {
            1 => [0, 0],
            parts => [parts * self.batch.len() * self.panels.padded_columns(), self.grid.tasks()],
        }
    }

    fn work(&self, task: usize) -> Option<usize> {
        let [matrices, rows, panels] = self.piece(task);
        // A few rows take as long as the fetching of their weights.
        let rows = if self.sources.len() < FETCHING { FETCHING } else { rows.len() };
        let weights = self.panels.columns_in(panels) * self.depth_part(task).len();
        Some(matrices.len() * rows * weights / MULTIPLY_ADDS)
    }
}
