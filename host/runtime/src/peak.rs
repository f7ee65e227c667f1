//! Measures the most arithmetic that a core can do, with loops that touch no memory.
//!
//! They must not move to a crate that is optimised for size, where they run four times as slowly.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

/// Enough independent sums to hide each instruction's latency.
const SUMS: usize = 12;
const STEPS: usize = 200_000;

/// The operations in a second on one core: in f32, and on 8-bit integers.
pub fn peaks() -> [f64; 2] {
    #[cfg(target_arch = "x86_64")]
    if let Some(peaks) = x86::peaks() {
        return peaks;
    }
    let factor = black_box(0.5f32);
    [rate(8, || sums(black_box([1f32; 4]), |sum| sum.map(|it| it * factor + factor))); 2]
}

#[inline(always)]
fn sums<V: Copy>(start: V, step: impl Fn(V) -> V) {
    let mut sums = black_box([start; SUMS]);
    for _ in 0..STEPS {
        sums.iter_mut().for_each(|sum| *sum = step(*sum));
    }
    black_box(sums);
}

/// The best of a few tries of a loop whose every step does this many operations.
fn rate(operations: usize, run: impl Fn()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        run();
        start.elapsed()
    };
    (operations * SUMS * STEPS) as f64 / (0..5).map(time).min().unwrap_or_default().as_secs_f64()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{black_box, rate, sums};

    pub fn peaks() -> Option<[f64; 2]> {
        // SAFETY: each loop runs only once its instructions are known to be there.
        unsafe {
            let floats = if is_x86_feature_detected!("avx512f") {
                rate(32, || wide_floats())
            } else if is_x86_feature_detected!("fma") {
                rate(16, || floats())
            } else {
                return None;
            };
            let bytes = if is_x86_feature_detected!("avx512vnni") {
                rate(128, || wide_bytes())
            } else if is_x86_feature_detected!("avxvnni") {
                rate(64, || bytes())
            } else {
                // Each lane multiplies a pair of i16 in place of one f32.
                2. * floats
            };
            Some([floats, bytes])
        }
    }

    #[target_feature(enable = "fma")]
    fn floats() {
        let factor = black_box(_mm256_set1_ps(0.5));
        sums(factor, |sum| _mm256_fmadd_ps(sum, factor, factor));
    }

    #[target_feature(enable = "avx512f")]
    fn wide_floats() {
        let factor = black_box(_mm512_set1_ps(0.5));
        sums(factor, |sum| _mm512_fmadd_ps(sum, factor, factor));
    }

    #[target_feature(enable = "avxvnni")]
    fn bytes() {
        let factor = black_box(_mm256_set1_epi8(1));
        sums(factor, |sum| _mm256_dpbusd_avx_epi32(sum, sum, factor));
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    fn wide_bytes() {
        let factor = black_box(_mm512_set1_epi8(1));
        sums(factor, |sum| _mm512_dpbusd_epi32(sum, sum, factor));
    }
}
