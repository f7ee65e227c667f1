//! Widens both operands of an 8-bit product to i16, in the memory of the task that uses them.
//!
//! Without VNNI the instruction that multiplies bytes saturates, and the one for i16 does not.

use std::ops::Range;
use std::slice;

use tenon_plugin_api::Result;

use crate::kernels::tile::Span;
use crate::kernels::workspace::Workspace;
use crate::simd::{Simd, Vector, enter};

/// Rows of u8 as i16, each at twice its offset from `left`.
pub struct Rows {
    pub left: *const u8,
    _workspace: Workspace,
}

impl Rows {
    /// # Safety
    /// The rows start at `rows` bytes from `left`, and must have the spans and `more` bytes after each.
    #[inline(never)]
    pub unsafe fn new<S: Simd>(
        simd: S,
        (left, more): (*const u8, isize),
        rows: &[isize],
        passes: &[Vec<Span>],
    ) -> Result<Self> {
        let spans = || {
            passes.iter().flatten().map(|it| it.offset..it.offset + 4 * it.words as isize + more)
        };
        let hull = |a: Range<isize>, b: Range<isize>| a.start.min(b.start)..a.end.max(b.end);
        let [starts, reach] = [rows.iter().map(|&row| row..row).reduce(hull), spans().reduce(hull)]
            .map(Option::unwrap_or_default);
        let all = starts.start + reach.start..starts.end + reach.end;
        let (workspace, [area]) = Workspace::take([all.len().div_ceil(2)])?;
        let shorts = area.cast::<i16>().wrapping_offset(-all.start);
        // Windows overlap, so widening everything between the first and the last is mostly less work.
        let is_compact = all.len() <= 2 * rows.len() * spans().map(|it| it.len()).sum::<usize>();
        // SAFETY: the bytes lie inside the left operand, and the area has room for all of them.
        enter!(simd, unsafe {
            if is_compact {
                widen(left, shorts, all);
            } else {
                for row in rows {
                    for span in spans() {
                        widen(left, shorts, row + span.start..row + span.end);
                    }
                }
            }
        });
        Ok(Self { left: shorts.cast(), _workspace: workspace })
    }
}

#[inline(always)]
unsafe fn widen(bytes: *const u8, shorts: *mut i16, range: Range<isize>) {
    // SAFETY: the caller vouches for the range in both.
    let (from, to) = unsafe {
        (
            slice::from_raw_parts(bytes.offset(range.start), range.len()),
            slice::from_raw_parts_mut(shorts.wrapping_offset(range.start), range.len()),
        )
    };
    for (to, &from) in to.iter_mut().zip(from) {
        *to = from.into();
    }
}

/// Writes two rows of i16 for each of some rows of a panel of i8, which has `width` words in each.
///
/// # Safety
/// The rows must be readable at `from`, and twice as many writable at `to`.
#[inline(never)]
pub unsafe fn widen_panel<S: Simd>(
    simd: S,
    (from, width): (*const f32, usize),
    rows: usize,
    to: *mut f32,
) {
    // SAFETY: the caller's promise.
    enter!(simd, unsafe {
        for lane in (0..width).step_by(S::LANES) {
            for row in 0..rows {
                let [first, last] = simd.load(from.add(row * width + lane)).split_bytes();
                first.store(to.add(2 * row * width + lane));
                last.store(to.add((2 * row + 1) * width + lane));
            }
        }
    })
}
