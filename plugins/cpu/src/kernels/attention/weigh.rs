//! Turns rows of scores into probabilities.

use tenon_plugin_api::ops::ZeroRows;

use super::ROWS;
use crate::kernels::normalize::{exponentiate, for_vectors, masked};
use crate::simd::{Simd, Vector, math};

/// What is done to every score.
pub struct Weighing {
    pub scale: f32,
    /// Zero means that there is no cap.
    pub softcap: f32,
    pub zero_rows: ZeroRows,
}

/// The scores of the keys that one query sees, with room for a vector more after them.
#[derive(Clone, Copy)]
pub struct Row {
    pub scores: *mut f32,
    pub len: usize,
    /// How many keys before and after those get a probability of zero.
    pub margins: [usize; 2],
    /// Each has one float for each score.
    pub mask: Option<*const f32>,
    pub keep: Option<*const f32>,
    pub sink: Option<f32>,
}

impl Weighing {
    /// Takes each step for all `count` rows before the next, so that they overlap in the processor.
    /// Gives each row's largest score, and the sum of its powers once that is taken away.
    ///
    /// # Safety
    /// The rows' pointers must be valid for what their fields describe.
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(
        &self,
        simd: S,
        count: usize,
        row: impl Fn(usize) -> Row,
    ) -> [[f32; ROWS]; 2] {
        let mut rows = [row(0); ROWS];
        (1..count).for_each(|index| rows[index] = row(index));
        let (rows, mut largest, mut totals) = (&rows[..count], [0.0; ROWS], [0.0; ROWS]);
        // SAFETY: the caller's promise.
        unsafe {
            for (row, largest) in rows.iter().zip(&mut largest) {
                *largest = self.adjust(simd, row).max(row.sink.unwrap_or(f32::NEG_INFINITY));
            }
            for ((row, total), largest) in rows.iter().zip(&mut totals).zip(largest) {
                *total = exponentiate(simd, row.scores, row.scores, row.len, largest);
                if let Some(sink) = row.sink {
                    *total += (sink - largest).exp();
                }
            }
            // Dividing before the product keeps its sums within the range of the values.
            for (row, total) in rows.iter().zip(totals) {
                if total.is_nan() && self.counts_as_zero(row) {
                    row.scores.write_bytes(0, row.len);
                } else {
                    scale_row(simd, row.scores, row.scores, row.len, 1.0 / total);
                }
                if row.margins != [0, 0] {
                    row.scores.sub(row.margins[0]).write_bytes(0, row.margins[0]);
                    row.scores.add(row.len).write_bytes(0, row.margins[1]);
                }
            }
        }
        [largest, totals]
    }

    /// Scales, caps, selects and masks a row, and returns its largest score.
    #[inline(always)]
    unsafe fn adjust<S: Simd>(&self, simd: S, row: &Row) -> f32 {
        let (mut scale, zero) = (simd.splat(self.scale), simd.splat(0.0));
        let mut largest = simd.splat(f32::NEG_INFINITY);
        // SAFETY: the row has room for whole vectors, and the masks have one float for each score.
        unsafe {
            if self.softcap > 0.0 {
                for at in (0..row.len).step_by(S::LANES) {
                    let ratio = simd.load(row.scores.add(at)) * scale / simd.splat(self.softcap);
                    math::tanh(simd, ratio).store(row.scores.add(at));
                }
                scale = simd.splat(self.softcap);
            }
            for_vectors!(at, count in 0..row.len, {
                let mut score = simd.load(row.scores.add(at)) * scale;
                if let Some(keep) = row.keep {
                    score = zero.if_less(simd.load_some(keep.add(at), count), score, zero);
                }
                if let Some(mask) = row.mask {
                    score = score + simd.load_some(mask.add(at), count);
                }
                score.store(row.scores.add(at));
                largest = largest.at_least(masked(simd, count, score, f32::NEG_INFINITY));
            });
        }
        largest.largest()
    }

    /// Whether a row's probabilities count as zero if they come out as NaN.
    unsafe fn counts_as_zero(&self, row: &Row) -> bool {
        match self.zero_rows {
            ZeroRows::Never => false,
            ZeroRows::Nan => true,
            ZeroRows::Hidden => row.mask.is_some_and(|mask| {
                // SAFETY: the mask has one float for each score.
                let hides = |key| unsafe { mask.add(key).read_unaligned() } == f32::NEG_INFINITY;
                (0..row.len).all(hides)
            }),
        }
    }
}

/// Multiplies `len` floats by a factor, perhaps in place.
///
/// # Safety
/// They must be readable at `from`, and whole vectors writable at `to`.
#[inline(always)]
pub unsafe fn scale_row<S: Simd>(simd: S, from: *const f32, to: *mut f32, len: usize, factor: f32) {
    for_vectors!(at, count in 0..len, {
        // SAFETY: the caller's promise.
        unsafe { (simd.load_some(from.add(at), count) * simd.splat(factor)).store(to.add(at)) };
    });
}
