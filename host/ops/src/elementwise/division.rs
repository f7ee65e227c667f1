//! Quotients and remainders.

use super::kernel::{on_numbers, zip};
use crate::framework::prelude::*;

impl Op for Div {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_numbers(inputs)
    }

    fn on_sizes(&self, dtype: DType, x: &[Size]) -> Option<Size> {
        (dtype.is_integer() && are_natural(x)).then(|| x[0].div_floor(&x[1]))
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (dtype, output) = (inputs[0].dtype, &mut outputs[0]);
        if dtype.is_float() {
            return with_float!(dtype, F => zip(inputs, output, |a: F, b| a / b));
        }
        check_divisor(inputs[1])?;
        with_integer!(dtype, I => zip(inputs, output, I::wrapping_div))
    }
}

impl Op for Mod {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_numbers(inputs)
    }

    fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
        are_natural(x).then(|| &x[0] - x[0].div_floor(&x[1]) * &x[1])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (dtype, output, fmod) = (inputs[0].dtype, &mut outputs[0], self.fmod);
        if dtype.is_float() {
            return with_float!(dtype, F => zip(inputs, output, |a: F, b| {
                if fmod { a % b } else { floored(a % b, b).copysign(b) }
            }));
        }
        check_divisor(inputs[1])?;
        with_integer!(dtype, I => zip(inputs, output, |a: I, b| {
            if fmod { a.wrapping_rem(b) } else { floored(a.wrapping_rem(b), b) }
        }))
    }

    /// Python's remainder of floats in terms of C's, which is all that ONNX had before opset 28.
    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        if self.fmod || !b.dtype(inputs[0]).is_float() {
            return Ok(None);
        }
        let (rest, sign) = (b.apply(Mod { fmod: true }, inputs)?, b.apply(Sign, &inputs[1..])?);
        let (signed, moved) = (b.apply(Mul, &[rest, sign])?, b.apply(Add, &[rest, inputs[1]])?);
        let opposite = b.with_scalar(Less, signed, 0)?;
        b.apply_all(Where, &[opposite, moved, rest]).map(Some)
    }

    fn export(&self, node: &mut Export, inputs: &[&TensorType]) -> Result<()> {
        node.decomposed = !self.fmod && inputs[0].dtype.is_float();
        Ok(())
    }
}

/// Whether a dividend and a divisor have the signs for which every way of rounding agrees.
fn are_natural(operands: &[Size]) -> bool {
    operands[0].at_least(0) && operands[1].at_least(1)
}

/// Moves a remainder with the dividend's sign to the divisor's side of zero.
fn floored<N: Number>(rest: N, divisor: N) -> N {
    let opposite = !rest.is_zero() && (rest < N::zero()) != (divisor < N::zero());
    if opposite { rest.plus(divisor) } else { rest }
}

fn check_divisor(divisor: View) -> Result<()> {
    match with_bits!(divisor.dtype, B => divisor.raw::<B>().iter().position(|&x| x == 0)) {
        Some(i) => {
            bail!("integer division by zero: element {i} of the {} divisor is 0", divisor.ty)
        }
        None => Ok(()),
    }
}

fn check_constant_divisor(cx: &mut Lowering) -> Result<()> {
    let (dividend, Some(divisor)) = (cx.optional(0)?, cx.optional(1)?) else { return Ok(()) };
    if !cx.dtype(divisor).is_integer() || dividend.is_some_and(|x| cx.ty(x).elements() == 0) {
        return Ok(());
    }
    match cx.if_constant(divisor)? {
        Some(divisor) => check_divisor(View::new(&divisor.aligned()?)),
        None => Ok(()),
    }
}

core_ops!(Div, Mod);
constant_checks!("Div" | "Mod" => check_constant_divisor);

onnx_ops! {
    "Div" => |cx| cx.forward(Div),
    "Mod" => |cx| {
        let fmod = cx.attr("fmod", false)?;
        cx.forward(Mod { fmod })
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn integers_round_towards_zero_and_never_overflow() {
        let x = [vector(&[7, -7, 7, i64::MIN]), vector(&[2, 2, -2, -1_i64])];
        assert_eq!(newest("Div", &x), vector(&[3, -3, -3, i64::MIN]));
        assert_eq!(newest("Mod", &x), vector(&[1, 1, -1, 0_i64]));
        let c = onnx("Mod", 13, Attrs::new().with("fmod", true), &x);
        assert_eq!(c.unwrap(), vector(&[1, -1, 1, 0_i64]));
    }

    #[test]
    fn a_floored_remainder_has_the_sign_of_the_divisor() {
        let x = [
            vector(&[-5.5_f32, 5.5, 4., -1., 1.]),
            vector(&[2_f32, -2., -2., f32::INFINITY, f32::INFINITY]),
        ];
        assert_eq!(newest("Mod", &x), vector(&[0.5_f32, -0.5, -0., f32::INFINITY, 1.]));
        assert_decomposes(Mod { fmod: false }, &x);
    }

    #[test]
    fn only_integers_cannot_be_divided_by_zero() {
        for op in ["Div", "Mod"] {
            let result = onnx(op, 14, Attrs::new(), &[vector(&[1_u8]), vector(&[1_u8, 0])]);
            assert_refused(result, "integer division by zero: element 1 of the u8[2] divisor is 0");
        }
        assert_eq!(newest("Div", &[vector(&[1_f32]), vector(&[0_f32])]), vector(&[f32::INFINITY]));
    }
}
