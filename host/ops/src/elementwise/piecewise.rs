//! Activation functions that are made of pieces.

use super::kernel::{map, on_floats, on_numbers, zip};
use crate::framework::prelude::*;

impl Op for Relu {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_numbers(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let output = &mut outputs[0];
        with_number!(output.dtype, N => map(inputs[0], output, |x: N| x.larger(N::default())))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        Ok(Some(vec![b.with_scalar(Max, inputs[0], 0)?]))
    }
}

impl Op for LeakyRelu {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (output, alpha) = (&mut outputs[0], self.alpha);
        with_float!(output.dtype, F => map(inputs[0], output, |x| leak(x, F::from(alpha))))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let scaled = b.with_scalar(Mul, inputs[0], self.alpha)?;
        Ok(Some(vec![below_zero(b, inputs[0], scaled)?]))
    }
}

impl Op for PRelu {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::require_broadcast("the slope", &inputs[1].shape, &inputs[0].shape)?;
        on_numbers(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_number!(inputs[0].dtype, N => zip(inputs, &mut outputs[0], leak::<N>))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let scaled = b.apply(Mul, inputs)?;
        Ok(Some(vec![below_zero(b, inputs[0], scaled)?]))
    }
}

impl Op for Elu {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => map(inputs[0], &mut outputs[0], |x: F| {
            if x < 0. { F::from(self.alpha) * x.exp_m1() } else { x }
        }))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let curve = b.apply(Expm1, inputs)?;
        let scaled = b.with_scalar(Mul, curve, self.alpha)?;
        Ok(Some(vec![below_zero(b, inputs[0], scaled)?]))
    }
}

impl Op for HardSigmoid {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => {
            let (alpha, beta) = (F::from(self.alpha), F::from(self.beta));
            map(inputs[0], &mut outputs[0], |x: F| (alpha * x + beta).clamp(0., 1.))
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let scaled = b.with_scalar(Mul, inputs[0], self.alpha)?;
        let line = b.with_scalar(Add, scaled, self.beta)?;
        b.apply_all(Clip { min: 0., max: 1. }, &[line]).map(Some)
    }
}

impl Op for HardSwish {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => map(inputs[0], &mut outputs[0], |x: F| {
            x * (x / 6. + 0.5).clamp(0., 1.)
        }))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let gate = b.apply(HardSigmoid { alpha: 1. / 6., beta: 0.5 }, inputs)?;
        b.apply_all(Mul, &[inputs[0], gate]).map(Some)
    }
}

fn leak<N: Number>(x: N, slope: N) -> N {
    if x < N::zero() { x.times(slope) } else { x }
}

/// `x < 0 ? piece : x`.
fn below_zero(b: &mut Builder, x: ValueId, piece: ValueId) -> Result<ValueId> {
    let negative = b.with_scalar(Less, x, 0)?;
    b.apply(Where, &[negative, piece, x])
}

fn lower_selu(cx: &mut Lowering) -> Result<ValueId> {
    let (alpha, gamma) = (cx.attr("alpha", 1.673_263_2)?, cx.attr("gamma", 1.050_701_f32)?);
    let elu = cx.forward(Elu { alpha })?;
    cx.with_scalar(Mul, elu, gamma)
}

fn lower_celu(cx: &mut Lowering) -> Result<ValueId> {
    let (x, alpha) = (cx.input(0)?, cx.attr("alpha", 1_f32)?);
    if alpha == 1. {
        return cx.apply(Elu { alpha }, &[x]);
    }
    let wide = cx.widen(x)?;
    let scaled = cx.with_scalar(Div, wide, alpha)?;
    let curve = cx.apply(Expm1, &[scaled])?;
    let piece = cx.with_scalar(Mul, curve, alpha)?;
    let y = below_zero(cx, wide, piece)?;
    cx.cast_like(y, x)
}

fn lower_thresholded_relu(cx: &mut Lowering) -> Result<ValueId> {
    let (x, alpha) = (cx.input(0)?, cx.attr("alpha", 1_f32)?);
    shape::same_float(&[cx.hint(x)])?;
    let (above, zero) = (cx.with_scalar(Greater, x, alpha)?, cx.scalar(0, x)?);
    cx.apply(Where, &[above, x, zero])
}

