//! Smooth activation functions, and the gated units that are made of them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::kernel::{map, on_floats};
use crate::framework::prelude::*;

/// `sqrt(2 / pi)` and the cube's weight, in Gelu's formula with tanh.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

impl Op for Sigmoid {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => map(inputs[0], &mut outputs[0], sigmoid::<F>))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let negated = b.apply(Neg, inputs)?;
        let exp = b.apply(Exp, &[negated])?;
        let sum = b.with_scalar(Add, exp, 1)?;
        b.apply_all(Reciprocal, &[sum]).map(Some)
    }
}

impl Op for Swish {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => map(inputs[0], &mut outputs[0], |x: F| {
            x * sigmoid(F::from(self.alpha) * x)
        }))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let x = inputs[0];
        let scaled = if self.alpha == 1. { x } else { b.with_scalar(Mul, x, self.alpha)? };
        let gate = b.apply(Sigmoid, &[scaled])?;
        b.apply_all(Mul, &[x, gate]).map(Some)
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

impl Op for Gelu {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    /// Both formulas are rearranged so that nothing cancels for a negative `x`.
    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => match self.approximate {
            GeluApproximation::None => map(inputs[0], &mut outputs[0], |x: F| {
                0.5 * x * libm::Libm::<F>::erfc(x * F::of(-FRAC_1_SQRT_2))
            }),
            GeluApproximation::Tanh => map(inputs[0], &mut outputs[0], |x: F| {
                x * sigmoid(F::of(2. * GELU_SCALE) * (x + F::of(GELU_CUBIC) * x * x * x))
            }),
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let x = b.widen(inputs[0])?;
        let step = match self.approximate {
            GeluApproximation::None => {
                let scaled = b.with_scalar(Mul, x, FRAC_1_SQRT_2)?;
                b.apply(Erf, &[scaled])?
            }
            GeluApproximation::Tanh => {
                let square = b.apply(Mul, &[x, x])?;
                let weighted = b.with_scalar(Mul, square, GELU_SCALE * GELU_CUBIC)?;
                let slope = b.with_scalar(Add, weighted, GELU_SCALE)?;
                let cubic = b.apply(Mul, &[x, slope])?;
                b.apply(Tanh, &[cubic])?
            }
        };
        let (half, gate) = (b.with_scalar(Mul, x, 0.5)?, b.with_scalar(Add, step, 1)?);
        let y = b.apply(Mul, &[half, gate])?;
        Ok(Some(vec![b.cast_like(y, inputs[0])?]))
    }
}

impl Op for Softplus {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => map(inputs[0], &mut outputs[0], softplus::<F>))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (ramp, size) = (b.apply(Relu, inputs)?, b.apply(Abs, inputs)?);
        let negated = b.apply(Neg, &[size])?;
        let exp = b.apply(Exp, &[negated])?;
        let bump = b.apply(Log1p, &[exp])?;
        b.apply_all(Add, &[ramp, bump]).map(Some)
    }
}

impl Op for Mish {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let output = &mut outputs[0];
        with_float!(output.dtype, F => map(inputs[0], output, |x: F| x * softplus(x).tanh()))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let soft = b.apply(Softplus, inputs)?;
        let gate = b.apply(Tanh, &[soft])?;
        b.apply_all(Mul, &[inputs[0], gate]).map(Some)
    }
}

fn sigmoid<F: Float>(x: F) -> F {
    (F::one() + (-x).exp()).recip()
}

/// In this form the exponential cannot overflow.
fn softplus<F: Float>(x: F) -> F {
    x.larger(F::zero()) + (-x.abs()).exp().ln_1p()
}

fn lower_softsign(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    shape::same_float(&[cx.hint(x)])?;
    let size = cx.apply(Abs, &[x])?;
    let divisor = cx.with_scalar(Add, size, 1)?;
    cx.apply(Div, &[x, divisor])
}

/// `activation(a) * b`, for operands of one type and shape.
fn lower_gated(cx: &mut Lowering, activation: impl Operator) -> Result<ValueId> {
    let (a, b) = (cx.input(0)?, cx.input(1)?);
    let fits = cx.dtype(a) == cx.dtype(b) && shape::are_equal(&cx.sizes(a), &cx.sizes(b));
    ensure!(fits, "the gate is {}, but the value is {}", cx.ty(a), cx.ty(b));
    let (gate, value) = (cx.widen(a)?, cx.widen(b)?);
    let gate = cx.apply(activation, &[gate])?;
    let y = cx.apply(Mul, &[gate, value])?;
    cx.cast_like(y, a)
}

fn read_gelu(cx: &mut Lowering) -> Result<Gelu> {
    Ok(Gelu { approximate: cx.attr("approximate", GeluApproximation::None)? })
}

fn read_swish(cx: &mut Lowering) -> Result<Swish> {
    Ok(Swish { alpha: cx.attr("alpha", 1.)? })
}

core_ops!(Sigmoid, Swish, Gelu, Softplus, Mish);

onnx_ops! {
    "Sigmoid" => |cx| cx.forward(Sigmoid),
    "Softplus" => |cx| cx.forward(Softplus),
    "Mish" => |cx| cx.forward(Mish),
    "Softsign" => lower_softsign,
    "Gelu" => |cx| read_gelu(cx).and_then(|gelu| cx.forward(gelu)),
    "Swish" => |cx| read_swish(cx).and_then(|swish| cx.forward(swish)),
    "GeGLU" => |cx| read_gelu(cx).and_then(|gelu| lower_gated(cx, gelu)),
    "SwiGLU" => |cx| read_swish(cx).and_then(|swish| lower_gated(cx, swish)),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn known_values_hold_far_from_zero() {
        let x = [vector(&[-200_f32, 1., 200.])];
        for (op, y) in [
            ("Sigmoid", [0_f32, 0.731_059, 1.]),
            ("Swish", [0., 0.731_059, 200.]),
            ("Gelu", [0., 0.841_345, 200.]),
            ("Softplus", [0., 1.313_262, 200.]),
            ("Mish", [0., 0.865_098, 200.]),
            ("Softsign", [-200. / 201., 0.5, 200. / 201.]),
        ] {
            assert_close(&newest(op, &x), &vector(&y));
        }
        let tanh = onnx("Gelu", 20, Attrs::new().with("approximate", GeluApproximation::Tanh), &x);
        assert_close(&tanh.unwrap(), &vector(&[0_f32, 0.841_192, 200.]));
    }

    #[test]
    fn gated_units_do_not_broadcast() {
        let x = [vector(&[1_f32]), vector(&[2_f32])];
        assert_close(&newest("GeGLU", &x), &vector(&[2. * 0.841_345_f32]));
        assert_close(&newest("SwiGLU", &x), &vector(&[2. * 0.731_059_f32]));
        let result = onnx("SwiGLU", 28, Attrs::new(), &[varied(&[2]), varied(&[1])]);
        assert_refused(result, "the gate is f32[2], but the value is f32[1]");
    }

    #[test]
    fn decompositions_agree() {
        let x = [vector(&[-200_f32, -2., 0., 0.5, 4., 200., f32::NAN])];
        assert_decomposes(Sigmoid, &x);
        assert_decomposes(Swish { alpha: 1.7 }, &x);
        assert_decomposes(Gelu { approximate: GeluApproximation::None }, &x);
        assert_decomposes(Gelu { approximate: GeluApproximation::Tanh }, &x);
        assert_decomposes(Softplus, &x);
        assert_decomposes(Mish, &x);
    }
}
