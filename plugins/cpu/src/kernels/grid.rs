//! Cuts a batch of matrices into tasks, along their rows and their panels.
//!
//! Each thread gets whole *cells*, whose shape makes the busiest thread's work least. A cell is then
//! cut into a few *pieces*, which are the tasks, so that a fast thread can relieve a slow one.

use std::ops::Range;

use super::Machine;
use super::machine::MULTIPLY_ADDS;
use crate::walk::share;

/// How many pieces a thread should have.
const PIECES: usize = 4;
/// A piece has at least this many rows, unless its cell has fewer.
const PIECE_ROWS: usize = 48;

/// The size of the work.
#[derive(Clone, Copy)]
pub struct Job {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    /// The multiply-adds of one row and one column.
    pub depth: usize,
    /// Fetching and preparing a cell's weights costs as much as this many more rows, and its rows as
    /// much as this many more columns.
    pub overheads: [usize; 2],
    /// The most rows that a task may have.
    pub block: usize,
    /// A piece has at least this many panels, unless its cell has fewer.
    pub piece_panels: usize,
}

/// Each pair is for the rows and the panels.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    batch: usize,
    sizes: [usize; 2],
    cells: [usize; 2],
    pieces: [usize; 2],
}

/// What one task does.
pub struct Piece {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub panels: Range<usize>,
}

impl Grid {
    pub fn new(machine: &Machine, job: Job) -> Self {
        let Job { batch, rows, columns, depth, overheads, block, piece_panels } = job;
        let (width, panels) = (machine.isa.panel(), columns.div_ceil(machine.isa.panel()));
        let work = batch * (rows + overheads[0]) * (columns + overheads[1]) * (depth + 8);
        let wanted = machine.tasks(work / MULTIPLY_ADDS);
        let threads = wanted.min(machine.host.threads());
        let cell = |[down, across]: [usize; 2]| {
            [rows.div_ceil(down), (panels.div_ceil(across) * width).min(columns)]
        };
        let turns = |[down, across]: [usize; 2]| (batch * down * across).div_ceil(threads);
        let time = |&cells: &[usize; 2]| {
            turns(cells) * (cell(cells)[0] + overheads[0]) * (cell(cells)[1] + overheads[1])
        };
        let candidates = (1..=panels.min(threads)).flat_map(|across| {
            let least = (batch * across).div_ceil(threads);
            let down = move |turns: usize| (turns * threads / (batch * across)).min(rows);
            (least..least + 3).map(move |turns| [down(turns), across])
        });
        let cells = candidates.min_by_key(time).unwrap_or([1, 1]);

        // Cutting the longer side makes the pieces read the least again.
        let ([height, breadth], more) = (cell(cells), wanted.div_ceil(threads * turns(cells)));
        let (more, blocks) = (more.min(PIECES), height.div_ceil(block));
        let pieces = if height > breadth {
            [blocks.max(more.min(height / PIECE_ROWS)), 1]
        } else {
            [blocks, more.div_ceil(blocks).min(panels / cells[1] / piece_panels).max(1)]
        };
        Self { batch, sizes: [rows, panels], cells, pieces }
    }

    /// The grid that gives each task some panels of matrices with one row.
    pub fn of_lone_rows(batch: usize, panels: usize, parts: usize) -> Self {
        Self { batch, sizes: [1, panels], cells: [1, parts], pieces: [1, 1] }
    }

    /// This grid with all panels in each task, if its cells have them all.
    pub fn by_rows_alone(self) -> Option<Self> {
        (self.cells[1] == 1).then_some(Self { pieces: [self.pieces[0], 1], ..self })
    }

    pub fn tasks(&self) -> usize {
        self.batch * self.cells[0] * self.cells[1] * self.pieces[0] * self.pieces[1]
    }

    pub fn piece(&self, mut task: usize) -> Piece {
        let mut next = |count: usize| {
            let index = task % count;
            task /= count;
            index
        };
        let [piece_across, piece_down, across, down] =
            [self.pieces[1], self.pieces[0], self.cells[1], self.cells[0]].map(&mut next);
        let range = |axis: usize, cell: usize, piece: usize| {
            let pieces = self.pieces[axis];
            share(self.sizes[axis], self.cells[axis] * pieces, cell * pieces + piece)
        };
        let (rows, panels) = (range(0, down, piece_down), range(1, across, piece_across));
        Piece { matrix: task, rows, panels }
    }
}
