//! Transcendental functions of vectors. All pass NaN through and have their limits at infinity.
//!
//! The polynomials are minimax fits, with the constant term first.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use super::{Simd, Vector};

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::Vector, terms: [f32; N]) -> S::Vector {
    let mut sum = simd.splat(terms[N - 1]);
    for &term in terms[..N - 1].iter().rev() {
        sum = sum.mul_add(x, simd.splat(term));
    }
    sum
}

/// `2^x` for `x` from -0.5 to 0.5, with a relative error of 1e-7.
#[inline(always)]
fn exp2_near_zero<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    polynomial(simd, x, [1.0, LN_2, 0.24022242, 0.055507336, 0.00967152, 0.001326475])
}

/// `2^x` for `x` up to 128. It is zero below -126.5, and infinite above 127.5.
#[inline(always)]
pub fn exp2<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // Adding this rounds `x`, and leaves the exponent of its power of two in the lowest bits.
    let shifter = simd.splat((3 << 22) as f32 + 127.0);
    let x = x.at_least(simd.splat(-127.0));
    let shifted = x + shifter;
    exp2_near_zero(simd, x - (shifted - shifter)) * shifted.integers_times(1 << 23)
}

#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // The logarithm of two in two parts, of which the first multiplies exactly.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.1219444e-4];
    let x = x.at_least(simd.splat(-128.0)).at_most(simd.splat(128.0));
    let whole = (x * simd.splat(LOG2_E)).round();
    let rest = whole.mul_add(simd.splat(-LN_2_PARTS[0]), x);
    let rest = whole.mul_add(simd.splat(-LN_2_PARTS[1]), rest);
    exp2_near_zero(simd, rest * simd.splat(LOG2_E)).scale(whole)
}

#[inline(always)]
pub fn expm1<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let series = polynomial(simd, x, [1.0, 0.5, 1. / 6., 1. / 24., 1. / 120., 1. / 720.]);
    x.abs().if_less(simd.splat(0.25), x * series, exp(simd, x) - simd.splat(1.0))
}

/// `numerator * sigmoid(slope * x)`.
#[inline(always)]
pub fn gate<S: Simd>(simd: S, numerator: S::Vector, slope: f32, x: S::Vector) -> S::Vector {
    let exponent = (x * simd.splat(-slope * LOG2_E)).at_most(simd.splat(128.0));
    numerator / (simd.splat(1.0) + exp2(simd, exponent))
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let grown = expm1(simd, (x + x).at_most(simd.splat(40.0)));
    grown / (grown + simd.splat(2.0))
}

#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // The logarithm to base two of erfc(t / sqrt(2)), divided by t.
    const TAIL: [f32; 8] = [
        -1.151106,
        -0.45919827,
        -0.052533615,
        0.0071268673,
        -0.00019170535,
        -0.00016129311,
        3.373767e-5,
        -2.3349373e-6,
    ];
    let (t, one) = (x.abs() * simd.splat(SQRT_2), simd.splat(1.0));
    let tail = exp2(simd, t * polynomial(simd, t, TAIL));
    let series = polynomial(simd, x * x, [1.0, -1. / 3., 0.1, -1. / 42., 1. / 216.]);
    let near_zero = x * simd.splat(FRAC_2_SQRT_PI) * series;
    t.if_less(simd.splat(0.5), near_zero, x.if_less(simd.splat(0.0), tail - one, one - tail))
}

/// The exact Gelu, with an absolute error below 1e-6.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // The logarithm to base two of the normal distribution's tail.
    const TAIL: [f32; 6] =
        [-1.0, -1.1510701, -0.45936817, -0.052388065, 0.00730068, -0.00050287094];
    let tail = exp2(simd, polynomial(simd, x.abs(), TAIL));
    x * x.if_less(simd.splat(0.0), tail, simd.splat(1.0) - tail)
}

#[inline(always)]
pub fn gelu_tanh<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let cubic = x * polynomial(simd, x * x, [1.0, 0.044715]);
    gate(simd, x, SQRT_2 * FRAC_2_SQRT_PI, cubic)
}

#[inline(always)]
pub fn mish<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let (power, two) = (exp(simd, x.at_most(simd.splat(20.0))), simd.splat(2.0));
    let grown = power * (power + two);
    x * (grown / (grown + two))
}

#[inline(always)]
pub fn hard_sigmoid<S: Simd>(simd: S, alpha: f32, beta: f32, x: S::Vector) -> S::Vector {
    polynomial(simd, x, [beta, alpha]).at_least(simd.splat(0.0)).at_most(simd.splat(1.0))
}
