//! Normalisations.

use tenon_kit::python::rules::{axial, custom};
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result, ensure, register};

use super::{FLOATS, bias_argument, layer_or_function, optional};

register!(
    Script,
    custom(FLOATS, batch_norm),
    custom(FLOATS, |script, op: &LayerNormalization, node| {
        let (shape, eps) = (literal(node.input(1).shape()), literal(&op.epsilon));
        let arguments = format!("{shape}, eps={eps}{}", bias_argument(node));
        let function = format!("F.layer_norm($0, {shape}, $1{}, eps={eps})", optional(node, 2));
        normalise(script, node, ("LayerNorm", &arguments), &function)
    }),
    custom(FLOATS, |script, op: &RMSNormalization, node| {
        let (shape, eps) = (literal(node.input(1).shape()), literal(&op.epsilon));
        let function = format!("F.rms_norm($0, {shape}, $1, eps={eps})");
        normalise(script, node, ("RMSNorm", &format!("{shape}, eps={eps}")), &function)
    }),
    custom(FLOATS, |script, op: &GroupNormalization, node| {
        let (groups, eps) = (op.num_groups, literal(&op.epsilon));
        let arguments = format!("{groups}, {}, eps={eps}", node.input(0).pin(1));
        let function = format!("F.group_norm($0, {groups}, $1, $2, eps={eps})");
        normalise(script, node, ("GroupNorm", &arguments), &function)
    })
    .check(|op, node| {
        let elements: Size = node.input(0).sizes().iter().product();
        ensure!(!elements.at_most(op.num_groups), "a group needs more than one element");
        Ok(())
    }),
    axial(FLOATS, |op: &Softmax, _, layout| format!(
        "F.softmax($0, dim={})",
        layout.position(op.axis)
    )),
    axial(FLOATS, |op: &LogSoftmax, _, layout| {
        format!("F.log_softmax($0, dim={})", layout.position(op.axis))
    }),
);

fn normalise(script: &mut Script, node: Node, layer: (&str, &str), function: &str) -> Result<()> {
    let formula = layer_or_function(script, node, "$0", layer, function)?;
    script.apply(node, &Layout::plain(), &formula)
}

/// The statistics stay fixed in training too, as they do where batch norm has been folded.
fn batch_norm(script: &mut Script, op: &BatchNormalization, node: Node) -> Result<()> {
    let (mean, variance) =
        (script.frozen_operand(node.input(3))?, script.frozen_operand(node.input(4))?);
    let formula =
        format!("F.batch_norm($0, {mean}, {variance}, $1, $2, eps={})", literal(&op.epsilon));
    script.apply(node, &Layout::plain(), &formula)
}
