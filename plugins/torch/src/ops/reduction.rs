//! Reductions and scans.

use tenon_kit::python::rules::{axial, reduction, require_elements};
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::register;
use tenon_plugin_api::sdk::Node;

use super::{FLOATS, NUMBERS, NUMBERS_AND_BOOL};

register!(
    Script,
    reduction(NUMBERS, |op: &ReduceSum, node, axes| {
        format!("$0.sum({}{})", dims(axes, op.keepdims), same_type(node))
    }),
    reduction(FLOATS, |op: &ReduceMean, _, axes| format!("$0.mean({})", dims(axes, op.keepdims))),
    reduction(NUMBERS, |op: &ReduceProd, node, axes| {
        let product = |axis| format!(".prod({axis}{}{})", keepdim(op.keepdims), same_type(node));
        format!("$0{}", axes.iter().rev().map(product).collect::<String>())
    }),
    reduction(NUMBERS_AND_BOOL, |op: &ReduceMax, _, axes| format!(
        "$0.amax({})",
        dims(axes, op.keepdims)
    ))
    .check(require_elements),
    reduction(NUMBERS_AND_BOOL, |op: &ReduceMin, _, axes| format!(
        "$0.amin({})",
        dims(axes, op.keepdims)
    ))
    .check(require_elements),
    reduction(NUMBERS, |op: &ArgMax, _, axes| arg(
        "argmax",
        axes[0],
        op.keepdims,
        op.select_last_index
    )),
    reduction(NUMBERS, |op: &ArgMin, _, axes| arg(
        "argmin",
        axes[0],
        op.keepdims,
        op.select_last_index
    )),
    axial(NUMBERS, |op: &CumSum, node, layout| {
        let axis = layout.position(op.axis);
        let flip = if op.reverse { format!(".flip({axis})") } else { String::new() };
        match op.exclusive {
            true => format!("exclusive_cumsum($0{flip}, {axis}){flip}"),
            false => format!("$0{flip}.cumsum({axis}{}){flip}", same_type(node)),
        }
    })
    .check(require_elements),
    axial(NUMBERS, |op: &TopK, _, layout| {
        let (axis, largest) = (layout.position(op.axis), literal(&op.largest));
        format!("top_k($0, {}, dim={axis}, largest={largest})", op.k)
    }),
);

fn dims(axes: &[usize], keep: bool) -> String {
    format!("{}{}", literal(axes), keepdim(keep))
}

fn keepdim(keep: bool) -> &'static str {
    if keep { ", keepdim=True" } else { "" }
}

/// PyTorch would widen an integer result to int64.
fn same_type(node: Node) -> &'static str {
    if node.input(0).dtype().is_float() { "" } else { ", dtype=$type" }
}

fn arg(method: &str, axis: usize, keep: bool, last: bool) -> String {
    let call = format!("{method}({axis}{})", keepdim(keep));
    if last {
        format!("$0.shape[{axis}] - 1 - $0.flip({axis}).{call}")
    } else {
        format!("$0.{call}")
    }
}
