//! Splits rows of u8 into seven bits, which no weights can saturate, and the few that need more.
//!
//! A tensor's range is set by its rare extremes, so nearly all its bytes lie in one window of 128
//! values. The others are 128 above or below some value in it, and are made up for one by one.

use std::slice;

use tenon_plugin_api::Result;

use crate::kernels::workspace::Workspace;
use crate::simd::{Simd, Vector, enter};

/// How many words with a byte outside the window may come early, before the rows are given up.
const GRACE: usize = 4;
/// How many bytes are looked at together.
const CHUNK: usize = 32;

/// The bytes of a word that lie outside the window, as 128 each.
#[derive(Clone, Copy)]
struct Outlier {
    row: u32,
    word: u32,
    bytes: [u8; 4],
    /// One if they are above it, and minus one if below.
    sign: i32,
}

/// Rows at their own offsets from `left`, less `lowering` and modulo 128.
pub struct Rows {
    pub left: *const u8,
    pub lowering: u8,
    outliers: (*const Outlier, usize),
    _workspace: Workspace,
}

impl Rows {
    /// Gives nothing if too many bytes are far from the zero point, for this many panels to gain.
    ///
    /// # Safety
    /// The rows start at `rows` bytes from `left`, and must have that many words.
    #[inline(never)]
    pub unsafe fn new<S: Simd>(
        simd: S,
        (left, rows): (*const u8, &[isize]),
        [words, panels]: [usize; 2],
        zero_point: u8,
    ) -> Result<Option<Self>> {
        let [first, last] = [rows.iter().min(), rows.iter().max()].map(|it| *it.unwrap_or(&0));
        // Finding an outlier costs what 64 words gain with one panel, and using it what 12 do.
        let rarity = 12 + 64 / panels;
        let most = GRACE + rows.len() * words / rarity + 2 * words;
        let (workspace, [area, list]) = Workspace::take([
            last.abs_diff(first).div_ceil(4) + words,
            most * size_of::<Outlier>() / 4,
        ])?;
        let (low, list) = (area.cast::<u8>().wrapping_offset(-first), list.cast::<Outlier>());
        let (lowering, mut count) = (zero_point.saturating_sub(64).min(128), 0);
        // SAFETY: the area has room for every row, and a row has at most two outliers for each word.
        let are_rare = enter!(simd, unsafe {
            for (row, &offset) in rows.iter().enumerate() {
                let from = slice::from_raw_parts(left.offset(offset), 4 * words);
                let to = slice::from_raw_parts_mut(low.wrapping_offset(offset), 4 * words);
                let mut note = |start: usize, bytes: &[u8]| {
                    for (word, &bytes) in (start as u32 / 4..).zip(bytes.as_chunks::<4>().0) {
                        if u32::from_ne_bytes(bytes.map(|x| x.wrapping_sub(lowering))) & 0x8080_8080
                            == 0
                        {
                            continue;
                        }
                        let above = bytes.map(|x| x.saturating_sub(lowering) & 128);
                        let below = bytes.map(|x| u8::from(x < lowering) << 7);
                        for (bytes, sign) in [(above, 1), (below, -1)] {
                            list.add(count).write(Outlier { row: row as u32, word, bytes, sign });
                            count += usize::from(bytes != [0; 4]);
                        }
                    }
                };
                let mut start = 0;
                macro_rules! in_chunks_of {
                    ($($len:expr),+) => {$(
                        while from.len() - start >= $len {
                            let bytes = from.as_ptr().add(start).cast::<[u8; $len]>().read();
                            let lowered = bytes.map(|x| x.wrapping_sub(lowering));
                            to.as_mut_ptr().add(start).cast::<[u8; $len]>().write(lowered.map(|x| x & 127));
                            if lowered.iter().fold(0, |all, x| all | x) >= 128 {
                                note(start, &from[start..start + $len]);
                            }
                            start += $len;
                        }
                    )+};
                }
                in_chunks_of!(CHUNK, 16, 4);
                if count >= GRACE + (row + 1) * words / rarity {
                    return false;
                }
            }
            true
        });
        let outliers = (list.cast_const(), count);
        Ok(are_rare.then_some(Self { left: low, lowering, outliers, _workspace: workspace }))
    }

    /// Starts a panel's sums, which have `width` columns, with what the outliers add to them. It says
    /// whether there are any, and does nothing otherwise.
    ///
    /// # Safety
    /// The panel must be as deep as the rows, and the sums must have room for them all.
    #[inline(never)]
    pub unsafe fn start_sums<S: Simd>(
        &self,
        simd: S,
        (panel, width): (*const f32, usize),
        (sums, rows): (*mut f32, usize),
    ) -> bool {
        // SAFETY: that many were written.
        let outliers = unsafe { slice::from_raw_parts(self.outliers.0, self.outliers.1) };
        if outliers.is_empty() {
            return false;
        }
        // SAFETY: the caller's promise.
        enter!(simd, unsafe {
            sums.write_bytes(0, rows * width);
            for &Outlier { row, word, bytes, sign } in outliers {
                let bytes = simd.splat(f32::from_ne_bytes(bytes));
                let (sums, weights) =
                    (sums.add(row as usize * width), panel.add(word as usize * width));
                for lane in (0..width).step_by(S::LANES) {
                    let terms =
                        simd.dot_small_bytes(simd.splat(0.0), bytes, simd.load(weights.add(lane)));
                    let sum = simd.load(sums.add(lane)).integers_plus(terms.integers_times(sign));
                    sum.store(sums.add(lane));
                }
            }
        });
        true
    }
}
