//! Activation functions.

use tenon_kit::python::rules::{elementwise, map};
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::{ensure, f16, register};

use super::{FLOATS, NUMBERS};

register!(
    Script,
    map::<Relu>(NUMBERS, "F.relu($0)"),
    map::<Sigmoid>(FLOATS, "torch.sigmoid($0)"),
    elementwise(FLOATS, |op: &LeakyRelu, _| format!("F.leaky_relu($0, {})", literal(&op.alpha))),
    map::<PRelu>(NUMBERS, "torch.where($0 < 0, $0 * $1, $0)"),
    elementwise(FLOATS, |op: &Elu, _| format!("F.elu($0, {})", literal(&op.alpha))),
    elementwise(FLOATS, |op: &Clip, _| {
        format!("torch.clamp($0, {}, {})", literal(&op.min), literal(&op.max))
    })
    .check(|op, node| {
        let fits = |bound: f32| bound.is_infinite() || bound.abs() <= f16::MAX.to_f32();
        let is_narrow = node.input(0).dtype().size() == 2;
        ensure!(!is_narrow || fits(op.min) && fits(op.max), "a bound overflows f16");
        Ok(())
    }),
    elementwise(FLOATS, |op: &HardSigmoid, _| {
        format!("torch.clamp({} * $0 + {}, 0, 1)", literal(&op.alpha), literal(&op.beta))
    }),
    map::<HardSwish>(FLOATS, "F.hardswish($0)"),
    elementwise(FLOATS, |op: &Swish, _| match op.alpha {
        1.0 => "F.silu($0)".into(),
        alpha => format!("$0 * torch.sigmoid({} * $0)", literal(&alpha)),
    }),
    elementwise(FLOATS, |op: &Gelu, _| match op.approximate {
        GeluApproximation::None => "F.gelu($0)".into(),
        GeluApproximation::Tanh => "F.gelu($0, approximate=\"tanh\")".into(),
    }),
    map::<Softplus>(FLOATS, "F.softplus($0)"),
    map::<Mish>(FLOATS, "F.mish($0)"),
);
