//! The innermost loop of every matrix product: a few rows times one panel, summed in registers.

use std::array;
use std::ops::Range;

use super::pack::Panels;
use crate::simd::{Simd, Vector, enter, prefetch};

/// The most rows that [`multiply_part`] takes.
pub const FEW_ROWS: usize = 24;

/// A stretch of each row of the left operand: where it starts in bytes, and how many words it has.
/// A convolution has one for each run of neighbouring taps.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub offset: isize,
    pub words: usize,
}

/// The operands of `sums (+)= left @ panel`.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub left: *const u8,
    /// Where each row starts, in bytes from `left`.
    pub rows: &'a [isize],
    pub spans: &'a [Span],
    /// `vectors` vectors for each word of the spans.
    pub panel: *const f32,
    pub vectors: usize,
    /// `vectors` vectors for each row, `stride` floats apart.
    pub sums: *mut f32,
    pub stride: usize,
    /// Whether to add to the sums, and not replace them.
    pub resume: bool,
    /// Memory to prefetch meanwhile, and how many bytes of it for each word.
    pub upcoming: (*const u8, usize),
}

/// Cuts rows into the fewest tiles that fit the registers, of nearly equal heights.
#[inline(always)]
pub fn heights<S: Simd>(rows: usize, vectors: usize) -> impl ExactSizeIterator<Item = usize> {
    let tiles = if vectors == S::PANEL_VECTORS { rows.div_ceil(6) } else { rows.div_ceil(8) };
    let (height, taller) = (rows / tiles, rows % tiles);
    (0..tiles).map(move |tile| height + usize::from(tile < taller))
}

impl Tile<'_> {
    /// Multiplies any number of rows of floats.
    ///
    /// # Safety
    /// The pointers must be valid for what the fields describe.
    #[inline(always)]
    pub unsafe fn multiply_all<S: Simd>(mut self, simd: S) {
        let mut rest = self.rows;
        for height in heights::<S>(rest.len(), self.vectors) {
            (self.rows, rest) = rest.split_at(height);
            // SAFETY: these are some of the caller's rows.
            unsafe { self.multiply::<S, false>(simd) };
            self.sums = self.sums.wrapping_add(height * self.stride);
            self.upcoming.0 = self.upcoming.0.wrapping_add(self.upcoming.1 * self.spans[0].words);
        }
    }

    /// Multiplies as many rows as [`heights`] allows. A word is one f32, or else four `BYTES`: u8 in
    /// the rows and i8 in the panel, with i32 sums.
    ///
    /// # Safety
    /// The pointers must be valid for what the fields describe.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, const BYTES: bool>(&self, simd: S) {
        macro_rules! sizes {
            ($($vectors:literal: $($rows:literal)+;)+) => {
                match (self.vectors, self.rows.len()) {
                    $($(($vectors, $rows) if const { $vectors <= S::PANEL_VECTORS } => {
                        // SAFETY: the caller's promise.
                        unsafe { self.sized::<S, BYTES, $rows, $vectors>(simd) }
                    })+)+
                    size => unreachable!("no tile has the size {size:?}"),
                }
            };
        }
        sizes! {
            1: 1 2 3 4 5 6 7 8;
            2: 1 2 3 4 5 6 7 8;
            3: 1 2 3 4 5 6 7 8;
            4: 1 2 3 4 5 6;
        }
    }

    #[inline(never)]
    unsafe fn sized<S: Simd, const BYTES: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
    ) {
        // SAFETY: the caller's promise.
        enter!(simd, unsafe { self.in_registers::<S, BYTES, ROWS, VECTORS>(simd) })
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn in_registers<S: Simd, const BYTES: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
    ) {
        let Self { mut panel, sums: stored, stride, upcoming: (mut upcoming, pace), .. } = *self;
        let mut sums = [[simd.splat(0.0); VECTORS]; ROWS];
        let mut rows = [self.left; ROWS];
        // SAFETY: every access is to a row, a span, the panel or the sums, as the fields describe.
        unsafe {
            for row in 0..ROWS {
                rows[row] = self.left.wrapping_offset(self.rows[row]);
            }
            if self.resume {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = simd.load(stored.add(row * stride + vector * S::LANES));
                    }
                }
            }
            for span in self.spans {
                let (mut at, end) = (span.offset, span.offset + 4 * span.words as isize);
                while at != end {
                    let mut weights = [simd.splat(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        weights[vector] = simd.load(panel.add(vector * S::LANES));
                    }
                    prefetch(upcoming);
                    for row in 0..ROWS {
                        let word = rows[row].wrapping_offset(at).cast::<f32>().read_unaligned();
                        let word = simd.splat(word);
                        for vector in 0..VECTORS {
                            let (sum, weight) = (sums[row][vector], weights[vector]);
                            sums[row][vector] = if BYTES {
                                simd.dot_bytes(sum, word, weight)
                            } else {
                                word.mul_add(weight, sum)
                            };
                        }
                    }
                    panel = panel.add(VECTORS * S::LANES);
                    upcoming = upcoming.wrapping_add(pace);
                    at += 4;
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].store(stored.add(row * stride + vector * S::LANES));
                }
            }
        }
    }
}

/// Multiplies up to [`FEW_ROWS`] rows by a part of a packed matrix: a range of its rows, and the panels
/// that hold a range of its columns. The other two matrices come with their row's pitch.
///
/// # Safety
/// All three must be that large, with the sums padded to whole vectors.
#[inline(always)]
pub unsafe fn multiply_part<S: Simd>(
    simd: S,
    rows: usize,
    (left, pitch): (*const f32, usize),
    (packed, panels): (*const f32, Panels),
    (sums, stride): (*mut f32, usize),
    [depth, columns]: [Range<usize>; 2],
) {
    let offsets: [isize; FEW_ROWS] = array::from_fn(|row| (4 * pitch * row) as isize);
    let width = S::PANEL_VECTORS * S::LANES;
    for panel in
        (columns.start / width..columns.end.div_ceil(width)).map(|index| panels.get::<S>(index))
    {
        let tile = Tile {
            left: left.cast(),
            rows: &offsets[..rows],
            spans: &[Span { offset: 4 * depth.start as isize, words: depth.len() }],
            panel: packed.wrapping_add(panel.offset + depth.start * panel.vectors * S::LANES),
            vectors: panel.vectors,
            sums: sums.wrapping_add(panel.column),
            stride,
            resume: false,
            upcoming: (packed.cast(), 0),
        };
        // SAFETY: the caller vouches for the three matrices.
        unsafe { tile.multiply_all(simd) };
    }
}
