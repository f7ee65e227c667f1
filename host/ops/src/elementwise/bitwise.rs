//! Logic on bools, and on the bits of integers.

use super::kernel::{on_bools, on_integers, zip, zip_bits};
use crate::framework::prelude::*;

macro_rules! connectives {
    ($($op:ident: $infer:ident, $connective:tt;)+) => {$(
        impl Op for $op {
            const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
            const KIND: Kind = Kind::Elementwise;
            const COMMUTATIVE: bool = true;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                $infer(inputs)
            }

            fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
                Some((x[0].fixed()? $connective x[1].fixed()?).into())
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let output = &mut outputs[0];
                with_bits!(output.dtype, B => zip_bits(inputs, output, |a: B, b| a $connective b));
                Ok(())
            }
        }

        core_ops!($op);
        onnx_ops!($op::NAME => |cx| cx.forward($op));
    )+};
}

connectives! {
    And: on_bools, &;
    Or: on_bools, |;
    Xor: on_bools, ^;
    BitwiseAnd: on_integers, &;
    BitwiseOr: on_integers, |;
    BitwiseXor: on_integers, ^;
}

macro_rules! complements {
    ($($op:ident: $infer:ident, flips: $mask:literal;)+) => {$(
        impl Op for $op {
            const KIND: Kind = Kind::Elementwise;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                $infer(inputs)
            }

            fn on_sizes(&self, dtype: DType, x: &[Size]) -> Option<Size> {
                (dtype == DType::BOOL).then(|| Size::from(1) - &x[0])
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                outputs[0].bytes.iter_mut().zip(inputs[0].bytes).for_each(|(y, x)| *y = x ^ $mask);
                Ok(())
            }
        }

        core_ops!($op);
        onnx_ops!($op::NAME => |cx| cx.forward($op));
    )+};
}

complements! {
    Not: on_bools, flips: 1;
    BitwiseNot: on_integers, flips: 0xff;
}

impl Op for BitShift {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_integers(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        // Narrowing drops what a shift of the widened element moves past the stored width.
        with_integer!(inputs[0].dtype, I => zip(inputs, &mut outputs[0], |a: I, count| {
            let count = u32::try_from(count).unwrap_or(u32::MAX);
            match self.direction {
                ShiftDirection::Left => a.unbounded_shl(count),
                ShiftDirection::Right => a.unbounded_shr(count),
            }
        }))
    }

    fn export(&self, _: &mut Export, inputs: &[&TensorType]) -> Result<()> {
        let (dtype, opset) = (inputs[0].dtype, Export::OPSET);
        ensure!(dtype.is_unsigned(), "opset {opset} has no shift of {dtype}");
        Ok(())
    }
}

core_ops!(BitShift);

onnx_ops!("BitShift" => |cx| {
    let direction = cx.required_attr("direction")?;
    cx.forward(BitShift { direction })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn truth_tables() {
        let x = [whole(DType::BOOL, &[2, 1], &[0, 1]), whole(DType::BOOL, &[2], &[0, 1])];
        let bits = [vector(&[0b1100_i16]), vector(&[0b1010_i16])];
        for (op, table, y) in
            [("And", [0, 0, 0, 1], 8), ("Or", [0, 1, 1, 1], 14), ("Xor", [0, 1, 1, 0], 6_i16)]
        {
            assert_eq!(newest(op, &x), whole(DType::BOOL, &[2, 2], &table));
            assert_eq!(newest(&format!("Bitwise{op}"), &bits), vector(&[y]));
        }
        assert_eq!(newest("Not", &x[1..]), whole(DType::BOOL, &[2], &[1, 0]));
        assert_eq!(newest("BitwiseNot", &bits[..1]), vector(&[-13_i16]));
    }

    #[test]
    fn a_count_out_of_range_shifts_everything_out() {
        let x = [vector(&[-6_i8, -6, -6, 65, 65]), vector(&[1_i8, 8, -1, 1, 100])];
        let shift = |direction| onnx("BitShift", 28, Attrs::new().with("direction", direction), &x);
        assert_eq!(shift(ShiftDirection::Left).unwrap(), vector(&[-12_i8, 0, 0, -126, 0]));
        assert_eq!(shift(ShiftDirection::Right).unwrap(), vector(&[-3_i8, -1, -1, 32, 0]));
    }
}
