//! Arrays of four lanes, which the compiler maps to whatever the target always has.

use bytemuck::cast;
use tenon_plugin_api::{bf16, f16};

use super::{Half, Simd, Vector};

/// The token that needs no proof.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct F32x4([f32; 4]);

/// The vector whose lane `$lane` is `$value`.
macro_rules! lanes {
    ($lane:ident => $value:expr) => {{
        let at = |$lane: usize| $value;
        F32x4([at(0), at(1), at(2), at(3)])
    }};
}

impl Simd for Portable {
    type Vector = F32x4;
    type Vnni = Self;
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 2;

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x4 {
        F32x4([value; 4])
    }

    fn vnni(self) -> Option<Self> {
        None
    }

    #[inline(always)]
    fn dot_bytes(self, sums: F32x4, unsigned: F32x4, signed: F32x4) -> F32x4 {
        let dot = |a: f32, b: f32| -> i32 {
            let pairs = a.to_ne_bytes().into_iter().zip(b.to_ne_bytes());
            pairs.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum()
        };
        lanes!(i => from_integer(sums.integer(i).wrapping_add(dot(unsigned.0[i], signed.0[i]))))
    }

    #[inline(always)]
    fn dot_shorts(self, sums: F32x4, a: F32x4, b: F32x4) -> F32x4 {
        let dot = |[a, b]: [[i16; 2]; 2]| {
            (i32::from(a[0]) * i32::from(b[0])).wrapping_add(i32::from(a[1]) * i32::from(b[1]))
        };
        lanes!(i => from_integer(sums.integer(i).wrapping_add(dot(cast([a.0[i], b.0[i]])))))
    }

    #[inline(always)]
    fn dot_nibbles(self, sums: F32x4, unsigned: F32x4, signed: F32x4) -> F32x4 {
        self.dot_bytes(sums, unsigned, signed)
    }

    #[inline(always)]
    fn nibble_sums(self, sums: F32x4) -> F32x4 {
        sums
    }

    #[inline]
    unsafe fn load_halves(self, from: *const u16, half: Half) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        let bits = unsafe { from.cast::<[u16; 4]>().read_unaligned() };
        F32x4(match half {
            Half::F16 => bits.map(|bits| f16::from_bits(bits).to_f32()),
            Half::Bf16 => bits.map(|bits| bf16::from_bits(bits).to_f32()),
        })
    }

    #[inline(always)]
    unsafe fn load_shorts(self, from: *const u8) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(cast(unsafe { from.cast::<[u8; 8]>().read() }.map(i16::from)))
    }

    #[inline]
    unsafe fn load_bytes(self, from: *const u8, count: usize, signed: bool) -> F32x4 {
        // SAFETY: the caller vouches for `count` bytes.
        let byte = |at| if at < count { unsafe { from.add(at).read() } } else { 0 };
        lanes!(i => if signed { f32::from(byte(i) as i8) } else { f32::from(byte(i)) })
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { from.cast::<[f32; 4]>().read_unaligned() })
    }

    #[inline]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x4 {
        let mut lanes = [0.0f32; 4];
        // SAFETY: the caller vouches for `count` floats, which is fewer than four.
        unsafe { from.cast::<u8>().copy_to(lanes.as_mut_ptr().cast(), 4 * count) };
        F32x4(lanes)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),+) => {
        $(impl std::ops::$trait for F32x4 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                lanes!(i => self.0[i].$method(other.0[i]))
            }
        })+
    };
}

operators!(Add add, Sub sub, Mul mul, Div div);

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) << 23) as u32)
}

#[inline(always)]
fn from_integer(bits: i32) -> f32 {
    f32::from_bits(bits as u32)
}

impl F32x4 {
    #[inline(always)]
    fn integer(self, lane: usize) -> i32 {
        self.0[lane].to_bits() as i32
    }
}

impl Vector for F32x4 {
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; 4]>().write_unaligned(self.0) }
    }

    #[inline]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` floats, which is fewer than four.
        unsafe { to.cast::<u8>().copy_from(self.0.as_ptr().cast(), 4 * count) }
    }

    #[inline]
    unsafe fn store_bytes(self, to: *mut u8, count: usize) {
        for (at, lane) in self.round().0.into_iter().take(count).enumerate() {
            // SAFETY: the caller vouches for `count` bytes.
            unsafe { to.add(at).write(lane as i32 as u8) };
        }
    }

    #[inline(always)]
    fn bit_field(self, shift: usize, mask: u32) -> Self {
        lanes!(i => f32::from_bits(self.0[i].to_bits() >> shift & mask))
    }

    #[inline(always)]
    fn integers_plus(self, other: Self) -> Self {
        lanes!(i => from_integer(self.integer(i).wrapping_add(other.integer(i))))
    }

    #[inline(always)]
    fn integers_times(self, factor: i32) -> Self {
        lanes!(i => from_integer(self.integer(i).wrapping_mul(factor)))
    }

    #[inline(always)]
    fn integers_minus(self, other: Self) -> Self {
        lanes!(i => self.integer(i).wrapping_sub(other.integer(i)) as f32)
    }

    #[inline(always)]
    fn integers_shifted(self, bits: i32) -> Self {
        lanes!(i => from_integer(self.integer(i) >> bits))
    }

    #[inline(always)]
    fn shorts_mul_add(self, factor: i16, addend: Self) -> Self {
        let [own, addend]: [[i16; 8]; 2] = cast([self.0, addend.0]);
        let sum = |at: usize| own[at].wrapping_mul(factor).wrapping_add(addend[at]);
        Self(cast::<[i16; 8], _>(std::array::from_fn(sum)))
    }

    #[inline(always)]
    fn split_bytes(self) -> [Self; 2] {
        let pairs: [[[i8; 2]; 2]; 4] = cast(self.0);
        [0, 1].map(|half| lanes!(i => cast(pairs[i][half].map(i16::from))))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // The fused operation may be a call into the C library.
        self * factor + addend
    }

    #[inline(always)]
    fn abs(self) -> Self {
        lanes!(i => self.0[i].abs())
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        lanes!(i => self.0[i].sqrt())
    }

    #[inline(always)]
    fn round(self) -> Self {
        lanes!(i => self.0[i].round_ties_even())
    }

    #[inline(always)]
    fn scale(self, exponent: Self) -> Self {
        // In two steps, since one power of two would not have the range.
        let scale = |x: f32, by: i32| x * power_of_two(by >> 1) * power_of_two(by - (by >> 1));
        lanes!(i => scale(self.0[i], exponent.0[i] as i32))
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanes!(i => if self.0[i] < other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline(always)]
    fn any_less(self, other: Self) -> bool {
        self.0.iter().zip(other.0).fold(false, |any, (&own, other)| any | (own < other))
    }

    #[inline(always)]
    fn if_nan(self, then: Self, otherwise: Self) -> Self {
        lanes!(i => if self.0[i].is_nan() { then.0[i] } else { otherwise.0[i] })
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let (a, b) = (self.0, other.0);
        (Self([a[0], b[0], a[1], b[1]]), Self([a[2], b[2], a[3], b[3]]))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        (self.0[0] + self.0[2]) + (self.0[1] + self.0[3])
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0[0].max(self.0[2]).max(self.0[1].max(self.0[3]))
    }
}
