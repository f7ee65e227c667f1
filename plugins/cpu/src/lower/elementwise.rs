//! Elementwise operators and activations of f32.

use tenon_plugin_api::ops::{self, GeluApproximation};
use tenon_plugin_api::sdk::OpRule;
use tenon_plugin_api::{DType, Operator, register};

use super::{Builder, float_rule};
use crate::kernels::function::{Binary, Function, Unary, scalar};
use crate::tensor::Tensor;

fn unary<O: Operator>(function: fn(&O) -> Unary) -> OpRule<Builder, O> {
    float_rule(move |builder, op, operands, _| Ok(builder.unary(function(op), &operands[0])))
}

/// A function that has no vector form, but still joins its neighbours' loop.
fn library<O: Operator>(function: Function) -> OpRule<Builder, O> {
    float_rule(move |builder, _, operands, _| {
        Ok(builder.pointwise(function, &[&operands[0]], DType::F32))
    })
}

fn power(builder: &mut Builder, base: &Tensor, exponent: &Tensor) -> Tensor {
    let constant = (exponent.elements() == 1).then(|| builder.elements::<f32>(exponent)).flatten();
    let function = match constant.as_deref() {
        Some([2.0]) => scalar!(|x: f32| -> f32 { x * x }),
        Some([3.0]) => scalar!(|x: f32| -> f32 { x * x * x }),
        _ => scalar!(|x: f32, y: f32| -> f32 { x.powf(y) }),
    };
    builder.pointwise(function, &[base, exponent], DType::F32)
}

register!(
    Builder,
    unary(|_: &ops::Relu| Unary::Clip { min: 0.0, max: f32::INFINITY }),
    unary(|op: &ops::Clip| Unary::Clip { min: op.min, max: op.max }),
    unary(|op: &ops::Elu| Unary::Elu(op.alpha)),
    unary(|op: &ops::Gelu| match op.approximate {
        GeluApproximation::None => Unary::Gelu,
        GeluApproximation::Tanh => Unary::GeluTanh,
    }),
    unary(|op: &ops::HardSigmoid| Unary::HardSigmoid { alpha: op.alpha, beta: op.beta }),
    unary(|_: &ops::HardSwish| Unary::HardSwish),
    unary(|op: &ops::LeakyRelu| Unary::LeakyRelu(op.alpha)),
    unary(|_: &ops::Mish| Unary::Mish),
    unary(|_: &ops::Sigmoid| Unary::Sigmoid),
    unary(|op: &ops::Swish| Unary::Swish(op.alpha)),
    unary(|_: &ops::Erf| Unary::Erf),
    unary(|_: &ops::Exp| Unary::Exp),
    unary(|_: &ops::Expm1| Unary::Expm1),
    unary(|_: &ops::Reciprocal| Unary::Reciprocal),
    unary(|_: &ops::Round| Unary::Round),
    unary(|_: &ops::Sqrt| Unary::Sqrt),
    unary(|_: &ops::Tanh| Unary::Tanh),
    library::<ops::Ceil>(scalar!(|x: f32| -> f32 { x.ceil() })),
    library::<ops::Floor>(scalar!(|x: f32| -> f32 { x.floor() })),
    library::<ops::Cos>(scalar!(|x: f32| -> f32 { x.cos() })),
    library::<ops::Sin>(scalar!(|x: f32| -> f32 { x.sin() })),
    library::<ops::Log>(scalar!(|x: f32| -> f32 { x.ln() })),
    library::<ops::Log1p>(scalar!(|x: f32| -> f32 { x.ln_1p() })),
    library::<ops::Softplus>(scalar!(|x: f32| -> f32 { x.max(0.0) + (-x.abs()).exp().ln_1p() })),
    float_rule(|builder, _: &ops::Div, x, _| Ok(builder.binary(Binary::Div, &x[0], &x[1]))),
    float_rule(|builder, _: &ops::PRelu, x, _| Ok(builder.binary(Binary::PRelu, &x[0], &x[1]))),
    float_rule(|builder, _: &ops::Pow, x, _| Ok(power(builder, &x[0], &x[1]))),
);
