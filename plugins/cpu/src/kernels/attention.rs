//! Attention for one head at a time, with scores that never leave the cache.

use tenon_plugin_api::Result;
use tenon_plugin_api::ops::{MaskedAttention, ZeroRows};

use super::normalize::{exponentiate, for_vectors, masked};
use super::pack::{Pack, Panels};
use super::tile::{FEW_ROWS, multiply_rows};
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, share};

/// The most queries that are scored at once.
const QUERIES: usize = FEW_ROWS;

/// Reads queries, keys, values, perhaps a mask, and after that perhaps which scores to keep.
pub struct Attention {
    op: MaskedAttention,
    /// Each head's place in the queries, keys, values, mask, selection and output.
    heads: Walk<6>,
    queries: usize,
    /// The distance between rows in the queries, the mask, the selection and the output.
    strides: [isize; 4],
    masked: bool,
    selects: bool,
    keys: Pack,
    values: Pack,
    /// How many tasks share the queries of a head.
    parts: usize,
}

impl Attention {
    /// All tensors have rank 4. The last axis of the queries, masks and output is contiguous.
    pub fn new(
        machine: &Machine,
        op: &MaskedAttention,
        inputs: &[Tensor],
        output: &Tensor,
    ) -> Self {
        let [q, k, v] = [0, 1, 2].map(|index| &inputs[index]);
        let [mask, keep] = [3, 4].map(|index| inputs.get(index).unwrap_or(q));
        let strides =
            |axis: usize| [q, k, v, mask, keep, output].map(|tensor| tensor.strides[axis]);
        let heads = Walk::new([0, 1].map(|axis| (output.shape[axis], strides(axis))));
        let (queries, threads) = (q.shape[2], machine.host.threads());
        let uneven = heads.len() < 4 * threads && !heads.len().is_multiple_of(threads);
        Self {
            op: op.clone(),
            parts: if uneven { threads.min(queries.div_ceil(QUERIES)) } else { 1 },
            heads,
            queries,
            strides: [q, mask, keep, output].map(|tensor| tensor.strides[2]),
            masked: inputs.len() > 3,
            selects: inputs.len() > 4,
            keys: Pack::new(machine, &k.permuted(&[3, 2]), 0),
            values: Pack::new(machine, &v.permuted(&[2, 3]), 0),
        }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let [q, k, v, mask, keep, output] = self.heads.at(task / self.parts);
        let Panels { depth, columns: keys, .. } = self.keys.panels;
        let size = self.values.panels.columns;
        let pitches = [keys, size, depth].map(|len| len.next_multiple_of(S::LANES));
        let (_workspace, [packed_keys, packed_values, scores, sums, scaled]) = Workspace::take([
            self.keys.words(),
            self.values.words(),
            QUERIES * pitches[0],
            QUERIES * pitches[1],
            QUERIES * pitches[2],
        ])?;
        let (before, after) = self.op.scale_factors();
        let queries = share(self.queries, self.parts, task % self.parts);
        let blocks = queries.len().div_ceil(QUERIES);
        // SAFETY: all offsets come from the tensors' geometry, and the areas have the sizes above.
        unsafe {
            for panel in 0..self.keys.panels.count() {
                self.keys.panel(simd, panel, memory.input::<f32>(1).offset(k), packed_keys);
            }
            for panel in 0..self.values.panels.count() {
                self.values.panel(simd, panel, memory.input::<f32>(2).offset(v), packed_values);
            }
            for block in (0..blocks).map(|block| share(queries.len(), blocks, block)) {
                let (first, rows) = ((queries.start + block.start) as isize, block.len());
                // Where a row of the block starts in the operand with this index among `strides`.
                let start = |operand: usize, row: usize| {
                    [q, mask, keep, output][operand]
                        + (first + row as isize) * self.strides[operand]
                };
                for row in 0..rows {
                    let from = memory.input::<f32>(0).offset(start(0, row));
                    scale_row(simd, from, scaled.add(row * pitches[2]), depth, before);
                }
                let left = (scaled.cast_const(), pitches[2] as isize);
                let right = (packed_keys.cast_const(), self.keys.panels);
                multiply_rows(simd, rows, left, right, (scores, pitches[0]));
                let mask = |row| self.masked.then(|| memory.input::<f32>(3).offset(start(1, row)));
                let keep = |row| self.selects.then(|| memory.input::<f32>(4).offset(start(2, row)));
                let mut largest = [0.0; QUERIES];
                for (row, largest) in largest[..rows].iter_mut().enumerate() {
                    let scores = scores.add(row * pitches[0]);
                    *largest = self.adjust(simd, scores, after, mask(row), keep(row));
                }
                let mut totals = [0.0; QUERIES];
                for (row, total) in totals[..rows].iter_mut().enumerate() {
                    let scores = scores.add(row * pitches[0]);
                    *total = exponentiate(simd, scores, scores, keys, largest[row]);
                }
                // Dividing before the product keeps its sums within the range of the values.
                for (row, total) in totals[..rows].iter().enumerate() {
                    let scores = scores.add(row * pitches[0]);
                    if total.is_nan() && self.counts_as_zero(mask(row)) {
                        scores.write_bytes(0, keys);
                    } else {
                        scale_row(simd, scores, scores, keys, 1.0 / total);
                    }
                }
                let left = (scores.cast_const(), pitches[0] as isize);
                let right = (packed_values.cast_const(), self.values.panels);
                multiply_rows(simd, rows, left, right, (sums, pitches[1]));
                for row in 0..rows {
                    let (from, to) =
                        (sums.add(row * pitches[1]), memory.output::<f32>(0).offset(start(3, row)));
                    for_vectors!(at, count in 0..size, {
                        simd.store_some(to.add(at), count, simd.load(from.add(at)));
                    });
                }
            }
        }
        Ok(())
    }

