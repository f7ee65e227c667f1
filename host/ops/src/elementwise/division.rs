//! Quotients and remainders.

use super::kernel::{on_numbers, zip};
use crate::framework::prelude::*;

impl Op for Div {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_numbers(inputs)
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

core_ops!(Div, Mod);

onnx_ops! {
    "Div" => |cx| cx.forward(Div),
    "Mod" => |cx| {
        let fmod = cx.attr("fmod", false)?;
        cx.forward(Mod { fmod })
    },
}
