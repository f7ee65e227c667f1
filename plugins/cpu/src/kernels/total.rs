//! Combines a long run of vectors so that the rounding error does not grow with its length.

use super::function::Binary;
use crate::simd::Simd;

/// How many values are combined, one after another, before their result is passed on.
pub const STRETCH: usize = 256;

/// A running result. It takes the results of stretches, and combines those in stretches too.
#[derive(Clone, Copy)]
pub struct Total<S: Simd> {
    simd: S,
    function: Binary,
    neutral: S::Vector,
    /// The result of the latest parts, of which there are `count % STRETCH`, and of all before.
    recent: S::Vector,
    earlier: S::Vector,
    count: usize,
}

impl<S: Simd> Total<S> {
    /// `neutral` is the number that `function` leaves the other operand alone with.
    #[inline(always)]
    pub fn new(simd: S, function: Binary, neutral: f32) -> Self {
        let neutral = simd.splat(neutral);
        Self { simd, function, neutral, recent: neutral, earlier: neutral, count: 0 }
    }

    /// Takes in the result of at most [`STRETCH`] values.
    #[inline(always)]
    pub fn push(&mut self, part: S::Vector) {
        self.recent = self.function.of(self.simd, self.recent, part);
        self.count += 1;
        if self.count.is_multiple_of(STRETCH) {
            (self.earlier, self.recent) = (self.result(), self.neutral);
        }
    }

    #[inline(always)]
    pub fn result(self) -> S::Vector {
        self.function.of(self.simd, self.earlier, self.recent)
    }
}
