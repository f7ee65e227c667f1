//! Loop nests over several strided tensors at once.

use std::array;
use std::ops::Range;

/// One loop: how often it turns, and how far each turn moves in each of `N` tensors.
#[derive(Clone, Copy, Debug)]
pub struct Loop<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

/// A nest of one or more loops, outermost first. Its points are numbered in the order visited.
#[derive(Clone, Debug)]
pub struct Walk<const N: usize>(Vec<Loop<N>>);

impl<const N: usize> Walk<N> {
    /// Takes each loop's size and strides, and joins the neighbours that act as one loop.
    pub fn new(loops: impl IntoIterator<Item = (usize, [isize; N])>) -> Self {
        let mut nest: Vec<Loop<N>> = Vec::new();
        for (size, strides) in loops.into_iter().filter(|&(size, _)| size != 1) {
            match nest.last_mut() {
                Some(outer) if outer.strides == strides.map(|stride| stride * size as isize) => {
                    *outer = Loop { size: outer.size * size, strides };
                }
                _ => nest.push(Loop { size, strides }),
            }
        }
        if nest.is_empty() {
            nest.push(Loop { size: 1, strides: [1; N] });
        }
        Self(nest)
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.0.iter().map(|level| level.size).product()
    }

    pub fn loops(&self) -> &[Loop<N>] {
        &self.0
    }

    pub fn innermost(&self) -> Loop<N> {
        self.0[self.0.len() - 1]
    }

    /// The nest without the loops at these depths.
    pub fn without(&self, depths: &[usize]) -> Self {
        let kept = self.0.iter().enumerate().filter(|(depth, _)| !depths.contains(depth));
        Self::new(kept.map(|(_, level)| (level.size, level.strides)))
    }

    /// The offsets of one point.
    #[inline]
    pub fn at(&self, mut point: usize) -> [isize; N] {
        let mut offsets = [0; N];
        for level in self.0[1..].iter().rev() {
            offsets = advance(offsets, level.strides, point % level.size);
            point /= level.size;
        }
        advance(offsets, self.0[0].strides, point)
    }

    /// Cuts `points` into runs along the innermost loop: each one's first offsets, and its length.
    #[inline]
    pub fn runs(&self, points: Range<usize>) -> Runs<'_, N> {
        Runs { walk: self, points, row: [0; N], rows_left: 0 }
    }

    /// Writes the offsets of the points from `first` on, one table for each tensor.
    #[inline]
    pub fn tabulate(&self, first: usize, mut tables: [&mut [isize]; N]) {
        let (strides, mut done) = (self.innermost().strides, 0);
        for (offsets, len) in self.runs(first..first + tables[0].len()) {
            for ((table, offset), stride) in tables.iter_mut().zip(offsets).zip(strides) {
                for (step, entry) in table[done..done + len].iter_mut().enumerate() {
                    *entry = offset + stride * step as isize;
                }
            }
            done += len;
        }
    }
}

/// The iterator of [`Walk::runs`]. It divides only when the second innermost loop starts over.
pub struct Runs<'a, const N: usize> {
    walk: &'a Walk<N>,
    points: Range<usize>,
    /// The start of the last run's row, and how many rows follow it at a constant distance.
    row: [isize; N],
    rows_left: usize,
}

impl<const N: usize> Iterator for Runs<'_, N> {
    type Item = ([isize; N], usize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.points.is_empty() {
            return None;
        }
        let (inner, mut skipped) = (self.walk.innermost(), 0);
        let outer = self.walk.0.iter().nth_back(1).unwrap_or(&inner);
        if self.rows_left > 0 {
            self.row = advance(self.row, outer.strides, 1);
            self.rows_left -= 1;
        } else {
            skipped = self.points.start % inner.size;
            self.row = self.walk.at(self.points.start - skipped);
            self.rows_left = outer.size - 1 - self.points.start / inner.size % outer.size;
        }
        let len = (inner.size - skipped).min(self.points.len());
        self.points.start += len;
        Some((advance(self.row, inner.strides, skipped), len))
    }
}

#[inline(always)]
fn advance<const N: usize>(offsets: [isize; N], strides: [isize; N], steps: usize) -> [isize; N] {
    array::from_fn(|tensor| offsets[tensor] + strides[tensor] * steps as isize)
}

/// One of `parts` nearly equal parts of `0..total`.
#[inline]
pub fn share(total: usize, parts: usize, part: usize) -> Range<usize> {
    total * part / parts..total * (part + 1) / parts
}

/// Cuts a range into pieces of `size`, of which the last may be shorter.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