    /// Scales, selects and masks a row of scores, and returns the largest.
    #[inline(always)]
    unsafe fn adjust<S: Simd>(
        &self,
        simd: S,
        scores: *mut f32,
        scale: f32,
        mask: Option<*const f32>,
        keep: Option<*const f32>,
    ) -> f32 {
        let (scale, zero) = (simd.splat(scale), simd.splat(0.0));
        let mut largest = simd.splat(f32::NEG_INFINITY);
        for_vectors!(at, count in 0..self.keys.panels.columns, {
            // SAFETY: the row is padded to whole vectors, and the masks have one float for each key.
            unsafe {
                let mut score = simd.load(scores.add(at)) * scale;
                if let Some(keep) = keep {
                    score = zero.if_less(simd.load_some(keep.add(at), count), score, zero);
                }
                if let Some(mask) = mask {
                    score = score + simd.load_some(mask.add(at), count);
                }
                score.store(scores.add(at));
                largest = largest.at_least(masked(simd, count, score, f32::NEG_INFINITY));
            }
        });
        largest.largest()
    }

    /// Whether probabilities that came out as NaN under this row of the mask count as zero.
    unsafe fn counts_as_zero(&self, mask: Option<*const f32>) -> bool {
        match self.op.zero_rows {
            ZeroRows::Never => false,
            ZeroRows::Nan => true,
            ZeroRows::Hidden => mask.is_some_and(|mask| {
                // SAFETY: the mask has one float for each key.
                let hides = |key| unsafe { mask.add(key).read_unaligned() } == f32::NEG_INFINITY;
                (0..self.keys.panels.columns).all(hides)
            }),
        }
    }
}

/// Multiplies `len` floats by a factor, perhaps in place.
#[inline(always)]
unsafe fn scale_row<S: Simd>(simd: S, from: *const f32, to: *mut f32, len: usize, factor: f32) {
    for_vectors!(at, count in 0..len, {
        // SAFETY: the caller vouches for `len` floats at `from`, and for whole vectors at `to`.
        unsafe { (simd.load_some(from.add(at), count) * simd.splat(factor)).store(to.add(at)) };
    });
}

impl Kernel for Attention {
    fn name(&self) -> String {
        let Panels { depth, columns, .. } = self.keys.panels;
        format!("attention {}x{}x{columns}x{depth}", self.heads.len(), self.queries)
    }

    fn tasks(&self) -> usize {
        self.heads.len() * self.parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }
}
