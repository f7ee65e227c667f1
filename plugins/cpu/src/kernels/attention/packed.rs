//! The two products of attention for many rows, over keys and values that are packed first.

use std::ops::Range;

use crate::kernels::pack::{Pack, Panels};
use crate::kernels::tile::multiply_part;
use crate::simd::{Simd, Vector};

/// The keys and the values that a task uses, as two packed matrices.
pub struct Packed([(*const f32, Panels); 2]);

impl Packed {
    /// Packs the keys and the values in the range `used` into two areas.
    ///
    /// # Safety
    /// The sources must have the geometry of the packs, and the areas room for that part of them.
    #[inline(always)]
    pub unsafe fn new<S: Simd>(
        simd: S,
        [keys, values]: [&Pack; 2],
        sources: [*const f32; 2],
        used: Range<usize>,
        areas: [*mut f32; 2],
    ) -> Self {
        let parts = [
            keys.part(0..keys.panels.depth, used.clone()),
            values.part(used, 0..values.panels.columns),
        ];
        for (((pack, offset), source), area) in parts.iter().zip(sources).zip(areas) {
            for panel in 0..pack.panels.count() {
                // SAFETY: the caller's promise.
                unsafe { pack.panel(simd, panel, source.wrapping_offset(*offset), area) };
            }
        }
        Self([0, 1].map(|index| (areas[index].cast_const(), parts[index].0.panels)))
    }

    /// Whether all the keys and values are finite.
    #[inline(always)]
    pub fn is_finite<S: Simd>(&self, simd: S) -> bool {
        let mut found = simd.splat(0.0);
        for (packed, panels) in self.0 {
            for at in (0..panels.words()).step_by(S::LANES) {
                // SAFETY: a packed matrix is made of whole vectors.
                let nan = unsafe { simd.load(packed.add(at)) } * simd.splat(0.0);
                found = nan.if_nan(nan, found);
            }
        }
        !found.sum().is_nan()
    }

    /// Multiplies rows of queries by at least these keys. Each matrix comes with its row's pitch.
    ///
    /// # Safety
    /// Both must have that many rows, and the scores whole vectors for all the keys.
    #[inline(always)]
    pub unsafe fn score<S: Simd>(
        &self,
        simd: S,
        rows: usize,
        queries: (*const f32, usize),
        keys: Range<usize>,
        scores: (*mut f32, usize),
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            multiply_part(simd, rows, queries, self.0[0], scores, [0..self.0[0].1.depth, keys])
        }
    }

    /// Sums these values with rows of probabilities.
    ///
    /// # Safety
    /// Both must have that many rows, and the sums whole vectors.
    #[inline(always)]
    pub unsafe fn mix<S: Simd>(
        &self,
        simd: S,
        rows: usize,
        weights: (*const f32, usize),
        keys: Range<usize>,
        sums: (*mut f32, usize),
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            multiply_part(simd, rows, weights, self.0[1], sums, [keys, 0..self.0[1].1.columns])
        }
    }
}
