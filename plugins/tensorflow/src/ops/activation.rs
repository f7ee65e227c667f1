//! Activation functions.

use tenon_kit::python::rules::{elementwise, map};
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::register;

use super::{FLOATS, SIGNED};

register!(
    Script,
    map::<Relu>(SIGNED, "tf.nn.relu($0)"),
    map::<Sigmoid>(FLOATS, "tf.sigmoid($0)"),
    elementwise(FLOATS, |op: &LeakyRelu, _| match op.alpha {
        0.0..=1.0 => format!("tf.nn.leaky_relu($0, {})", literal(&op.alpha)),
        _ => format!("tf.where($0 < 0, {} * $0, $0)", literal(&op.alpha)),
    }),
    map::<PRelu>(SIGNED, "tf.where($0 < 0, $0 * $1, $0)"),
    elementwise(FLOATS, |op: &Elu, _| {
        format!("tf.where($0 < 0, {} * tf.math.expm1($0), $0)", literal(&op.alpha))
    }),
    elementwise(FLOATS, |op: &Clip, _| {
        format!("tf.clip_by_value($0, {}, {})", literal(&op.min), literal(&op.max))
    }),
    elementwise(FLOATS, |op: &HardSigmoid, _| {
        format!("tf.clip_by_value({} * $0 + {}, 0, 1)", literal(&op.alpha), literal(&op.beta))
    }),
    map::<HardSwish>(FLOATS, "$0 * tf.clip_by_value($0 / 6 + 0.5, 0, 1)"),
    elementwise(FLOATS, |op: &Swish, _| match op.alpha {
        1.0 => "$0 * tf.sigmoid($0)".into(),
        alpha => format!("$0 * tf.sigmoid({} * $0)", literal(&alpha)),
    }),
    elementwise(FLOATS, |op: &Gelu, _| match op.approximate {
        GeluApproximation::None => "tf.nn.gelu($0)".into(),
        GeluApproximation::Tanh => "tf.nn.gelu($0, approximate=True)".into(),
    }),
    map::<Softplus>(FLOATS, "tf.nn.softplus($0)"),
    map::<Mish>(FLOATS, "$0 * tf.tanh(tf.nn.softplus($0))"),
);
