//! The innermost loop of every matrix product: a few rows times one panel, summed in registers.

use std::array;
use std::ops::Range;

use super::Memory;
use super::dot::{Dot, Floats};
use super::epilogue::{Epilogue, Sums};
use super::pack::Panels;
use crate::simd::{Simd, Vector, enter, prefetch};

/// The most rows that [`multiply_part`] takes.
pub const FEW_ROWS: usize = 24;
/// How many rows fill the registers beside a whole panel.
pub const HEIGHT: usize = 6;

/// A stretch of each row of the left operand: where it starts in bytes, and how many words it has.
/// A convolution has one for each run of neighbouring taps.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub offset: isize,
    pub words: usize,
}

/// The operands of `sums (+)= left @ panel`. Offsets and words in the left operand are counted as
/// they were before any [widening](Dot::WIDENING).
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

/// An epilogue that takes a tile's sums straight from the registers.
pub type Finish<'a> = (&'a Epilogue, &'a Sums<'a>, &'a Memory);

/// The fewest tiles that some rows fit into.
#[inline(always)]
pub fn count<S: Simd>(rows: usize, vectors: usize) -> usize {
    if vectors == S::PANEL_VECTORS { rows.div_ceil(HEIGHT) } else { rows.div_ceil(8) }
}

/// How many of some rows go into tiles of the full height. A tile of under three is slow, so the
/// rest are never so few unless all are.
#[inline(always)]
pub fn full_rows(rows: usize) -> usize {
    (rows - rows % HEIGHT).saturating_sub(if (1..3).contains(&(rows % HEIGHT)) {
        HEIGHT
    } else {
        0
    })
}

impl Tile<'_> {
    /// Takes the first rows away, with their share of the prefetching.
    #[inline(always)]
    pub fn split_off<S: Simd>(&mut self, rows: usize) -> Self {
        let (first, rest) = self.rows.split_at(rows);
        let taken = Self { rows: first, ..*self };
        let words: usize = self.spans.iter().map(|span| span.words).sum();
        let prefetched = count::<S>(rows, self.vectors) * words * self.upcoming.1;
        (self.rows, self.upcoming.0) = (rest, self.upcoming.0.wrapping_add(prefetched));
        self.sums = self.sums.wrapping_add(rows * self.stride);
        taken
    }

    /// Multiplies the rows, in tiles of nearly equal heights.
    ///
    /// # Safety
    /// The pointers must be valid for what the fields describe.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, D: Dot>(mut self, simd: S) {
        let tiles = count::<S>(self.rows.len(), self.vectors);
        let (height, taller) = (self.rows.len() / tiles, self.rows.len() % tiles);
        // SAFETY: these are the caller's rows.
        unsafe {
            if taller > 0 {
                self.split_off::<S>(taller * (height + 1)).at_height::<S, D>(
                    simd,
                    height + 1,
                    None,
                );
            }
            self.at_height::<S, D>(simd, height, None);
        }
    }

    /// Multiplies [full rows](full_rows) by a whole panel, and leaves no sums but finishes them.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply), and the epilogue must be light and have these rows.
    #[inline(always)]
    pub unsafe fn multiply_and_finish<S: Simd, D: Dot>(self, simd: S, finish: Finish) {
        // SAFETY: the caller's promise.
        unsafe { self.at_height::<S, D>(simd, HEIGHT, Some(finish)) }
    }

    #[inline(never)]
    unsafe fn at_height<S: Simd, D: Dot>(&self, simd: S, height: usize, finish: Option<Finish>) {
        macro_rules! sizes {
            ($($vectors:literal: $($rows:literal)+;)+) => {
                match (self.vectors, height) {
                    $($(($vectors, $rows) if const { fits::<S, D>($rows, $vectors) } => {
                        // SAFETY: the caller's promise.
                        enter!(simd, unsafe { self.sized::<S, D, $rows, $vectors>(simd, finish) })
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

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    #[expect(clippy::manual_map, reason = "a closure would lack the instruction set")]
    unsafe fn sized<S: Simd, D: Dot, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        finish: Option<Finish>,
    ) {
        let Self { sums: mut stored, stride, upcoming: (upcoming, pace), .. } = *self;
        let mut upcoming = (upcoming, pace.div_ceil(D::WIDENING));
        // SAFETY: every access is to a row, the panel, the sums or the output, as the fields describe.
        unsafe {
            let mut finish = match finish.filter(|_| ROWS == HEIGHT && VECTORS == S::PANEL_VECTORS)
            {
                Some((epilogue, sums, memory)) => Some((
                    epilogue.finisher::<S, VECTORS>(simd, (sums, 0), memory),
                    sums.rows.as_ptr(),
                )),
                None => None,
            };
            for rows in self.rows.as_chunks::<ROWS>().0 {
                let mut sums = [[simd.splat(0.0); VECTORS]; ROWS];
                if self.resume {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            let from = stored.add(row * stride + vector * S::LANES);
                            sums[row][vector] = simd.load(from);
                        }
                    }
                }
                self.add::<S, D, ROWS, VECTORS>(simd, rows, &mut sums, &mut upcoming);
                if let Some((finisher, targets)) = &mut finish {
                    finisher.store(simd, sums, [D::HAS_INTEGERS; 2], &*targets.cast());
                    *targets = targets.add(ROWS);
                } else {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector].store(stored.add(row * stride + vector * S::LANES));
                        }
                    }
                }
                stored = stored.wrapping_add(ROWS * stride);
            }
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn add<S: Simd, D: Dot, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        offsets: &[isize; ROWS],
        sums: &mut [[S::Vector; VECTORS]; ROWS],
        (upcoming, pace): &mut (*const u8, usize),
    ) {
        let (mut panel, mut rows, widening) = (self.panel, [self.left; ROWS], D::WIDENING as isize);
        for row in 0..ROWS {
            rows[row] = self.left.wrapping_offset(offsets[row] * widening);
        }
        for span in self.spans {
            let mut at = span.offset * widening;
            let end = at + 4 * widening * span.words as isize;
            while at != end {
                prefetch(*upcoming);
                *upcoming = upcoming.wrapping_add(*pace);
                let mut weights = [simd.splat(0.0); VECTORS];
                // SAFETY: the word is inside each row, and the panel has a row for it.
                unsafe {
                    for vector in 0..VECTORS {
                        weights[vector] = simd.load(panel.add(vector * S::LANES));
                    }
                    for row in 0..ROWS {
                        let word = rows[row].wrapping_offset(at).cast::<f32>().read_unaligned();
                        for vector in 0..VECTORS {
                            let sum = &mut sums[row][vector];
                            *sum = D::add(simd, *sum, simd.splat(word), weights[vector]);
                        }
                    }
                }
                (panel, at) = (panel.wrapping_add(VECTORS * S::LANES), at + 4);
            }
        }
    }
}

/// Whether a tile of this size is ever asked for, and so worth compiling.
const fn fits<S: Simd, D: Dot>(rows: usize, vectors: usize) -> bool {
    let is_whole = vectors == S::PANEL_VECTORS;
    rows <= D::MOST_ROWS && (vectors < S::PANEL_VECTORS || is_whole && rows <= HEIGHT)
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
        unsafe { tile.multiply::<S, Floats>(simd) };
    }
}
