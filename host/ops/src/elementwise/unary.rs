//! Mathematical functions of one operand.

use super::kernel::{map, on_floats, on_numbers};
use crate::framework::prelude::*;

/// Defines operators that have no attributes: the type rule, the kernel, then any other methods.
macro_rules! unary {
    ($($op:ident($infer:ident, |$x:ident, $y:ident| $kernel:expr) { $($method:item)* })+) => {$(
        impl Op for $op {
            const KIND: Kind = Kind::Elementwise;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                $infer(inputs)
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let ($x, $y) = (inputs[0], &mut outputs[0]);
                $kernel
            }

            $($method)*
        }

        core_ops!($op);
        onnx_ops!($op::NAME => |cx| cx.forward($op));
    )+};
}

/// Defines operators that apply a method of f32 and f64.
macro_rules! float_functions {
    ($($op:ident: $method:ident),+ $(,)?) => {
        unary!($($op(on_floats, |x, y| with_float!(x.dtype, F => map(x, y, F::$method))) {})+);
    };
}

float_functions! {
    Floor: floor, Ceil: ceil, Round: round_ties_even, Exp: exp, Log: ln, Sqrt: sqrt,
    Sin: sin, Cos: cos, Tan: tan, Asin: asin, Acos: acos, Atan: atan,
    Sinh: sinh, Cosh: cosh, Tanh: tanh,
}

// The standard library's inverse hyperbolic functions overflow early, so these are libm's.
unary! {
    Asinh(on_floats, |x, y| map(x, y, libm::asinh)) {}
    Acosh(on_floats, |x, y| map(x, y, libm::acosh)) {}
    Atanh(on_floats, |x, y| map(x, y, libm::atanh)) {}
    Erf(on_numbers, |x, y| with_float!(x.dtype, F => map(x, y, libm::Libm::<F>::erf))) {}
    Sign(on_numbers, |x, y| with_number!(x.dtype, N => map(x, y, sign::<N>))) {}

    Abs(on_numbers, |x, y| match x.dtype {
        dtype if dtype.is_float() => with_float!(dtype, F => map(x, y, F::abs)),
        dtype if dtype.is_signed() => map(x, y, i64::wrapping_abs),
        _ => map(x, y, |x: u64| x),
    }) {}

    Neg(on_numbers, |x, y| match x.dtype {
        dtype if dtype.is_float() => with_float!(dtype, F => map(x, y, |x: F| -x)),
        _ => map(x, y, i64::wrapping_neg),
    }) {}

    Reciprocal(on_floats, |x, y| with_float!(x.dtype, F => map(x, y, F::recip))) {
        fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
            let one = b.scalar(1, inputs[0])?;
            b.apply_all(Div, &[one, inputs[0]]).map(Some)
        }
    }

    Expm1(on_floats, |x, y| with_float!(x.dtype, F => map(x, y, F::exp_m1))) {
        /// `tanh(x / 2) * (e^x + 1)`, in which nothing cancels.
        fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
            let half = b.with_scalar(Mul, inputs[0], 0.5)?;
            let (tanh, exp) = (b.apply(Tanh, &[half])?, b.apply(Exp, inputs)?);
            let sum = b.with_scalar(Add, exp, 1)?;
            b.apply_all(Mul, &[tanh, sum]).map(Some)
        }

        fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
            node.decomposed = true;
            Ok(())
        }
    }

    Log1p(on_floats, |x, y| with_float!(x.dtype, F => map(x, y, F::ln_1p))) {
        /// `log(u) * x / (u - 1)` for `u = 1 + x`: the quotient undoes the rounding of `u`. It is
        /// NaN or infinite just where the result is `x` itself.
        fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
            let x = inputs[0];
            let u = b.with_scalar(Add, x, 1)?;
            let (log, rounded) = (b.apply(Log, &[u])?, b.with_scalar(Sub, u, 1)?);
            let correction = b.apply(Div, &[x, rounded])?;
            let corrected = b.apply(Mul, &[log, correction])?;
            let size = b.apply(Abs, &[correction])?;
            let usable = b.with_scalar(Less, size, 4)?;
            b.apply_all(Where, &[usable, corrected, x]).map(Some)
        }

        fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
            node.decomposed = true;
            Ok(())
        }
    }
}

/// Zero and NaN are their own signs.
fn sign<N: Number>(x: N) -> N {
    match x {
        _ if x > N::zero() => N::one(),
        _ if x < N::zero() => N::zero().minus(N::one()),
        _ => x,
    }
}
