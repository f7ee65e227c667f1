//! Divides a batch into blocks of rows, and those among the host's threads.
//!
//! One thread computes the whole of a row, so results do not depend on how many there are.

use std::ops::Range;

use tenon_plugin_api::kernel::{Output, Threads};
use tenon_plugin_api::{Element, Result, bail};

/// The rows that are computed in step. Every block but the last has a multiple of this many.
pub const LANES: usize = 8;

/// The most rows in a block.
pub const BLOCK_ROWS: usize = 256;

/// Less work than this, in steps of about a nanosecond, does not repay waking another thread.
const PARALLEL_WORK: usize = 20_000;

/// The division of a batch that has at least one row.
pub struct Blocks<'a> {
    threads: Threads<'a>,
    rows: usize,
    block_rows: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(threads: Threads<'a>, rows: usize, work_per_row: usize) -> Self {
        let is_parallel = rows > LANES && rows.saturating_mul(work_per_row) >= PARALLEL_WORK;
        let threads = if is_parallel { threads } else { Threads::default() };
        let count = rows.div_ceil(BLOCK_ROWS).next_multiple_of(threads.count().max(1));
        Self { threads, rows, block_rows: rows.div_ceil(count).next_multiple_of(LANES) }
    }

    /// Makes the blocks no larger than about `rows`.
    pub fn at_most(self, rows: usize) -> Self {
        Self { block_rows: self.block_rows.min(rows.max(1).next_multiple_of(LANES)), ..self }
    }

    /// Calls `body` with the rows of each block, and their scores.
    pub fn regress<T: Element>(
        self,
        scores: &mut Output,
        body: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) -> Result<()> {
        let block_size = self.block_rows * scores.shape[1];
        let blocks = self.ranges().zip(scores.as_mut_slice()?.chunks_mut(block_size));
        self.threads.for_each(blocks, |_, (rows, scores)| body(rows, scores))
    }

    /// Calls `body` with the rows of each block, their labels and their scores.
    pub fn classify(
        self,
        outputs: &mut [Output],
        body: impl Fn(Range<usize>, &mut [i64], &mut [f32]) + Sync,
    ) -> Result<()> {
        let [labels, scores] = outputs else { bail!("a classifier has two outputs") };
        let block_size = self.block_rows * scores.shape[1];
        let labels = labels.as_mut_slice()?.chunks_mut(self.block_rows);
        let blocks = self.ranges().zip(labels.zip(scores.as_mut_slice()?.chunks_mut(block_size)));
        self.threads.for_each(blocks, |_, (rows, (labels, scores))| body(rows, labels, scores))
    }

    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.rows).step_by(self.block_rows);
        starts.map(|start| start..self.rows.min(start + self.block_rows))
    }
}
