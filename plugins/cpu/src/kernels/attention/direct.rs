//! The two products of attention for a few rows, which read the keys and the values where they lie.

use std::ops::Range;

use crate::kernels::normalize::for_vectors;
use crate::simd::{MAX_LANES, Simd, Vector, enter, prefetch};
use crate::walk::pieces;

/// How many values every row uses before the next ones, and how far ahead both are prefetched.
const STRETCH: usize = 32;

/// Contiguous keys or values of `len` floats, `stride` apart.
#[derive(Clone, Copy)]
struct Rows {
    first: *const f32,
    stride: isize,
    len: usize,
}

impl Rows {
    #[inline(always)]
    fn at(self, index: usize) -> *const f32 {
        self.first.wrapping_offset(index as isize * self.stride)
    }

    #[inline(always)]
    fn prefetch(self, indices: Range<usize>) {
        for index in indices {
            for at in (0..self.len).step_by(16) {
                prefetch(self.at(index).wrapping_add(at).cast());
            }
        }
    }
}

/// The keys and the values that a task uses. The methods mirror those of the packed form.
pub struct Direct {
    keys: Rows,
    values: Rows,
}

impl Direct {
    /// Counts the keys and the values from the one at `first`.
    pub fn new(
        sources: [*const f32; 2],
        strides: [isize; 2],
        lens: [usize; 2],
        first: usize,
    ) -> Self {
        let [keys, values] = [0, 1].map(|index| {
            let all = Rows { first: sources[index], stride: strides[index], len: lens[index] };
            Rows { first: all.at(first), ..all }
        });
        Self { keys, values }
    }

    /// # Safety
    /// Both matrices must have that many rows of whole vectors, and the scores one more vector.
    #[inline(never)]
    pub unsafe fn score<S: Simd>(
        &self,
        simd: S,
        rows: usize,
        (queries, pitch): (*const f32, usize),
        keys: Range<usize>,
        (scores, stride): (*mut f32, usize),
    ) {
        // SAFETY: the caller's promise. Lanes past the last key repeat it.
        enter!(simd, unsafe {
            for first in keys.clone().step_by(S::LANES) {
                let ahead = first + STRETCH;
                self.keys.prefetch(ahead..keys.end.min(ahead + S::LANES));
                let mut starts = [self.keys.first; MAX_LANES];
                for (lane, start) in starts[..S::LANES].iter_mut().enumerate() {
                    *start = self.keys.at((first + lane).min(keys.end - 1));
                }
                for row in 0..rows {
                    let mut products = [simd.splat(0.0); MAX_LANES];
                    for_vectors!(at, count in 0..self.keys.len, {
                        let query = simd.load(queries.add(row * pitch + at));
                        for (product, start) in products[..S::LANES].iter_mut().zip(starts) {
                            *product = query.mul_add(simd.load_some(start.add(at), count), *product);
                        }
                    });
                    simd.sum_each(products).store(scores.add(row * stride + first));
                }
            }
            self.values.prefetch(keys.start..keys.end.min(keys.start + STRETCH));
        })
    }

    /// # Safety
    /// Both matrices must have that many rows, and the sums whole vectors.
    #[inline(never)]
    pub unsafe fn mix<S: Simd>(
        &self,
        simd: S,
        rows: usize,
        (weights, pitch): (*const f32, usize),
        keys: Range<usize>,
        (sums, stride): (*mut f32, usize),
    ) {
        // SAFETY: the caller's promise.
        enter!(simd, unsafe {
            sums.write_bytes(0, rows * stride);
            for some in pieces(keys.clone(), STRETCH) {
                for row in 0..rows {
                    // Each row asks for its share of what comes next.
                    let ahead = |row: usize| keys.end.min(some.end + STRETCH * row / rows);
                    self.values.prefetch(ahead(row)..ahead(row + 1));
                    let (weights, sums, mut at) =
                        (weights.add(row * pitch), sums.add(row * stride), 0);
                    while at < self.values.len {
                        at += match (self.values.len - at) / S::LANES {
                            8.. => self.add::<S, 8>(simd, weights, some.clone(), sums, at),
                            4.. => self.add::<S, 4>(simd, weights, some.clone(), sums, at),
                            _ => self.add::<S, 1>(simd, weights, some.clone(), sums, at),
                        };
                    }
                }
            }
        })
    }

    /// Adds some values to `N` vectors of one row's sums from `at` on, and says how many lanes that is.
    #[inline(always)]
    unsafe fn add<S: Simd, const N: usize>(
        &self,
        simd: S,
        weights: *const f32,
        keys: Range<usize>,
        sums: *mut f32,
        at: usize,
    ) -> usize {
        let (mut totals, count) =
            ([simd.splat(0.0); N], if N > 1 { S::LANES } else { self.values.len - at });
        // SAFETY: the caller vouches for the keys and the sums, and only a value's own floats are read.
        unsafe {
            for key in keys {
                let (weight, value) = (simd.splat(*weights.add(key)), self.values.at(key).add(at));
                for (vector, total) in totals.iter_mut().enumerate() {
                    *total =
                        weight.mul_add(simd.load_some(value.add(vector * S::LANES), count), *total);
                }
            }
            for (vector, &total) in totals.iter().enumerate() {
                let sum = sums.add(at + vector * S::LANES);
                (simd.load(sum) + total).store(sum);
            }
        }
        N * S::LANES
    }
}
