//! Reductions and scans.

use tenon_kit::python::rules::{axial, reduction};
use tenon_kit::python::{Script, Types, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, register};

use super::{ALL, NUMBERS, SUMMED, WIDE_FLOATS};

const RANKED: Types = Types(&[&[DType::F32, DType::F64, DType::I32, DType::I64]]);

register!(
    Script,
    reduction(SUMMED, |op: &ReduceSum, _, axes| reduce("sum", "$0", axes, op.keepdims)),
    reduction(WIDE_FLOATS, |op: &ReduceMean, _, axes| reduce("mean", "$0", axes, op.keepdims)),
    reduction(SUMMED, |op: &ReduceProd, _, axes| reduce("prod", "$0", axes, op.keepdims)),
    reduction(ALL, |op: &ReduceMax, node, axes| extreme("max", node, axes, op.keepdims)),
    reduction(ALL, |op: &ReduceMin, node, axes| extreme("min", node, axes, op.keepdims)),
    reduction(NUMBERS, |op: &ArgMax, _, axes| {
        arg("argmax", axes[0], op.keepdims, op.select_last_index)
    }),
    reduction(NUMBERS, |op: &ArgMin, _, axes| {
        arg("argmin", axes[0], op.keepdims, op.select_last_index)
    }),
    axial(RANKED, |op: &TopK, _, layout| {
        let (axis, largest) = (layout.position(op.axis), literal(&op.largest));
        format!("top_k($0, {}, axis={axis}, largest={largest})", op.k)
    }),
    axial(SUMMED, |op: &CumSum, _, layout| {
        let (axis, exclusive) = (layout.position(op.axis), literal(&op.exclusive));
        let flip = |x: &str| if op.reverse { format!("op.flip({x}, {axis})") } else { x.into() };
        flip(&format!("op.cumsum({}, {axis}, exclusive={exclusive})", flip("$0")))
    }),
);

fn reduce(function: &str, x: &str, axes: &[usize], keep: bool) -> String {
    let keep = if keep { ", keepdims=True" } else { "" };
    format!("op.{function}({x}, {}{keep})", literal(axes))
}

fn extreme(function: &str, node: Node, axes: &[usize], keep: bool) -> String {
    match node.input(0).dtype() {
        DType::BOOL => {
            format!("op.astype({}, $type)", reduce(function, "op.astype($0, \"int8\")", axes, keep))
        }
        dtype if dtype.is_float() => {
            let (axes, keep, largest) =
                (literal(axes), literal(&keep), literal(&(function == "max")));
            format!("extreme($0, {axes}, keepdims={keep}, largest={largest})")
        }
        _ => reduce(function, "$0", axes, keep),
    }
}

/// TVM answers -1 where no element beats the type's finite limit, and then all are equal.
fn arg(function: &str, axis: usize, keep: bool, last: bool) -> String {
    let x = if last { format!("op.flip($0, {axis})") } else { "$0".into() };
    let index = format!("relu(op.{function}({x}, {axis}, keepdims={}))", literal(&keep));
    if last { format!("last_index($0, {axis}) - {index}") } else { index }
}
