//! Normalisations. The host decomposes the others.

use tenon_kit::python::rules::{axial, plain};
use tenon_kit::python::{Script, Types, list, literal};
use tenon_plugin_api::ops::{LayerNormalization, LogSoftmax, Softmax};
use tenon_plugin_api::{DType, register};

use super::WIDE_FLOATS;

register!(
    Script,
    plain(Types(&[&[DType::F32]]), |op: &LayerNormalization, node| {
        let (axes, epsilon) = (list(op.axis..node.input(0).rank()), literal(&op.epsilon));
        let bias = if node.optional_input(2).is_some() { "$2" } else { "op.zeros_like($1)" };
        format!("op.nn.layer_norm($0, $1, {bias}, {axes}, {epsilon})")
    }),
    axial(WIDE_FLOATS, |op: &Softmax, _, layout| {
        format!("op.nn.softmax($0, axis={})", layout.position(op.axis))
    }),
    axial(WIDE_FLOATS, |op: &LogSoftmax, _, layout| {
        format!("op.nn.log_softmax($0, axis={})", layout.position(op.axis))
    }),
);
