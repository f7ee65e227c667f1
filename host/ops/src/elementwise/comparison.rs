//! Operators that test numbers, and give bools.

use super::kernel::{broadcast_type, compare};
use crate::framework::prelude::*;

macro_rules! comparisons {
    ($($op:ident: $test:tt, commutative: $commutative:literal, sizes: $sized:expr;)+) => {$(
        impl Op for $op {
            const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
            const KIND: Kind = Kind::Elementwise;
            const COMMUTATIVE: bool = $commutative;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                Ok(vec![broadcast_type(inputs)?.with_dtype(DType::BOOL)])
            }

            fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
                let test: fn(&Size, &Size) -> bool = $sized;
                Some(i64::from(test(&x[0], &x[1])).into())
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let output = &mut outputs[0];
                with_number!(inputs[0].dtype, N => compare(inputs, output, |a: N, b| a $test b))
            }
        }

        core_ops!($op);
        onnx_ops!($op::NAME => |cx| cx.forward($op));
    )+};
}

comparisons! {
    Equal: ==, commutative: true, sizes: |a, b| a.equals(b);
    Less: <, commutative: false, sizes: |a, b| a.is_below(b);
    LessOrEqual: <=, commutative: false, sizes: |a, b| a.at_most(b);
    Greater: >, commutative: false, sizes: |a, b| b.is_below(a);
    GreaterOrEqual: >=, commutative: false, sizes: |a, b| a.at_least(b);
}

impl Op for IsNaN {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::same_float(inputs)?;
        Ok(vec![inputs[0].with_dtype(DType::BOOL)])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => {
            let x = inputs[0].numbers::<F>()?;
            outputs[0].bytes.iter_mut().zip(&*x).for_each(|(y, x)| *y = x.is_nan().into());
        });
        Ok(())
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let ordinary = b.apply(Equal, &[inputs[0], inputs[0]])?;
        b.apply_all(Not, &[ordinary]).map(Some)
    }
}

fn lower_is_inf(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    shape::same_float(&[cx.hint(x)])?;
    match (cx.attr("detect_negative", true)?, cx.attr("detect_positive", true)?) {
        (true, true) => {
            let size = cx.apply(Abs, &[x])?;
            cx.with_scalar(Equal, size, f64::INFINITY)
        }
        (true, false) => cx.with_scalar(Equal, x, f64::NEG_INFINITY),
        (false, true) => cx.with_scalar(Equal, x, f64::INFINITY),
        (false, false) => cx.with_scalar(Greater, x, f64::INFINITY),
    }
}

core_ops!(IsNaN);

onnx_ops! {
    "IsNaN" => |cx| cx.forward(IsNaN),
    "IsInf" => lower_is_inf,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn nothing_compares_with_nan() {
        let x = [vector(&[0_f32, 1., 2., f32::NAN]), Tensor::scalar(1_f32)];
        for (op, y) in [
            ("Equal", [0, 1, 0, 0]),
            ("Less", [1, 0, 0, 0]),
            ("LessOrEqual", [1, 1, 0, 0]),
            ("Greater", [0, 0, 1, 0]),
            ("GreaterOrEqual", [0, 1, 1, 0]),
        ] {
            assert_eq!(newest(op, &x), whole(DType::BOOL, &[4], &y), "{op}");
        }
        assert_eq!(newest("IsNaN", &x[..1]), whole(DType::BOOL, &[4], &[0, 0, 0, 1]));
        assert_decomposes(IsNaN, &x[..1]);
    }

    #[test]
    fn large_integers_compare_exactly() {
        let y = newest("Less", &[vector(&[u64::MAX - 1, u64::MAX]), vector(&[u64::MAX])]);
        assert_eq!(y, whole(DType::BOOL, &[2], &[1, 0]));
    }

    #[test]
    fn each_infinity_is_detected_on_request() {
        let x = [vector(&[f64::NEG_INFINITY, f64::INFINITY, f64::NAN])];
        for (negative, positive) in [(0, 0), (0, 1), (1, 0), (1, 1_i64)] {
            let attrs =
                Attrs::new().with("detect_negative", negative).with("detect_positive", positive);
            let expected = whole(DType::BOOL, &[3], &[negative, positive, 0]);
            assert_eq!(onnx("IsInf", 20, attrs, &x).unwrap(), expected);
        }
    }
}
