//! Vectors of f32 lanes, behind tokens that only feature detection can make.
//!
//! A kernel is generic over [`Simd`], and marked `#[inline(always)]` down to the intrinsics, so
//! that it is compiled with the features of the [`Simd::enter`] that it is called from.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::ops::{Add, Div, Mul, Sub};

use tenon_plugin_api::{DType, Result, error};

#[cfg(target_arch = "x86_64")]
pub use self::{avx2::Avx2, avx512::Avx512};
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 16;

/// A float of 16 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Half {
    F16,
    Bf16,
}

impl Half {
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::Bf16),
            _ => None,
        }
    }
}

/// Proof that the processor has an instruction set. Only a token makes vectors.
pub trait Simd: Copy + Send + Sync {
    type Vector: Vector;
    /// The same instruction set with VNNI, or on Arm with the dot-product instructions.
    type Vnni: Simd<Vector = Self::Vector>;
    const LANES: usize;
    /// How many vectors wide a matrix product's tile is, given the number of registers.
    const PANEL_VECTORS: usize;
    /// What [`dot_lowered_bytes`](Self::dot_lowered_bytes) takes from each u8.
    const LOWERING: i32 = 0;
    /// Whether [`dot_small_bytes`](Self::dot_small_bytes) is faster than widening both operands.
    const FAVOURS_SMALL_BYTES: bool = false;

    /// Calls `work` in a function of its own that is compiled for this instruction set.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;

    /// The token for VNNI, if the processor has it.
    fn vnni(self) -> Option<Self::Vnni>;

    /// Reads lanes as i32, and adds to each of `sums` the exact products of four u8 and four i8.
    fn dot_bytes(
        self,
        sums: Self::Vector,
        unsigned: Self::Vector,
        signed: Self::Vector,
    ) -> Self::Vector;

    /// Like [`dot_bytes`](Self::dot_bytes), with each u8 less [`LOWERING`](Self::LOWERING).
    #[inline(always)]
    fn dot_lowered_bytes(
        self,
        sums: Self::Vector,
        unsigned: Self::Vector,
        signed: Self::Vector,
    ) -> Self::Vector {
        self.dot_bytes(sums, unsigned, signed)
    }

    /// Like [`dot_bytes`](Self::dot_bytes), where the first two products of a lane add up to an i16,
    /// and so do the last two. They do if no u8 is above 128, or no such sum of two i8 is.
    #[inline(always)]
    fn dot_small_bytes(
        self,
        sums: Self::Vector,
        unsigned: Self::Vector,
        signed: Self::Vector,
    ) -> Self::Vector {
        self.dot_bytes(sums, unsigned, signed)
    }

    /// Reads lanes as i32, and adds to each of `sums` the products of two pairs of i16.
    fn dot_shorts(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Like [`dot_bytes`](Self::dot_bytes), for u8 below 16. The sums have a form of their own, which
    /// starts as zero and holds up to eight calls.
    fn dot_nibbles(
        self,
        sums: Self::Vector,
        unsigned: Self::Vector,
        signed: Self::Vector,
    ) -> Self::Vector;

    /// The sums of [`dot_nibbles`](Self::dot_nibbles) as i32.
    fn nibble_sums(self, sums: Self::Vector) -> Self::Vector;

    /// # Safety
    /// A float of 16 bits for each lane must be readable at `from`, which need not be aligned.
    unsafe fn load_halves(self, from: *const u16, half: Half) -> Self::Vector;

    /// Widens two u8 for each lane to i16.
    ///
    /// # Safety
    /// They must be readable.
    unsafe fn load_shorts(self, from: *const u8) -> Self::Vector;

    /// Converts as many of `count` u8 or i8 as a vector holds.
    ///
    /// # Safety
    /// They must be readable.
    unsafe fn load_bytes(self, from: *const u8, count: usize, signed: bool) -> Self::Vector;

    /// # Safety
    /// A whole vector must be readable at `from`, which need not be aligned.
    unsafe fn load(self, from: *const f32) -> Self::Vector;

    /// Loads fewer than all lanes, and zeroes the rest.
    ///
    /// # Safety
    /// `count` floats must be readable at `from`.
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Vector;

    /// Loads as many of `count` floats as a vector holds.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn load_some(self, from: *const f32, count: usize) -> Self::Vector {
        // SAFETY: both read what the caller vouches for.
        unsafe { if count >= Self::LANES { self.load(from) } else { self.load_first(from, count) } }
    }

    /// Stores as many of `count` floats as a vector holds.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store_some(self, to: *mut f32, count: usize, vector: Self::Vector) {
        // SAFETY: both write what the caller vouches for.
        unsafe {
            if count >= Self::LANES { vector.store(to) } else { vector.store_first(to, count) }
        }
    }

    /// The first `count` lanes of `vector`, and `filler` in the others.
    #[inline(always)]
    fn keep_first(self, count: usize, vector: Self::Vector, filler: f32) -> Self::Vector {
        const INDICES: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        // SAFETY: the table is as long as the longest vector.
        let indices = unsafe { self.load(INDICES.as_ptr()) };
        indices.if_less(self.splat(count as f32), vector, self.splat(filler))
    }

    /// The vector whose lanes are the sums of the first [`LANES`](Self::LANES) rows.
    #[inline(always)]
    fn sum_each(self, mut rows: [Self::Vector; MAX_LANES]) -> Self::Vector {
        for level in 1..=Self::LANES.ilog2() {
            let half = Self::LANES >> level;
            for row in 0..half {
                let (low, high) = rows[row].interleave(rows[row + half]);
                rows[row] = low + high;
            }
        }
        rows[0]
    }

    /// Transposes the square that the first [`LANES`](Self::LANES) rows form.
    #[inline(always)]
    fn transpose(self, rows: &mut [Self::Vector; MAX_LANES]) {
        let half = Self::LANES / 2;
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for row in 0..half {
                (rows[2 * row], rows[2 * row + 1]) = before[row].interleave(before[row + half]);
            }
        }
    }
}

