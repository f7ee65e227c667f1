//! The functions of single elements that kernels apply to runs of memory.

use tenon_plugin_api::ops::{Affine, Rounding};

use super::halves::widen;
use super::normalize::for_vectors;
use super::quantize::{dequantize, quantize};
use crate::simd::{Half, Simd, Vector, math};

/// A function of one f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Clip { min: f32, max: f32 },
    Elu(f32),
    Erf,
    Exp,
    Expm1,
    Gelu,
    GeluTanh,
    HardSigmoid { alpha: f32, beta: f32 },
    HardSwish,
    LeakyRelu(f32),
    Mish,
    Neg,
    Reciprocal,
    Round,
    Sigmoid,
    Sqrt,
    Swish(f32),
    Tanh,
}

/// A function of two f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    PRelu,
}

/// A loop over `len` elements of any types: `(operands, result, len)`.
pub type Scalar = unsafe fn([*const u8; 3], *mut u8, usize);

/// A function of up to three operands.
#[derive(Clone, Copy, Debug)]
pub enum Function {
    Unary(Unary),
    Binary(Binary),
    /// `a * b + c`, rounded after each step.
    MulAdd,
    Quantize(Rounding),
    Dequantize {
        affine: Affine,
        signed: bool,
    },
    Widen(Half),
    Scalar(Scalar),
}

/// Makes a [`Function::Scalar`] from something like a closure with typed parameters.
macro_rules! scalar {
    (|$($name:ident: $type:ty),+| -> $result:ty { $body:expr }) => {{
        #[allow(unsafe_code, clippy::unnecessary_cast)]
        unsafe fn apply(operands: [*const u8; 3], result: *mut u8, len: usize) {
            let [$($name,)+ ..] = operands;
            for index in 0..len {
                // SAFETY: the caller gives `len` elements of each type.
                $(let $name = unsafe { $name.cast::<$type>().add(index).read_unaligned() };)+
                let value: $result = $body;
                // SAFETY: as above.
                unsafe { result.cast::<$result>().add(index).write_unaligned(value) };
            }
        }
        $crate::kernels::function::Function::Scalar(apply)
    }};
}

pub(crate) use scalar;

impl Unary {
    /// Applies the function. Where `self` is a constant, only its own arm is compiled.
    #[inline(always)]
    pub fn of<S: Simd>(self, simd: S, x: S::Vector) -> S::Vector {
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        match self {
            Self::Abs => x.abs(),
            Self::Clip { min, max } => x.at_least(simd.splat(min)).at_most(simd.splat(max)),
            Self::Elu(alpha) => x.if_less(zero, simd.splat(alpha) * math::expm1(simd, x), x),
            Self::Erf => math::erf(simd, x),
            Self::Exp => math::exp(simd, x),
            Self::Expm1 => math::expm1(simd, x),
            Self::Gelu => math::gelu(simd, x),
            Self::GeluTanh => math::gelu_tanh(simd, x),
            Self::HardSigmoid { alpha, beta } => math::hard_sigmoid(simd, alpha, beta, x),
            Self::HardSwish => x * math::hard_sigmoid(simd, 1.0 / 6.0, 0.5, x),
            Self::LeakyRelu(alpha) => x.if_less(zero, x * simd.splat(alpha), x),
            Self::Mish => math::mish(simd, x),
            Self::Neg => x * simd.splat(-1.0),
            Self::Reciprocal => one / x,
            Self::Round => x.round(),
            Self::Sigmoid => math::gate(simd, one, 1.0, x),
            Self::Sqrt => x.sqrt(),
            Self::Swish(alpha) => math::gate(simd, x, alpha, x),
            Self::Tanh => math::tanh(simd, x),
        }
    }

    /// Applies the function to `len` floats, perhaps in place.
    ///
    /// # Safety
    /// They must be readable at `from` and writable at `to`.
    #[inline(never)]
    pub unsafe fn map<S: Simd>(self, simd: S, from: *const f32, to: *mut f32, len: usize) {
        // One loop for each function, with no choice left inside it.
        macro_rules! loops {
            ($($function:ident $(($tuple:ident))? $({ $($field:ident),+ })?),+) => {
                match self {
                    $(Self::$function $(($tuple))? $({ $($field),+ })? => crate::simd::enter!(simd, {
                        let function = Self::$function $(($tuple))? $({ $($field),+ })?;
                        for_vectors!(at, count in 0..len, {
                            // SAFETY: the caller vouches for the `count` floats from `at` on.
                            unsafe {
                                let x = simd.load_some(from.add(at), count);
                                simd.store_some(to.add(at), count, function.of(simd, x));
                            }
                        });
                    }),)+
                }
            };
        }
        loops! {
            Abs, Clip { min, max }, Elu(alpha), Erf, Exp, Expm1, Gelu, GeluTanh,
            HardSigmoid { alpha, beta }, HardSwish, LeakyRelu(alpha), Mish, Neg, Reciprocal, Round,
            Sigmoid, Sqrt, Swish(alpha), Tanh
        }
    }
}

impl Binary {
    /// Applies the function. Where `self` is a constant, only its own arm is compiled.
    #[inline(always)]
    pub fn of<S: Simd>(self, simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::PRelu => a.if_less(simd.splat(0.0), a * b, a),
        }
    }

    /// Applies the function to `len` pairs, perhaps in place.
    ///
    /// # Safety
    /// `len` floats must be readable at each of `from` and writable at `to`.
    #[inline(never)]
    pub unsafe fn map<S: Simd>(self, simd: S, from: [*const f32; 2], to: *mut f32, len: usize) {
        macro_rules! loops {
            ($($function:ident),+) => {
                match self {
                    $(Self::$function => crate::simd::enter!(simd, {
                        for_vectors!(at, count in 0..len, {
                            // SAFETY: the caller vouches for the `count` floats from `at` on.
                            unsafe {
                                let a = simd.load_some(from[0].add(at), count);
                                let b = simd.load_some(from[1].add(at), count);
                                simd.store_some(to.add(at), count, Self::$function.of(simd, a, b));
                            }
                        });
                    }),)+
                }
            };
        }
        loops!(Add, Sub, Mul, Div, Min, Max, PRelu)
    }
}

impl Function {
    /// Applies the function to `len` elements.
    ///
    /// # Safety
    /// Each operand that it has, and the result, must hold that many of the function's types.
    #[inline(always)]
    pub unsafe fn map<S: Simd>(self, simd: S, from: [*const u8; 3], to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Unary(unary) => unary.map(simd, from[0].cast(), to.cast(), len),
                Self::Binary(binary) => {
                    binary.map(simd, [from[0].cast(), from[1].cast()], to.cast(), len);
                }
                Self::MulAdd => for_vectors!(at, count in 0..len, {
                    let load = |index: usize| from[index].cast::<f32>().add(at);
                    let product = simd.load_some(load(0), count) * simd.load_some(load(1), count);
                    let sum = product + simd.load_some(load(2), count);
                    simd.store_some(to.cast::<f32>().add(at), count, sum);
                }),
                Self::Quantize(rounding) => quantize(simd, rounding, from[0].cast(), to, len),
                Self::Dequantize { affine, signed } => {
                    dequantize(simd, affine, signed, from[0], to.cast(), len)
                }
                Self::Widen(half) => widen(simd, half, from[0].cast(), to.cast(), len),
                Self::Scalar(apply) => apply(from, to, len),
            }
        }
    }
}
