//! One row times packed weights, as when a language model decodes a token.
//!
//! Each weight is used once, so the time goes to reading them. A core fetches half as fast again from
//! several places in memory as from one, so these kernels take a few distant panels by turns.

use std::ops::Range;

use crate::simd::{Half, Simd, Vector, enter, prefetch};

/// How many panels are read at once.
pub const STREAMS: usize = 4;
/// How many bytes before their use the weights are prefetched.
pub const AHEAD: usize = 512;

/// Groups of up to `size` panels, in which each panel follows one of the group before.
pub fn groups(
    panels: Range<usize>,
    size: usize,
) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let step = panels.len().div_ceil(size);
    (panels.start..panels.start + step).map(move |first| (first..panels.end).step_by(step))
}

/// Multiplies a row by whole panels of f32, or of the floats that `half` names.
///
/// # Safety
/// The row and the panels must be `depth` deep, and `sums` must have room for [`STREAMS`] panels.
#[inline(never)]
pub unsafe fn multiply<S: Simd>(
    simd: S,
    half: Option<Half>,
    row: (*const f32, usize),
    panels: &[*const f32],
    sums: *mut f32,
) {
    // A short group repeats its last panel.
    let panels = std::array::from_fn(|index| panels[index.min(panels.len() - 1)].cast());
    // SAFETY: the caller's promise.
    enter!(simd, unsafe {
        match half {
            None => in_registers(simd, None, row, panels, sums),
            Some(Half::F16) => in_registers(simd, Some(Half::F16), row, panels, sums),
            Some(Half::Bf16) => in_registers(simd, Some(Half::Bf16), row, panels, sums),
        }
    })
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn in_registers<S: Simd>(
    simd: S,
    half: Option<Half>,
    (row, depth): (*const f32, usize),
    panels: [*const u8; STREAMS],
    sums: *mut f32,
) {
    let vector_bytes = S::LANES * if half.is_some() { 2 } else { 4 };
    let mut totals = [[simd.splat(0.0); 4]; STREAMS];
    // SAFETY: every access is to the row, a panel or the sums.
    unsafe {
        for k in 0..depth {
            let x = simd.splat(row.add(k).read_unaligned());
            for stream in 0..STREAMS {
                for vector in 0..S::PANEL_VECTORS {
                    let from = panels[stream].add((k * S::PANEL_VECTORS + vector) * vector_bytes);
                    if (vector * vector_bytes).is_multiple_of(64) {
                        prefetch(from.wrapping_add(AHEAD));
                    }
                    let weights = match half {
                        Some(half) => simd.load_halves(from.cast(), half),
                        None => simd.load(from.cast()),
                    };
                    totals[stream][vector] = x.mul_add(weights, totals[stream][vector]);
                }
            }
        }
        for stream in 0..STREAMS {
            for vector in 0..S::PANEL_VECTORS {
                totals[stream][vector]
                    .store(sums.add((stream * S::PANEL_VECTORS + vector) * S::LANES));
            }
        }
    }
}
