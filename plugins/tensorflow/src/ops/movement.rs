//! Operators that move elements to fixed places.

use tenon_kit::python::rules::axial;
use tenon_kit::python::{Script, Types, literal, movement};
use tenon_plugin_api::ops::{Concat, Pad, PadMode};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, register};

use super::ALL;

const TILED: Types =
    Types(&[Types::FLOAT, Types::SIGNED, &[DType::U8, DType::U32, DType::U64, DType::BOOL]]);

register!(
    Script,
    movement::identity("tf.identity($0)"),
    movement::reorder(),
    movement::reshape(),
    movement::transpose(true),
    movement::slice(|x, axes| format!("tf.reverse({x}, {})", literal(axes))),
    movement::sizes(|_, sizes| format!("tf.cast({sizes}, tf.int64)")),
    movement::expand("tf.broadcast_to($0, $shape)"),
    movement::tile(TILED, |repeats| format!("tf.tile($0, {repeats})")),
    axial(ALL, |op: &Concat, _, layout| format!(
        "tf.concat($all, axis={})",
        layout.position(op.axis)
    )),
    movement::split(|sizes, axis| format!("tf.split($0, {sizes}, axis={axis})")),
    movement::pad(pad),
);

fn pad(op: &Pad, node: Node, pairs: &str) -> String {
    match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, None) => format!("tf.pad($0, {pairs})"),
        (PadMode::Constant, Some(_)) => format!("tf.pad($0, {pairs}, constant_values=$1)"),
        (mode, _) => format!("pad_from($0, {pairs}, \"{}\")", mode.as_str()),
    }
}
