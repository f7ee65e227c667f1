//! AVX2 with FMA: 16 registers of 8 lanes.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Half, Simd, Vector, intrinsics, operators};

/// Proof of AVX2, FMA and F16C.
#[derive(Clone, Copy, Debug)]
pub struct Avx2<const VNNI: bool = false> {
    /// Whether VNNI is there too. The parameter says whether this token uses it.
    has_vnni: bool,
}

#[derive(Clone, Copy)]
pub struct F32x8(__m256);

impl Avx2 {
    pub fn detect(vnni: bool) -> Option<Self> {
        let has_vnni = vnni && is_x86_feature_detected!("avxvnni");
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self { has_vnni })
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn first(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

#[inline]
#[target_feature(enable = "avx2")]
fn power_of_two(exponent: __m256i) -> __m256 {
    _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_add_epi32(exponent, _mm256_set1_epi32(127))))
}

// A tile fills all the registers. Given these two as intrinsics, the compiler regroups the sums and
// keeps some of them in memory.

#[inline]
#[target_feature(enable = "avx2")]
fn add_products_of_shorts(mut sums: __m256, a: __m256, b: __m256) -> __m256 {
    // SAFETY: the instructions touch only these registers.
    unsafe {
        asm!(
            "vpmaddwd {products}, {a}, {b}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums, a = in(ymm_reg) a, b = in(ymm_reg) b,
            products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_products_of_bytes(mut sums: __m256, unsigned: __m256, signed: __m256) -> __m256 {
    #[repr(align(32))]
    struct Ones([i16; 16]);
    static ONES: Ones = Ones([1; 16]);
    // SAFETY: the instructions touch only these registers, and read that constant.
    unsafe {
        asm!(
            "vpmaddubsw {products}, {unsigned}, {signed}",
            "vpmaddwd {products}, {products}, [{ones}]",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums, unsigned = in(ymm_reg) unsigned, signed = in(ymm_reg) signed,
            products = out(ymm_reg) _, ones = in(reg) ONES.0.as_ptr(),
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    sums
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Vector = F32x8;
    type Vnni = Avx2<true>;
    const LANES: usize = 8;
    const PANEL_VECTORS: usize = 2;
    const FAVOURS_SMALL_BYTES: bool = true;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_features<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the token proves the features.
        unsafe { if VNNI { with_vnni(work) } else { with_features(work) } }
    }

    #[inline(always)]
    fn vnni(self) -> Option<Avx2<true>> {
        self.has_vnni.then_some(Avx2 { has_vnni: true })
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) }
        fn dot_bytes(self, sums: F32x8, unsigned: F32x8, signed: F32x8) -> F32x8 {
            let (sums, a, b) = (sums.bits(), unsigned.bits(), signed.bits());
            if VNNI {
                return F32x8(_mm256_castsi256_ps(_mm256_dpbusd_avx_epi32(sums, a, b)));
            }
            // Widened first, since the instruction that multiplies bytes saturates.
            let low = _mm256_and_si256(a, _mm256_set1_epi16(0xff));
            let even = _mm256_madd_epi16(low, _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(b)));
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b));
            F32x8(_mm256_castsi256_ps(_mm256_add_epi32(sums, _mm256_add_epi32(even, odd))))
        }
        fn dot_small_bytes(self, sums: F32x8, unsigned: F32x8, signed: F32x8) -> F32x8 {
            F32x8(add_products_of_bytes(sums.0, unsigned.0, signed.0))
        }
        fn dot_shorts(self, sums: F32x8, a: F32x8, b: F32x8) -> F32x8 {
            F32x8(add_products_of_shorts(sums.0, a.0, b.0))
        }
        fn dot_nibbles(self, sums: F32x8, unsigned: F32x8, signed: F32x8) -> F32x8 {
            if VNNI {
                return self.dot_bytes(sums, unsigned, signed);
            }
            let pairs = _mm256_maddubs_epi16(unsigned.bits(), signed.bits());
            F32x8(_mm256_castsi256_ps(_mm256_add_epi16(sums.bits(), pairs)))
        }
        fn nibble_sums(self, sums: F32x8) -> F32x8 {
            if VNNI {
                return sums;
            }
            F32x8(_mm256_castsi256_ps(_mm256_madd_epi16(sums.bits(), _mm256_set1_epi16(1))))
        }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16, half: Half) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let bits = _mm_loadu_si128(from.cast());
            F32x8(match half {
                Half::F16 => _mm256_cvtph_ps(bits),
                Half::Bf16 => {
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits)))
                }
            })
        }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, from: *const u8) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        unsafe { F32x8(_mm256_castsi256_ps(_mm256_cvtepu8_epi16(_mm_loadu_si128(from.cast())))) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8, count: usize, signed: bool) -> F32x8 {
        // SAFETY: no more than `count` bytes are read.
        unsafe {
            let mut word = 0i64;
            if count >= 8 {
                word = from.cast::<i64>().read_unaligned();
            } else {
                from.copy_to((&raw mut word).cast(), count);
            }
            let bytes = _mm_cvtsi64_si128(word);
            let wide =
                if signed { _mm256_cvtepi8_epi32(bytes) } else { _mm256_cvtepu8_epi32(bytes) };
            F32x8(_mm256_cvtepi32_ps(wide))
        }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        unsafe { F32x8(_mm256_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: the caller vouches for the lanes that the mask keeps.
        unsafe { F32x8(_mm256_maskload_ps(from, first(count))) }
    }
}

operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps);
operators!(F32x8: Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl F32x8 {
    intrinsics! {
        fn bits(self) -> __m256i { _mm256_castps_si256(self.0) }
    }
}

impl Vector for F32x8 {
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // A masked store is slow on AMD's processors.
        // SAFETY: only `count` floats are written.
        unsafe {
            let (mut to, mut rest) = (to, _mm256_castps256_ps128(self.0));
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                to.write_unaligned(_mm_cvtss_f32(rest));
            }
        }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8, count: usize) {
        // SAFETY: no more than `count` bytes are written.
        unsafe {
            let low_bytes =
                _mm256_shuffle_epi8(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(0x0c080400));
            let halves =
                (_mm256_castsi256_si128(low_bytes), _mm256_extracti128_si256::<1>(low_bytes));
            let word = _mm_cvtsi128_si64(_mm_unpacklo_epi32(halves.0, halves.1));
            if count >= 8 {
                to.cast::<i64>().write_unaligned(word);
            } else {
                to.copy_from((&raw const word).cast(), count);
            }
        }
    }

    intrinsics! {
        fn bit_field(self, shift: usize, mask: u32) -> Self {
            let shifted = _mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(shift as i32));
            Self(_mm256_castsi256_ps(_mm256_and_si256(shifted, _mm256_set1_epi32(mask as i32))))
        }
        fn integers_plus(self, other: Self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_add_epi32(self.bits(), other.bits())))
        }
        fn integers_times(self, factor: i32) -> Self {
            Self(_mm256_castsi256_ps(_mm256_mullo_epi32(self.bits(), _mm256_set1_epi32(factor))))
        }
        fn integers_minus(self, other: Self) -> Self {
            Self(_mm256_cvtepi32_ps(_mm256_sub_epi32(self.bits(), other.bits())))
        }
        fn integers_shifted(self, bits: i32) -> Self {
            Self(_mm256_castsi256_ps(_mm256_sra_epi32(self.bits(), _mm_cvtsi32_si128(bits))))
        }
        fn shorts_mul_add(self, factor: i16, addend: Self) -> Self {
            let product = _mm256_mullo_epi16(self.bits(), _mm256_set1_epi16(factor));
            Self(_mm256_castsi256_ps(_mm256_add_epi16(product, addend.bits())))
        }
        fn split_bytes(self) -> [Self; 2] {
            let first = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13));
            let last = _mm256_add_epi8(first, _mm256_set1_epi8(2));
            let first = _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(self.bits(), first));
            let last = _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(self.bits(), last));
            [Self(_mm256_castsi256_ps(first)), Self(_mm256_castsi256_ps(last))]
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn at_least(self, bound: Self) -> Self { Self(_mm256_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm256_min_ps(bound.0, self.0)) }
        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn round(self) -> Self { Self(_mm256_round_ps::<_MM_FROUND_NO_EXC>(self.0)) }
        // In two steps, since one power of two would not have the range.
        fn scale(self, exponent: Self) -> Self {
            let whole = _mm256_cvtps_epi32(exponent.0);
            let half = _mm256_srai_epi32::<1>(whole);
            self * Self(power_of_two(half)) * Self(power_of_two(_mm256_sub_epi32(whole, half)))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)))
        }
        fn any_less(self, other: Self) -> bool {
            _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) != 0
        }
        fn if_nan(self, then: Self, otherwise: Self) -> Self {
            let nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0);
            Self(_mm256_blendv_ps(otherwise.0, then.0, nan))
        }
        fn interleave(self, other: Self) -> (Self, Self) {
            let (a, b) = (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            (Self(_mm256_permute2f128_ps::<0x20>(a, b)), Self(_mm256_permute2f128_ps::<0x31>(a, b)))
        }
        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn largest(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }
}
