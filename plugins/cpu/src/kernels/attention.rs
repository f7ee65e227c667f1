//! Attention for one head at a time, with scores that never leave the cache.

use tenon_plugin_api::{Result, ops};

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

/// Reads queries, keys, values and perhaps a mask.
pub struct Attention {
    op: ops::Attention,
    /// Each head's place in the queries, keys, values, mask and output.
    heads: Walk<5>,
    queries: usize,
    /// The distance between rows in the queries, the mask and the output.
    strides: [isize; 3],
    masked: bool,
    keys: Pack,
    values: Pack,
    /// How many tasks share the queries of a head.
    parts: usize,
}

impl Attention {
    /// All tensors have rank 4. The last axis of the queries, mask and output is contiguous.
    pub fn new(machine: &Machine, op: &ops::Attention, inputs: &[Tensor], output: &Tensor) -> Self {
        let [q, k, v] = [0, 1, 2].map(|index| &inputs[index]);
        let mask = inputs.get(3).unwrap_or(q);
        let strides = |axis: usize| [q, k, v, mask, output].map(|tensor| tensor.strides[axis]);
        let heads = Walk::new([0, 1].map(|axis| (output.shape[axis], strides(axis))));
        let (queries, threads) = (q.shape[2], machine.host.threads());
        let uneven = heads.len() < 4 * threads && !heads.len().is_multiple_of(threads);
        Self {
            op: op.clone(),
            parts: if uneven { threads.min(queries.div_ceil(QUERIES)) } else { 1 },
            heads,
            queries,
            strides: [q, mask, output].map(|tensor| tensor.strides[2]),
            masked: inputs.len() > 3,
            keys: Pack::new(machine, &k.permuted(&[3, 2]), 0),
            values: Pack::new(machine, &v.permuted(&[2, 3]), 0),
        }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let [q, k, v, mask, output] = self.heads.at(task / self.parts);
        let (keys, size) = (self.keys.panels.columns, self.values.panels.columns);
        let pitches = [keys, size].map(|len| len.next_multiple_of(S::LANES));
        let (_workspace, [packed_keys, packed_values, scores, sums]) = Workspace::take([
            self.keys.words(),
            self.values.words(),
            QUERIES * pitches[0],
            QUERIES * pitches[1],
        ])?;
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
                let q = memory.input::<f32>(0).offset(q + first * self.strides[0]);
                let (left, right) =
                    ((q, self.strides[0]), (packed_keys.cast_const(), self.keys.panels));
                multiply_rows(simd, rows, left, right, (scores, pitches[0]));
                let mut largest = [0.0; QUERIES];
                for (row, largest) in largest[..rows].iter_mut().enumerate() {
                    let at = mask + (first + row as isize) * self.strides[1];
                    let mask = self.masked.then(|| memory.input::<f32>(3).offset(at));
                    *largest = self.adjust(simd, scores.add(row * pitches[0]), mask);
                }
                let mut totals = [0.0; QUERIES];
                for (row, total) in totals[..rows].iter_mut().enumerate() {
                    let scores = scores.add(row * pitches[0]);
                    *total = exponentiate(simd, scores, scores, keys, largest[row]);
                    if total.is_nan() && self.op.nan_to_zero {
                        scores.write_bytes(0, keys);
                        *total = 1.0;
                    }
                }
                let left = (scores.cast_const(), pitches[0] as isize);
                multiply_rows(
                    simd,
                    rows,
                    left,
                    (packed_values, self.values.panels),
                    (sums, pitches[1]),
                );
                for (row, total) in totals[..rows].iter().enumerate() {
                    let at = output + (first + row as isize) * self.strides[2];
                    let (from, to) =
                        (sums.add(row * pitches[1]), memory.output::<f32>(0).offset(at));
                    for_vectors!(at, count in 0..size, {
                        let mean = simd.load(from.add(at)) * simd.splat(1.0 / total);
                        simd.store_some(to.add(at), count, mean);
                    });
                }
            }
        }
        Ok(())
    }

    /// Scales and masks a row of scores, and returns the largest.
    #[inline(always)]
    unsafe fn adjust<S: Simd>(&self, simd: S, scores: *mut f32, mask: Option<*const f32>) -> f32 {
        let (scale, mut largest) = (simd.splat(self.op.scale), simd.splat(f32::NEG_INFINITY));
        for_vectors!(at, count in 0..self.keys.panels.columns, {
            // SAFETY: the row is padded to whole vectors, and the mask has one float for each key.
            unsafe {
                let mut score = simd.load(scores.add(at)) * scale;
                if let Some(mask) = mask {
                    score = score + simd.load_some(mask.add(at), count);
                }
                score.store(scores.add(at));
                largest = largest.at_least(masked(simd, count, score, f32::NEG_INFINITY));
            }
        });
        largest.largest()
    }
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
