//! Operators that move elements to fixed places.

use tenon_kit::python::rules::{axial, plain};
use tenon_kit::python::{Script, Types, literal, movement, pad_pairs};
use tenon_plugin_api::ops::{Concat, Expand, Pad, PadMode, Split, Tile};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, register};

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
    plain::<Expand>(ALL, |_, _| "tf.broadcast_to($0, $shape)".into()),
    axial(TILED, |op: &Tile, _, layout| format!(
        "tf.tile($0, {})",
        literal(&layout.permute(&op.repeats))
    )),
    axial(ALL, |op: &Concat, _, layout| format!(
        "tf.concat($all, axis={})",
        layout.position(op.axis)
    )),
    axial(ALL, |op: &Split, _, layout| {
        let only = if op.split.len() == 1 { "[0]" } else { "" };
        format!("tf.split($0, {}, axis={}){only}", literal(&op.split), layout.position(op.axis))
    }),
    axial(ALL, pad),
);

fn pad(op: &Pad, node: Node, layout: &Layout) -> String {
    let pairs = literal(&layout.permute(&pad_pairs(&op.pads)));
    match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, None) => format!("tf.pad($0, {pairs})"),
        (PadMode::Constant, Some(_)) => format!("tf.pad($0, {pairs}, constant_values=$1)"),
        (mode, _) => format!("pad_from($0, {pairs}, \"{}\")", mode.as_str()),
    }
}
