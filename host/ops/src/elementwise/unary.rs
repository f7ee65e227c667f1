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
    }) {
        fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
            Some(&x[0] * -1)
        }
    }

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
        /// `log(u) + (x - (u - 1)) / u` for `u = 1 + x`: the second term undoes the rounding of
        /// `u`. Where it is NaN, the first needs no help.
        fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
            let u = b.with_scalar(Add, inputs[0], 1)?;
            let (log, rounded) = (b.apply(Log, &[u])?, b.with_scalar(Sub, u, 1)?);
            let lost = b.apply(Sub, &[inputs[0], rounded])?;
            let correction = b.apply(Div, &[lost, u])?;
            let corrected = b.apply(Add, &[log, correction])?;
            let usable = b.apply(Equal, &[correction, correction])?;
            b.apply_all(Where, &[usable, corrected, log]).map(Some)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn functions_have_their_known_values() {
        use std::f64::consts::{E, FRAC_PI_3, FRAC_PI_4, FRAC_PI_6, LN_2};
        #[rustfmt::skip]
        let cases = [
            ("Abs", -2., 2.), ("Neg", 2., -2.), ("Sign", -3., -1.), ("Reciprocal", 4., 0.25),
            ("Floor", -1.5, -2.), ("Ceil", -1.5, -1.), ("Round", 2.5, 2.), ("Round", -3.5, -4.),
            ("Exp", 1., E), ("Expm1", LN_2, 1.), ("Log", 2., LN_2), ("Log1p", 1., LN_2),
            ("Sqrt", 9., 3.), ("Erf", 1., 0.842_700_793),
            ("Sin", FRAC_PI_6, 0.5), ("Cos", FRAC_PI_3, 0.5), ("Tan", FRAC_PI_4, 1.),
            ("Asin", 0.5, FRAC_PI_6), ("Acos", 0.5, FRAC_PI_3), ("Atan", 1., FRAC_PI_4),
            ("Sinh", LN_2, 0.75), ("Cosh", LN_2, 1.25), ("Tanh", LN_2, 0.6),
            ("Asinh", 0.75, LN_2), ("Acosh", 1.25, LN_2), ("Atanh", 0.6, LN_2),
        ];
        for (op, x, y) in cases {
            for dtype in [DType::F32, DType::F64] {
                let [x, y] = [x, y]
                    .map(|value| vec![value, f64::NAN])
                    .map(|values| tabulate(TensorType::new(dtype, [2]), |i| values[i]).unwrap());
                assert_close(&newest(op, &[x]), &y);
            }
        }
    }

    #[test]
    fn integers_wrap_and_keep_their_type() {
        let x = [vector(&[-128_i8, -3, 0, 5])];
        assert_eq!(newest("Abs", &x), vector(&[-128_i8, 3, 0, 5]));
        assert_eq!(newest("Neg", &x), vector(&[-128_i8, 3, 0, -5]));
        assert_eq!(newest("Sign", &x), vector(&[-1_i8, -1, 0, 1]));
        assert_refused(onnx("Exp", 13, Attrs::new(), &x), "expected floats, found i8[4]");
    }

    #[test]
    fn decompositions_agree_at_the_extremes() {
        let x = [vector(&[
            f32::NEG_INFINITY,
            -2.,
            -1.,
            -0.9,
            -5e-8,
            0.,
            1e-20,
            7e-8,
            3.,
            1e30,
            f32::INFINITY,
        ])];
        assert_decomposes(Reciprocal, &x);
        assert_decomposes(Expm1, &x);
        assert_decomposes(Log1p, &x);
    }
}
