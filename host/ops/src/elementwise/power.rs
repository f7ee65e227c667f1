//! Powers.

use std::cell::Cell;

use super::kernel::{on_numbers, zip};
use crate::framework::prelude::*;

impl Op for Pow {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_numbers(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (dtype, output) = (inputs[0].dtype, &mut outputs[0]);
        if dtype.is_float() {
            return with_float!(dtype, F => zip(inputs, output, |a: F, b| {
                if b == 2. { a * a } else { a.powf(b) }
            }));
        }
        if dtype.is_unsigned() {
            return zip(inputs, output, wrapping_power::<u64>);
        }
        let fault = Cell::new(None);
        zip(inputs, output, |base: i64, exponent| match (base, exponent) {
            (_, 0..) | (1 | -1, _) => wrapping_power(base, exponent.unsigned_abs()),
            (0, _) => {
                fault.set(Some(exponent));
                0
            }
            _ => 0,
        })?;
        match fault.get() {
            Some(exponent) => {
                bail!("integer division by zero: 0 is raised to the power {exponent}")
            }
            None => Ok(()),
        }
    }
}

fn wrapping_power<N: Number>(mut square: N, mut exponent: u64) -> N {
    let mut power = N::one();
    while exponent != 0 {
        if exponent & 1 == 1 {
            power = power.times(square);
        }
        (square, exponent) = (square.times(square), exponent >> 1);
    }
    power
}

/// The result has the base's type. Mixed operands meet in a type that holds both.
fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (base, exponent) = (cx.input(0)?, cx.input(1)?);
    [base, exponent].iter().try_for_each(|&x| shape::require_number(cx.hint(x)))?;
    let dtype = cx.dtype(base);
    let common = match cx.dtype(exponent) {
        other if other == dtype => dtype,
        _ if dtype.is_float() && dtype != DType::F64 => DType::F32,
        other if dtype.is_float() || other.is_float() => DType::F64,
        _ => DType::I64,
    };
    let operands = [cx.cast(base, common)?, cx.cast(exponent, common)?];
    let power = cx.apply(Pow, &operands)?;
    cx.cast(power, dtype)
}

core_ops!(Pow);
onnx_ops!("Pow" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_result_has_the_type_of_the_base() {
        assert_eq!(newest("Pow", &[vector(&[-2_f32]), vector(&[3_u64])]), vector(&[-8_f32]));
        assert_eq!(newest("Pow", &[vector(&[9, 10]), vector(&[0.5_f32])]), vector(&[3, 3]));
        assert_eq!(newest("Pow", &[vector(&[3_i64]), vector(&[39])]), vector(&[3_i64.pow(39)]));
    }

    #[test]
    fn a_negative_exponent_divides() {
        let y = newest("Pow", &[vector(&[1, -1, -1, 2]), vector(&[-3, -3, -2, -1])]);
        assert_eq!(y, vector(&[1, -1, 1, 0]));
        let zero = onnx("Pow", 15, Attrs::new(), &[vector(&[0]), vector(&[-2])]);
        assert_refused(zero, "0 is raised to the power -2");
    }
}
