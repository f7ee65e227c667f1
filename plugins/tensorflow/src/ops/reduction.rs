//! Reductions and scans.

use tenon_kit::python::rules::{axial, reduction, require_elements};
use tenon_kit::python::{Script, Types, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, register};

use super::{ALL, NUMBERS, WIDE_FLOATS};

const SUMMED: Types = Types(&[&[DType::F32, DType::F64], Types::SIGNED, Types::UNSIGNED]);

register!(
    Script,
    reduction(SUMMED, |op: &ReduceSum, _, axes| reduce("sum", axes, op.keepdims)),
    reduction(WIDE_FLOATS, |op: &ReduceMean, _, axes| reduce("mean", axes, op.keepdims)),
    reduction(SUMMED, |op: &ReduceProd, _, axes| reduce("prod", axes, op.keepdims)),
    reduction(ALL, |op: &ReduceMax, node, axes| {
        reduce(if is_bool(node) { "any" } else { "max" }, axes, op.keepdims)
    }),
    reduction(ALL, |op: &ReduceMin, node, axes| {
        reduce(if is_bool(node) { "all" } else { "min" }, axes, op.keepdims)
    }),
    reduction(NUMBERS, |op: &ArgMax, _, axes| {
        arg("argmax", axes[0], op.keepdims, op.select_last_index)
    }),
    reduction(NUMBERS, |op: &ArgMin, _, axes| {
        arg("argmin", axes[0], op.keepdims, op.select_last_index)
    }),
    axial(NUMBERS, |op: &CumSum, _, layout| {
        let exclusive = if op.exclusive { ", exclusive=True" } else { "" };
        let reverse = if op.reverse { ", reverse=True" } else { "" };
        format!("tf.cumsum($0, axis={}{exclusive}{reverse})", layout.position(op.axis))
    }),
    axial(NUMBERS, |op: &TopK, _, layout| {
        let (axis, largest) = (layout.position(op.axis), literal(&op.largest));
        format!("top_k($0, {}, axis={axis}, largest={largest})", op.k)
    })
    .check(require_elements),
);

fn is_bool(node: Node) -> bool {
    node.input(0).dtype() == DType::BOOL
}

fn reduce(function: &str, axes: &[usize], keep: bool) -> String {
    let keep = if keep { ", keepdims=True" } else { "" };
    format!("tf.reduce_{function}($0, {}{keep})", literal(axes))
}

fn arg(function: &str, axis: usize, keep: bool, last: bool) -> String {
    let index = match last {
        true => format!(
            "tf.shape($0, tf.int64)[{axis}] - 1 - tf.{function}(tf.reverse($0, [{axis}]), {axis})"
        ),
        false => format!("tf.{function}($0, {axis})"),
    };
    if keep { format!("tf.expand_dims({index}, {axis})") } else { index }
}
