//! Applies the common epilogues to a tile of sums that is still in the registers.

use super::ending::{Ending, Rounded};
use super::{Affine, Epilogue, Sums};
use crate::kernels::Memory;
use crate::kernels::function::Unary;
use crate::simd::Simd;

impl Epilogue {
    /// Whether [`finisher`](Self::finisher) can do its work.
    pub fn is_light(&self, may_round: bool) -> bool {
        !self.keeps_integers
            && (may_round || self.rounded.is_none())
            && matches!(self.activation, None | Some(Unary::Clip { .. }))
    }

    /// What finishes `VECTORS` whole vectors of each row, from column `first` on, without their leaving the registers.
    ///
    /// # Safety
    /// The columns must be the epilogue's own.
    #[inline(always)]
    pub unsafe fn finisher<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        (sums, first): (&Sums, usize),
        memory: &Memory,
    ) -> Finisher<S, VECTORS> {
        // SAFETY: the caller's promise.
        let mut affines = [unsafe { self.affine(simd, sums, first) }; VECTORS];
        for (vector, affine) in affines.iter_mut().enumerate().skip(1) {
            // SAFETY: as above.
            *affine = unsafe { self.affine(simd, sums, first + vector * S::LANES) };
        }
        Finisher {
            affines,
            ending: self.ending(sums, memory),
            origin: sums.origin + first as isize,
        }
    }
}

/// A [light](Epilogue::is_light) epilogue, ready for the columns of one panel.
pub struct Finisher<S: Simd, const VECTORS: usize> {
    affines: [Affine<S>; VECTORS],
    ending: Ending,
    origin: isize,
}

impl<S: Simd, const VECTORS: usize> Finisher<S, VECTORS> {
    /// Finishes a tile, whose sums are i32 if `integers`, and stores its rows at `targets`. Both
    /// flags are constants, which spare the code for the other cases.
    ///
    /// # Safety
    /// Those rows must be inside the output.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices name registers")]
    pub unsafe fn store<const ROWS: usize>(
        &self,
        simd: S,
        mut tile: [[S::Vector; VECTORS]; ROWS],
        [integers, may_round]: [bool; 2],
        targets: &[isize; ROWS],
    ) {
        for vector in 0..VECTORS {
            let affine = self.affines[vector];
            let excess = integers.then_some(affine.excess.unwrap_or(affine.bias));
            for row in 0..ROWS {
                tile[row][vector] = Affine { excess, ..affine }.of(tile[row][vector]);
            }
        }
        macro_rules! with {
            ($other:expr, $activation:expr, $rounded:expr) => {{
                let (other, activation, rounded) = ($other, $activation, $rounded);
                let ending = Ending { other, activation, rounded, ..self.ending };
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        let at = self.origin + targets[row] + (vector * S::LANES) as isize;
                        // SAFETY: the caller's promise.
                        unsafe { ending.put(simd, tile[row][vector], at, S::LANES) };
                    }
                }
            }};
        }
        let Ending { other, activation, rounded, .. } = self.ending;
        let clip = match activation {
            Some(Unary::Clip { min, max }) => Unary::Clip { min, max },
            _ => Unary::Clip { min: f32::NEG_INFINITY, max: f32::INFINITY },
        };
        match (rounded.filter(|_| may_round), other) {
            (None, None) => with!(None, Some(clip), None),
            (None, Some(other)) => with!(Some(other), Some(clip), None),
            (Some(Rounded { bounds, addend: Some(addend), .. }), Some(other)) => {
                let addend = Some(addend);
                with!(Some(other), None, Some(Rounded { bounds, as_floats: false, addend }))
            }
            (Some(Rounded { bounds, as_floats: true, .. }), _) => {
                with!(None, None, Some(Rounded { bounds, as_floats: true, addend: None }))
            }
            (Some(Rounded { bounds, .. }), _) => {
                with!(None, None, Some(Rounded { bounds, as_floats: false, addend: None }))
            }
        }
    }
}