/// Arithmetic on each lane.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// # Safety
    /// A whole vector must be writable at `to`, which need not be aligned.
    unsafe fn store(self, to: *mut f32);

    /// # Safety
    /// `count` floats, fewer than all lanes, must be writable at `to`.
    unsafe fn store_first(self, to: *mut f32, count: usize);

    /// Rounds, and stores the low byte of as many of `count` lanes as there are. NaN becomes 0.
    ///
    /// # Safety
    /// That many bytes must be writable.
    unsafe fn store_bytes(self, to: *mut u8, count: usize);

    /// Reads the lanes as u32, and gives `lane >> shift & mask`.
    fn bit_field(self, shift: usize, mask: u32) -> Self;
    /// Reads the lanes of both as i32, and adds them.
    fn integers_plus(self, other: Self) -> Self;
    /// Reads the lanes as i32, and multiplies them by `factor`.
    fn integers_times(self, factor: i32) -> Self;
    /// Reads the lanes of both as i32, and gives their differences as floats.
    fn integers_minus(self, other: Self) -> Self;
    /// Reads the lanes as i32, and shifts them right with their signs.
    fn integers_shifted(self, bits: i32) -> Self;
    /// Reads each lane as two i16, and gives `self * factor + addend`, which wraps.
    fn shorts_mul_add(self, factor: i16, addend: Self) -> Self;
    /// Reads each lane as four i8, and gives its first two and its last two as i16.
    fn split_bytes(self) -> [Self; 2];
    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// Rounds to the nearest integer, and a half to the even one.
    fn round(self) -> Self;
    /// `self * 2^exponent`, for whole exponents from -250 to 250.
    fn scale(self, exponent: Self) -> Self;
    /// `if self < other { then } else { otherwise }`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// Whether `self < other` in any lane.
    fn any_less(self, other: Self) -> bool;
    /// `if self.is_nan() { then } else { otherwise }`.
    fn if_nan(self, then: Self, otherwise: Self) -> Self;
    /// Takes lanes from the two in turn: those of their low halves, and those of their high.
    fn interleave(self, other: Self) -> (Self, Self);
    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The largest lane, of lanes that are not NaN.
    fn largest(self) -> f32;

    /// Raises the lanes that are below `bound`. NaN stays, and a bound that is NaN has no effect.
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        self.if_less(bound, bound, self)
    }

    /// Lowers the lanes that are above `bound`, and treats NaN as [`at_least`](Self::at_least).
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        bound.if_less(self, bound, self)
    }

    /// The larger of the two, or NaN if either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        other.if_nan(other, self.at_least(other))
    }

    /// The smaller of the two, or NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        other.if_nan(other, self.at_most(other))
    }
}

/// The instruction set that a backend uses.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    Portable(Portable),
}

/// Evaluates an expression with `$simd` bound to the token of an [`Isa`].
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $work:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($simd) => $crate::simd::enter!($simd, $work),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $crate::simd::enter!($simd, $work),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($simd) => $crate::simd::enter!($simd, $work),
            $crate::simd::Isa::Portable($simd) => $crate::simd::enter!($simd, $work),
        }
    };
}

/// Evaluates an expression through [`Simd::enter`].
macro_rules! enter {
    ($simd:expr, $work:expr) => {
        $crate::simd::Simd::enter(
            $simd,
            #[inline(always)]
            || $work,
        )
    };
}

pub(crate) use {dispatch, enter};

impl Isa {
    /// The set that the `isa` option names, if this processor has it, with VNNI if that is
    /// allowed and present.
    pub fn named(name: &str, vnni: bool) -> Result<Self> {
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let _ = vnni;
        let widest_first = [
            #[cfg(target_arch = "x86_64")]
            ("avx512", Avx512::detect(vnni).map(Self::Avx512)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", Avx2::detect(vnni).map(Self::Avx2)),
            #[cfg(target_arch = "aarch64")]
            ("neon", Some(Self::Neon(Neon::detect(vnni)))),
            ("portable", Some(Self::Portable(Portable))),
        ];
        let mut allowed = widest_first.into_iter().filter(|(own, _)| ["auto", own].contains(&name));
        allowed.find_map(|(_, isa)| isa).ok_or_else(|| error!("this processor has no {name}"))
    }

    pub fn has_vnni(self) -> bool {
        dispatch!(self, simd => simd.vnni().is_some())
    }

    pub fn lanes(self) -> usize {
        self.widths().0
    }

    /// How many columns a panel of packed weights has.
    pub fn panel(self) -> usize {
        self.widths().1
    }

    fn widths(self) -> (usize, usize) {
        fn of<S: Simd>(_: S) -> (usize, usize) {
            (S::LANES, S::LANES * S::PANEL_VECTORS)
        }
        dispatch!(self, simd => of(simd))
    }
}

/// Asks for the cache line at `address`, which may be any address, to be brought near.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above, for every 64-bit Arm.
    unsafe {
        let address = address.addr();
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Defines methods whose bodies are intrinsics that touch no memory.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)+) => {
        $(#[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: `self` is a token or was made by one, so the processor has the instructions.
            unsafe { $body }
        })+
    };
}

/// Implements the arithmetic operators of a vector, each with one intrinsic.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ident: $($trait:ident $method:ident $intrinsic:ident),+) => {
        $(impl std::ops::$trait for $vector {
            type Output = Self;
            intrinsics! {
                fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) }
            }
        })+
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use {intrinsics, operators};
