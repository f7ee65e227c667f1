//! Arm's NEON: 32 registers of 4 lanes.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Half, Simd, Vector, intrinsics, operators};

/// Every 64-bit Arm has NEON, so this proves only the dot-product instructions, if `DOT`.
#[derive(Clone, Copy, Debug)]
pub struct Neon<const DOT: bool = false> {
    /// Whether they are there. The parameter says whether this token uses them.
    has_dot: bool,
}

#[derive(Clone, Copy)]
pub struct F32x4(float32x4_t);

impl Neon {
    pub fn detect(dot: bool) -> Self {
        Self { has_dot: dot && is_aarch64_feature_detected!("dotprod") }
    }
}

/// Adds the products of four pairs of i8 to each lane. Stable Rust has no intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const DOT: bool> Neon<DOT> {
    intrinsics! {
        fn dot_signed(self, sums: F32x4, a: int8x16_t, b: int8x16_t) -> F32x4 {
            if DOT {
                return F32x4::from(sdot(sums.integers(), a, b));
            }
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
            let high = vpaddlq_s16(vmull_high_s8(a, b));
            F32x4::from(vaddq_s32(sums.integers(), vpaddq_s32(low, high)))
        }
    }
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type Vector = F32x4;
    type Vnni = Neon<true>;
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 4;
    // The instructions multiply operands of one sign.
    const LOWERING: i32 = 128;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        fn as_it_is<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the token proves the feature.
        if DOT { unsafe { with_dot(work) } } else { as_it_is(work) }
    }

    #[inline(always)]
    fn vnni(self) -> Option<Neon<true>> {
        self.has_dot.then_some(Neon { has_dot: true })
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
        fn dot_bytes(self, sums: F32x4, unsigned: F32x4, signed: F32x4) -> F32x4 {
            let lost = self.dot_signed(self.splat(0.0), vdupq_n_s8(i8::MIN), signed.bytes());
            let lowered = self.dot_lowered_bytes(sums, unsigned, signed);
            F32x4::from(vsubq_s32(lowered.integers(), lost.integers()))
        }
        fn dot_lowered_bytes(self, sums: F32x4, unsigned: F32x4, signed: F32x4) -> F32x4 {
            self.dot_signed(sums, veorq_s8(unsigned.bytes(), vdupq_n_s8(i8::MIN)), signed.bytes())
        }
        fn dot_shorts(self, sums: F32x4, a: F32x4, b: F32x4) -> F32x4 {
            let (a, b) = (a.shorts(), b.shorts());
            let (low, high) = (vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            F32x4::from(vaddq_s32(sums.integers(), vpaddq_s32(low, high)))
        }
    }

    #[inline(always)]
    fn dot_nibbles(self, sums: F32x4, unsigned: F32x4, signed: F32x4) -> F32x4 {
        self.dot_signed(sums, unsigned.bytes(), signed.bytes())
    }

    #[inline(always)]
    fn nibble_sums(self, sums: F32x4) -> F32x4 {
        sums
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16, half: Half) -> F32x4 {
        // SAFETY: the caller vouches for the memory, and the conversion touches only registers.
        unsafe {
            let bits = from.cast::<uint16x4_t>().read_unaligned();
            if half == Half::Bf16 {
                return F32x4(vreinterpretq_f32_u32(vshll_n_u16::<16>(bits)));
            }
            let floats;
            asm!(
                "fcvtl {0:v}.4s, {1:v}.4h",
                out(vreg) floats, in(vreg) bits,
                options(pure, nomem, nostack, preserves_flags),
            );
            F32x4(floats)
        }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, from: *const u8) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        unsafe { F32x4(vreinterpretq_f32_u16(vmovl_u8(vld1_u8(from)))) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8, count: usize, signed: bool) -> F32x4 {
        // SAFETY: no more than `count` bytes are read.
        unsafe {
            let mut word = 0u32;
            if count >= 4 {
                word = from.cast::<u32>().read_unaligned();
            } else {
                from.copy_to((&raw mut word).cast(), count);
            }
            let shorts = match signed {
                true => vmovl_s8(vcreate_s8(word.into())),
                false => vreinterpretq_s16_u16(vmovl_u8(vcreate_u8(word.into()))),
            };
            F32x4(vcvtq_f32_s32(vmovl_s16(vget_low_s16(shorts))))
        }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { from.cast::<float32x4_t>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x4 {
        // SAFETY: only `count` floats are read.
        unsafe {
            let lane = |at: usize| if at < count { from.add(at).read_unaligned() } else { 0.0 };
            self.load([lane(0), lane(1), lane(2), 0.0].as_ptr())
        }
    }
}

operators!(F32x4: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl From<int32x4_t> for F32x4 {
    intrinsics! {
        fn from(integers: int32x4_t) -> Self { Self(vreinterpretq_f32_s32(integers)) }
    }
}

impl F32x4 {
    intrinsics! {
        fn integers(self) -> int32x4_t { vreinterpretq_s32_f32(self.0) }
        fn shorts(self) -> int16x8_t { vreinterpretq_s16_f32(self.0) }
        fn bytes(self) -> int8x16_t { vreinterpretq_s8_f32(self.0) }
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn power_of_two(exponent: int32x4_t) -> F32x4 {
    F32x4::from(vshlq_n_s32::<23>(vaddq_s32(exponent, vdupq_n_s32(127))))
}

// `at_least` and `at_most` keep their defaults: NEON's own maximum and minimum treat both operands'
// NaN alike.
impl Vector for F32x4 {
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<float32x4_t>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        let mut lanes = [0.0; 4];
        // SAFETY: only `count` floats are written.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for at in (0..3).filter(|&at| at < count) {
                to.add(at).write_unaligned(lanes[at]);
            }
        }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8, count: usize) {
        // SAFETY: no more than `count` bytes are written.
        unsafe {
            let shorts = vmovn_s32(vcvtnq_s32_f32(self.0));
            let bytes = vmovn_s16(vcombine_s16(shorts, shorts));
            let word = vget_lane_u32::<0>(vreinterpret_u32_s8(bytes));
            if count >= 4 {
                to.cast::<u32>().write_unaligned(word);
            } else {
                to.copy_from((&raw const word).cast(), count);
            }
        }
    }

    intrinsics! {
        fn bit_field(self, shift: usize, mask: u32) -> Self {
            let shifted = vshlq_u32(vreinterpretq_u32_f32(self.0), vdupq_n_s32(-(shift as i32)));
            Self(vreinterpretq_f32_u32(vandq_u32(shifted, vdupq_n_u32(mask))))
        }
        fn integers_plus(self, other: Self) -> Self {
            Self::from(vaddq_s32(self.integers(), other.integers()))
        }
        fn integers_times(self, factor: i32) -> Self {
            Self::from(vmulq_n_s32(self.integers(), factor))
        }
        fn integers_minus(self, other: Self) -> Self {
            Self(vcvtq_f32_s32(vsubq_s32(self.integers(), other.integers())))
        }
        fn integers_shifted(self, bits: i32) -> Self {
            Self::from(vshlq_s32(self.integers(), vdupq_n_s32(-bits)))
        }
        fn shorts_mul_add(self, factor: i16, addend: Self) -> Self {
            Self(vreinterpretq_f32_s16(vmlaq_n_s16(addend.shorts(), self.shorts(), factor)))
        }
        fn split_bytes(self) -> [Self; 2] {
            let low = vreinterpretq_f32_s16(vmovl_s8(vget_low_s8(self.bytes())));
            let high = vreinterpretq_f32_s16(vmovl_high_s8(self.bytes()));
            [Self(vuzp1q_f32(low, high)), Self(vuzp2q_f32(low, high))]
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(vfmaq_f32(addend.0, self.0, factor.0))
        }
        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn round(self) -> Self { Self(vrndnq_f32(self.0)) }
        // In two steps, since one power of two would not have the range.
        fn scale(self, exponent: Self) -> Self {
            let whole = vcvtq_s32_f32(exponent.0);
            let half = vshrq_n_s32::<1>(whole);
            self * power_of_two(half) * power_of_two(vsubq_s32(whole, half))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0))
        }
        fn any_less(self, other: Self) -> bool { vmaxvq_u32(vcltq_f32(self.0, other.0)) != 0 }
        fn if_nan(self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vceqq_f32(self.0, self.0), otherwise.0, then.0))
        }
        fn interleave(self, other: Self) -> (Self, Self) {
            (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)))
        }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
        fn largest(self) -> f32 { vmaxnmvq_f32(self.0) }
    }
}
