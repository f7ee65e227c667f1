//! The ways in which a [tile](super::tile) multiplies a word of a row by a vector of weights.

use crate::simd::{Simd, Vector};

pub trait Dot {
    /// Whether the sums are i32, and not f32.
    const HAS_INTEGERS: bool = true;
    /// How many words each word of both operands has been widened to.
    const WIDENING: usize = 1;
    /// The most rows that it is used for.
    const MOST_ROWS: usize = usize::MAX;

    fn add<S: Simd>(simd: S, sums: S::Vector, word: S::Vector, weights: S::Vector) -> S::Vector;
}

pub struct Floats;
/// Four u8, [lowered](Simd::LOWERING), and four i8, on a processor with VNNI.
pub struct Bytes;
/// Four u8 and four i8 that are widened in registers, for too few rows to repay doing it in memory.
pub struct FewBytes;
/// Four u8, and four i8, of which one side is [small](Simd::dot_small_bytes).
pub struct SmallBytes;
/// Bytes that have been widened to i16.
pub struct Shorts;

impl Dot for Floats {
    const HAS_INTEGERS: bool = false;

    #[inline(always)]
    fn add<S: Simd>(_: S, sums: S::Vector, word: S::Vector, weights: S::Vector) -> S::Vector {
        word.mul_add(weights, sums)
    }
}

impl Dot for Bytes {
    #[inline(always)]
    fn add<S: Simd>(simd: S, sums: S::Vector, word: S::Vector, weights: S::Vector) -> S::Vector {
        simd.dot_lowered_bytes(sums, word, weights)
    }
}

impl Dot for FewBytes {
    const MOST_ROWS: usize = 3;

    #[inline(always)]
    fn add<S: Simd>(simd: S, sums: S::Vector, word: S::Vector, weights: S::Vector) -> S::Vector {
        simd.dot_bytes(sums, word, weights)
    }
}

impl Dot for SmallBytes {
    #[inline(always)]
    fn add<S: Simd>(simd: S, sums: S::Vector, word: S::Vector, weights: S::Vector) -> S::Vector {
        simd.dot_small_bytes(sums, word, weights)
    }
}

impl Dot for Shorts {
    const WIDENING: usize = 2;

    #[inline(always)]
    fn add<S: Simd>(simd: S, sums: S::Vector, word: S::Vector, weights: S::Vector) -> S::Vector {
        simd.dot_shorts(sums, word, weights)
    }
}
