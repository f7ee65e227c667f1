//! Normalisations. The host decomposes the others.

use tenon_kit::python::rules::{axial, channels_last, plain};
use tenon_kit::python::{Script, list, literal};
use tenon_plugin_api::ops::{BatchNormalization, LayerNormalization, LogSoftmax, Softmax};
use tenon_plugin_api::register;
use tenon_plugin_api::sdk::Node;

use super::{FLOATS, WIDE_FLOATS};

register!(
    Script,
    channels_last(FLOATS, |script, op: &BatchNormalization, node, x| {
        let (scale, bias) = (script.operand(node.input(1))?, script.operand(node.input(2))?);
        let mean = script.frozen_operand(node.input(3))?;
        let (variance, epsilon) = (script.frozen_operand(node.input(4))?, literal(&op.epsilon));
        Ok(format!(
            "tf.nn.batch_normalization({x}, {mean}, {variance}, {bias}, {scale}, {epsilon})"
        ))
    }),
    plain(WIDE_FLOATS, |op: &LayerNormalization, node| {
        let (axes, epsilon) = (list(op.axis..node.input(0).rank()), literal(&op.epsilon));
        let bias = if node.optional_input(2).is_some() { " + $2" } else { "" };
        format!("layer_norm($0, {axes}, {epsilon}) * $1{bias}")
    }),
    axial(FLOATS, |op: &Softmax, node, layout| along("softmax", node, layout.position(op.axis))),
    axial(FLOATS, |op: &LogSoftmax, node, layout| along(
        "log_softmax",
        node,
        layout.position(op.axis)
    )),
);

fn along(function: &str, node: Node, axis: usize) -> String {
    match axis + 1 == node.input(0).rank() {
        true => format!("tf.nn.{function}($0)"),
        false => format!("tf.nn.{function}($0, axis={axis})"),
    }
}