fn lower_shrink(cx: &mut Lowering) -> Result<ValueId> {
    let (given, bias, lambd) = (cx.input(0)?, cx.attr("bias", 0_f32)?, cx.attr("lambd", 0.5_f32)?);
    shape::require_number(cx.hint(given))?;
    let dtype = cx.dtype(given);
    let x = if dtype.is_float() { given } else { cx.cast(given, DType::F64)? };
    let (low, high) = (cx.with_scalar(Less, x, -lambd)?, cx.with_scalar(Greater, x, lambd)?);
    let (raised, lowered) = (cx.with_scalar(Add, x, bias)?, cx.with_scalar(Sub, x, bias)?);
    let zero = cx.scalar(0, x)?;
    let upper = cx.apply(Where, &[high, lowered, zero])?;
    let y = cx.apply(Where, &[low, raised, upper])?;
    cx.cast(y, dtype)
}

core_ops!(Relu, LeakyRelu, PRelu, Elu, HardSigmoid, HardSwish);

onnx_ops! {
    "Relu" => |cx| cx.forward(Relu),
    "PRelu" => |cx| cx.forward(PRelu),
    "HardSwish" => |cx| cx.forward(HardSwish),
    "LeakyRelu" => |cx| cx.attr("alpha", 0.01).and_then(|alpha| cx.forward(LeakyRelu { alpha })),
    "Elu" => |cx| cx.attr("alpha", 1.).and_then(|alpha| cx.forward(Elu { alpha })),
    "HardSigmoid" => |cx| {
        let (alpha, beta) = (cx.attr("alpha", 0.2)?, cx.attr("beta", 0.5)?);
        cx.forward(HardSigmoid { alpha, beta })
    },
    "Selu" => lower_selu,
    "Celu" => lower_celu,
    "ThresholdedRelu" => lower_thresholded_relu,
    "Shrink" => lower_shrink,
}

/// Both sides are rounded to the result's type, so the choice between them rounds nothing.
fn quantized_prelu(_: PRelu, cx: &mut Rewriting) -> Result<Vec<Quantized>> {
    let x = cx.operand(0);
    let (Some(input), Some(ty)) = (x.ty.as_bytes(), cx.closing().cloned()) else {
        return cx.unrounded();
    };
    let sloped = cx.binary(|a, b, output| QMul { a, b, output })?[0].value;
    let (kept, negative) = (x.convert(cx, &ty)?, cx.with_scalar(Less, x.value, input.zero_point)?);
    Ok(vec![Quantized { value: cx.apply(Where, &[negative, sloped, kept.value])?, ty }])
}

quant_rules!(Selects: Relu => |_, cx| cx.clamped(0., f32::INFINITY));
quant_rules!(Computes: LeakyRelu => |_, cx| cx.unrounded(), PRelu => quantized_prelu);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn defaults_give_the_known_values() {
        let (x, curve) = ([vector(&[-2_f32, 0.25, 4.])], (-2_f32).exp() - 1.);
        for (op, y) in [
            ("Relu", [0., 0.25, 4.]),
            ("LeakyRelu", [-0.02, 0.25, 4.]),
            ("Elu", [curve, 0.25, 4.]),
            ("Selu", [1.758_099 * curve, 0.262_675, 4.202_804]),
            ("HardSigmoid", [0.1, 0.55, 1.]),
            ("HardSwish", [-1. / 3., 3.25 / 24., 4.]),
            ("ThresholdedRelu", [0., 0., 4.]),
            ("Shrink", [-2., 0., 4.]),
        ] {
            assert_close(&newest(op, &x), &vector(&y));
        }
        let celu = onnx("Celu", 12, Attrs::new().with("alpha", 2_f32), &x).unwrap();
        assert_close(&celu, &vector(&[2. * ((-1_f32).exp() - 1.), 0.25, 4.]));
    }

    #[test]
    fn a_slope_broadcasts_one_way() {
        let (x, slope) = (tensor(&[2, 2], &[-1, -2, 3, -4]), vector(&[2, 3]));
        assert_eq!(
            newest("PRelu", &[x.clone(), slope.clone()]),
            tensor(&[2, 2], &[-2, -6, 3, -12])
        );
        let result = onnx("PRelu", 16, Attrs::new(), &[slope, x]);
        assert_refused(result, "the slope has shape [2, 2], which does not broadcast to [2]");
    }

    #[test]
    fn decompositions_agree() {
        let x = [vector(&[-90_f32, -2., 0., 0.5, 4., 100., f32::NAN])];
        assert_decomposes(Relu, &x);
        assert_decomposes(LeakyRelu { alpha: 2. }, &x);
        assert_decomposes(PRelu, &[x[0].clone(), varied(&[7])]);
        assert_decomposes(Elu { alpha: 0.5 }, &x);
        assert_decomposes(HardSigmoid { alpha: 0.3, beta: 0.1 }, &x);
        assert_decomposes(HardSwish, &x);
    }
}
