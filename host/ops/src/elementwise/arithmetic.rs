//! Binary arithmetic.

use super::kernel::{broadcast_type, zip};
use crate::framework::prelude::*;

/// Defines operators that apply one of [`Number`]'s methods.
macro_rules! arithmetic {
    ($($op:ident: $method:ident, commutative: $commutative:literal, sizes: $sized:path;)+) => {$(
        impl Op for $op {
            const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
            const KIND: Kind = Kind::Elementwise;
            const COMMUTATIVE: bool = $commutative;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                Ok(vec![broadcast_type(inputs)?])
            }

            fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
                Some($sized(&x[0], &x[1]))
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                with_number!(inputs[0].dtype, N => zip(inputs, &mut outputs[0], N::$method))
            }
        }

        core_ops!($op);
    )+};
}

arithmetic! {
    Add: plus, commutative: true, sizes: std::ops::Add::add;
    Sub: minus, commutative: false, sizes: std::ops::Sub::sub;
    Mul: times, commutative: true, sizes: std::ops::Mul::mul;
    Min: smaller, commutative: true, sizes: Size::min;
    Max: larger, commutative: true, sizes: Size::max;
}

/// Lowers an operator of any number of operands to a chain of `op`.
fn lower_chain<O: Operator>(cx: &mut Lowering, op: O) -> Result<ValueId> {
    let inputs = cx.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |chain, &next| cx.apply(op.clone(), &[chain, next]))
}

fn lower_mean(cx: &mut Lowering) -> Result<ValueId> {
    let inputs = cx.inputs()?;
    let dtype = shape::same_float(&inputs.iter().map(|&x| cx.hint(x)).collect::<Vec<_>>())?;
    let mut sum = cx.widen(inputs[0])?;
    for &next in &inputs[1..] {
        let next = cx.widen(next)?;
        sum = cx.apply(Add, &[sum, next])?;
    }
    let mean = cx.with_scalar(Div, sum, inputs.len() as f64)?;
    cx.cast(mean, dtype)
}

onnx_ops! {
    "Mean" => lower_mean,
    "Add" => |cx| cx.forward(Add),
    "Sub" => |cx| cx.forward(Sub),
    "Mul" => |cx| cx.forward(Mul),
    "Min" => |cx| lower_chain(cx, Min),
    "Max" => |cx| lower_chain(cx, Max),
    "Sum" => |cx| lower_chain(cx, Add),
}

quant_rules! { Computes:
    Add => |_, cx| cx.binary(|a, b, output| QAdd { a, b, output }),
    Sub => |_, cx| cx.binary(|a, b, output| QSub { a, b, output }),
    Mul => |_, cx| cx.binary(|a, b, output| QMul { a, b, output }),
}

quant_rules!(Selects: Min => |_, cx| cx.merged(0..2), Max => |_, cx| cx.merged(0..2));

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn operands_broadcast_both_ways() {
        let inputs = [tensor(&[2, 1], &[10f32, 20.]), tensor(&[3], &[1f32, 2., 3.])];
        let difference = onnx("Sub", 14, Attrs::new(), &inputs).unwrap();
        assert_close(&difference, &tensor(&[2, 3], &[9f32, 8., 7., 19., 18., 17.]));
    }

    #[test]
    fn chains_take_any_number_of_operands() {
        let x = [vector(&[1_f32, 8.]), Tensor::scalar(2_f32), vector(&[6_f32, 5.])];
        for (op, y) in
            [("Sum", [9_f32, 15.]), ("Mean", [3., 5.]), ("Min", [1., 2.]), ("Max", [6., 8.])]
        {
            assert_eq!(newest(op, &x), vector(&y), "{op}");
            assert_eq!(newest(op, &x[..1]), x[0], "{op}");
        }
    }

    #[test]
    fn narrow_integers_wrap() {
        let sum = onnx("Add", 14, Attrs::new(), &[tensor(&[], &[127i8]), tensor(&[], &[1i8])]);
        assert_eq!(sum.unwrap(), tensor(&[], &[-128i8]));
    }

    #[test]
    fn errors_show_the_node_and_the_values() {
        let error = onnx("Add", 14, Attrs::new(), &[varied(&[2]), varied(&[3])]).unwrap_err();
        assert_eq!(error.message(), "Add `test`: shapes [[2], [3]] do not broadcast");
        let attrs = Attrs::new().with("alpha", 1f32);
        let error = onnx("Add", 14, attrs, &[varied(&[2]), varied(&[2])]).unwrap_err();
        assert_eq!(error.message(), "Add `test`: attribute `alpha` is not understood in opset 14");
    }
}
