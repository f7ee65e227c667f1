//! Activation functions. The host decomposes the others.

use tenon_kit::python::rules::{elementwise, map};
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::register;

use super::{FLOATS, NUMBERS, WIDE_FLOATS, number};

register!(
    Script,
    map::<Relu>(NUMBERS, "relu($0)"),
    map::<Sigmoid>(FLOATS, "op.sigmoid($0)"),
    elementwise(FLOATS, |op: &LeakyRelu, _| format!("op.nn.leakyrelu($0, {})", literal(&op.alpha))),
    elementwise(WIDE_FLOATS, |op: &Clip, _| {
        format!("clip($0, {}, {})", literal(&op.min), literal(&op.max))
    }),
    elementwise(FLOATS, |op: &HardSigmoid, _| {
        format!("clip($0 * {} + {}, 0.0, 1.0)", number(op.alpha), number(op.beta))
    }),
    elementwise(FLOATS, |op: &Swish, _| match op.alpha {
        1.0 => "op.nn.silu($0)".into(),
        alpha => format!("$0 * op.sigmoid($0 * {})", number(alpha)),
    }),
    elementwise(WIDE_FLOATS, |op: &Gelu, _| match op.approximate {
        GeluApproximation::None => "op.nn.gelu($0)".into(),
        GeluApproximation::Tanh => "op.nn.gelu_tanh($0)".into(),
    }),
    map::<Softplus>(FLOATS, "softplus($0)"),
);
