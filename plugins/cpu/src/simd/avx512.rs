//! AVX-512: 32 registers of 16 lanes.

use std::arch::x86_64::*;

use super::{Half, Simd, Vector, intrinsics, operators};

/// Proof of AVX-512 F, BW, DQ and VL.
#[derive(Clone, Copy, Debug)]
pub struct Avx512<const VNNI: bool = false> {
    /// Whether VNNI is there too. The parameter says whether this token uses it.
    has_vnni: bool,
}

#[derive(Clone, Copy)]
pub struct F32x16(__m512);

impl Avx512 {
    pub fn detect(vnni: bool) -> Option<Self> {
        let has_vnni = vnni && is_x86_feature_detected!("avx512vnni");
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self { has_vnni })
    }
}

#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type Vector = F32x16;
    type Vnni = Avx512<true>;
    const LANES: usize = 16;
    const PANEL_VECTORS: usize = 4;
    const FAVOURS_SMALL_BYTES: bool = true;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_features<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the token proves the features.
        unsafe { if VNNI { with_vnni(work) } else { with_features(work) } }
    }

    #[inline(always)]
    fn vnni(self) -> Option<Avx512<true>> {
        self.has_vnni.then_some(Avx512 { has_vnni: true })
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }
        fn dot_bytes(self, sums: F32x16, unsigned: F32x16, signed: F32x16) -> F32x16 {
            let (sums, a, b) = (sums.bits(), unsigned.bits(), signed.bits());
            if VNNI {
                return F32x16(_mm512_castsi512_ps(_mm512_dpbusd_epi32(sums, a, b)));
            }
            // Widened first, since the instruction that multiplies bytes saturates.
            let low = _mm512_and_si512(a, _mm512_set1_epi16(0xff));
            let even = _mm512_madd_epi16(low, _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(b)));
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(a), _mm512_srai_epi16::<8>(b));
            F32x16(_mm512_castsi512_ps(_mm512_add_epi32(sums, _mm512_add_epi32(even, odd))))
        }
        fn dot_small_bytes(self, sums: F32x16, unsigned: F32x16, signed: F32x16) -> F32x16 {
            let pairs = _mm512_maddubs_epi16(unsigned.bits(), signed.bits());
            let products = _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
            F32x16(_mm512_castsi512_ps(_mm512_add_epi32(sums.bits(), products)))
        }
        fn dot_shorts(self, sums: F32x16, a: F32x16, b: F32x16) -> F32x16 {
            let products = _mm512_madd_epi16(a.bits(), b.bits());
            F32x16(_mm512_castsi512_ps(_mm512_add_epi32(sums.bits(), products)))
        }
        fn dot_nibbles(self, sums: F32x16, unsigned: F32x16, signed: F32x16) -> F32x16 {
            if VNNI {
                return self.dot_bytes(sums, unsigned, signed);
            }
            let pairs = _mm512_maddubs_epi16(unsigned.bits(), signed.bits());
            F32x16(_mm512_castsi512_ps(_mm512_add_epi16(sums.bits(), pairs)))
        }
        fn nibble_sums(self, sums: F32x16) -> F32x16 {
            if VNNI {
                return sums;
            }
            F32x16(_mm512_castsi512_ps(_mm512_madd_epi16(sums.bits(), _mm512_set1_epi16(1))))
        }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16, half: Half) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let bits = _mm256_loadu_si256(from.cast());
            F32x16(match half {
                Half::F16 => _mm512_cvtph_ps(bits),
                Half::Bf16 => {
                    _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits)))
                }
            })
        }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, from: *const u8) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            F32x16(_mm512_castsi512_ps(_mm512_cvtepu8_epi16(_mm256_loadu_si256(from.cast()))))
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8, count: usize, signed: bool) -> F32x16 {
        // SAFETY: no more than `count` bytes are read.
        unsafe {
            let bytes = if count >= 16 {
                _mm_loadu_si128(from.cast())
            } else {
                _mm_maskz_loadu_epi8(first(count), from.cast())
            };
            let wide =
                if signed { _mm512_cvtepi8_epi32(bytes) } else { _mm512_cvtepu8_epi32(bytes) };
            F32x16(_mm512_cvtepi32_ps(wide))
        }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        unsafe { F32x16(_mm512_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: the caller vouches for the lanes that the mask keeps.
        unsafe { F32x16(_mm512_maskz_loadu_ps(first(count), from)) }
    }
}

operators!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps);
operators!(F32x16: Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl F32x16 {
    intrinsics! {
        fn bits(self) -> __m512i { _mm512_castps_si512(self.0) }
    }
}

impl Vector for F32x16 {
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for the lanes that the mask keeps.
        unsafe { _mm512_mask_storeu_ps(to, first(count), self.0) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8, count: usize) {
        // SAFETY: no more than `count` bytes are written.
        unsafe {
            let bytes = _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(self.0));
            if count >= 16 {
                _mm_storeu_si128(to.cast(), bytes);
            } else {
                _mm_mask_storeu_epi8(to.cast(), first(count), bytes);
            }
        }
    }

    intrinsics! {
        fn bit_field(self, shift: usize, mask: u32) -> Self {
            let shifted = _mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(shift as i32));
            Self(_mm512_castsi512_ps(_mm512_and_si512(shifted, _mm512_set1_epi32(mask as i32))))
        }
        fn integers_plus(self, other: Self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_add_epi32(self.bits(), other.bits())))
        }
        fn integers_times(self, factor: i32) -> Self {
            Self(_mm512_castsi512_ps(_mm512_mullo_epi32(self.bits(), _mm512_set1_epi32(factor))))
        }
        fn integers_minus(self, other: Self) -> Self {
            Self(_mm512_cvtepi32_ps(_mm512_sub_epi32(self.bits(), other.bits())))
        }
        fn integers_shifted(self, bits: i32) -> Self {
            Self(_mm512_castsi512_ps(_mm512_sra_epi32(self.bits(), _mm_cvtsi32_si128(bits))))
        }
        fn shorts_mul_add(self, factor: i16, addend: Self) -> Self {
            let product = _mm512_mullo_epi16(self.bits(), _mm512_set1_epi16(factor));
            Self(_mm512_castsi512_ps(_mm512_add_epi16(product, addend.bits())))
        }
        fn split_bytes(self) -> [Self; 2] {
            let first = _mm512_broadcast_i32x4(_mm_setr_epi8(0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13));
            let last = _mm512_add_epi8(first, _mm512_set1_epi8(2));
            let first = _mm512_srai_epi16::<8>(_mm512_shuffle_epi8(self.bits(), first));
            let last = _mm512_srai_epi16::<8>(_mm512_shuffle_epi8(self.bits(), last));
            [Self(_mm512_castsi512_ps(first)), Self(_mm512_castsi512_ps(last))]
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_ps(bound.0, self.0)) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn round(self) -> Self { Self(_mm512_roundscale_ps::<_MM_FROUND_NO_EXC>(self.0)) }
        fn scale(self, exponent: Self) -> Self { Self(_mm512_scalef_ps(self.0, exponent.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            let less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
            Self(_mm512_mask_blend_ps(less, otherwise.0, then.0))
        }
        fn any_less(self, other: Self) -> bool {
            _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) != 0
        }
        fn if_nan(self, then: Self, otherwise: Self) -> Self {
            let nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            Self(_mm512_mask_blend_ps(nan, otherwise.0, then.0))
        }
        fn interleave(self, other: Self) -> (Self, Self) {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            let low = _mm512_permutex2var_ps(self.0, low, other.0);
            (Self(low), Self(_mm512_permutex2var_ps(self.0, high, other.0)))
        }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn largest(self) -> f32 { _mm512_reduce_max_ps(self.0) }
    }
}
