//! Operators that move elements to fixed places. The host decomposes `Split`.

use tenon_kit::python::movement::{self, Span};
use tenon_kit::python::rules::{axial, plain};
use tenon_kit::python::{Script, list, literal, pad_pairs};
use tenon_plugin_api::ops::{Concat, Expand, Pad, PadMode, Slice, Tile};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, register};

use super::ALL;

register!(
    Script,
    movement::identity("$0"),
    movement::reorder(),
    movement::reshape(),
    movement::transpose(true),
    axial(ALL, slice),
    plain::<Expand>(ALL, |_, _| "op.broadcast_to($0, $shape)".into()),
    axial(ALL, |op: &Tile, _, layout| format!(
        "op.tile($0, {})",
        literal(&layout.permute(&op.repeats))
    )),
    axial(ALL, |op: &Concat, _, layout| format!(
        "op.concat($all, axis={})",
        layout.position(op.axis)
    )),
    axial(ALL, pad),
);

fn slice(op: &Slice, node: Node, layout: &Layout) -> String {
    let spans = movement::spans(op, node, layout);
    let cut = || spans.iter().enumerate().filter(|(_, span)| !span.is_whole);
    let each = |field: fn(&Span) -> usize| list(cut().map(|(_, span)| field(span)));
    let (starts, ends, steps) = (each(|s| s.start), each(|s| s.end), each(|s| s.step));
    let taken = match cut().count() {
        0 => "$0".into(),
        _ => format!(
            "op.strided_slice($0, {}, {starts}, {ends}, {steps})",
            list(cut().map(|(axis, _)| axis))
        ),
    };
    let reversed = spans.iter().enumerate().filter(|(_, span)| span.is_reversed);
    reversed.fold(taken, |x, (axis, _)| format!("op.flip({x}, {axis})"))
}

fn pad(op: &Pad, node: Node, layout: &Layout) -> String {
    let pairs = literal(&layout.permute(&pad_pairs(&op.pads)));
    match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, None) => format!("pad_with($0, {pairs}, relax.const(0, $type))"),
        (PadMode::Constant, Some(_)) => format!("pad_with($0, {pairs}, $1)"),
        (mode, _) => format!("pad_from($0, {pairs}, \"{}\")", mode.as_str()),
    }
}
