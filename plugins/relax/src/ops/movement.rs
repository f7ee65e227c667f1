//! Operators that move elements to fixed places. The host decomposes `Split`.

use tenon_kit::python::movement;
use tenon_kit::python::rules::{axial, follow, sized, working_layout};
use tenon_kit::python::{Script, list, literal};
use tenon_plugin_api::ops::{Concat, Pad, PadMode, Slice, Tile};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, register};

use super::ALL;

register!(
    Script,
    movement::identity("$0"),
    movement::reorder(),
    movement::reshape(),
    movement::transpose(true),
    sized(ALL, slice).layout(|_, group| follow(group)),
    movement::sizes(|_, sizes| format!("size_vector({sizes})")),
    movement::expand("op.broadcast_to($0, $shape)"),
    // TVM takes only numbers for the repeats.
    axial(ALL, |op: &Tile, _, layout| format!(
        "op.tile($0, {})",
        literal(&layout.permute(&op.repeats))
    )),
    axial(ALL, |op: &Concat, _, layout| format!(
        "op.concat($all, axis={})",
        layout.position(op.axis)
    )),
    movement::pad(pad),
);

fn slice(script: &mut Script, op: &Slice, node: Node) -> Result<()> {
    let layout = working_layout(node);
    let spans = movement::spans(op, node, &layout)?;
    let cut = || spans.iter().enumerate().filter(|(_, span)| !span.is_whole);
    let starts = list(cut().map(|(_, span)| script.write(&span.start)));
    let ends = list(cut().map(|(_, span)| script.write(&span.end)));
    let (axes, steps) = (list(cut().map(|it| it.0)), list(cut().map(|it| it.1.step)));
    let taken = match cut().count() {
        0 => "$0".into(),
        _ => {
            format!("op.strided_slice($0, {axes}, {starts}, {ends}, {steps}, assume_inbound=True)")
        }
    };
    let reversed = spans.iter().enumerate().filter(|(_, span)| span.is_reversed);
    let formula = reversed.fold(taken, |x, (axis, _)| format!("op.flip({x}, {axis})"));
    script.apply(node, &layout, &formula)
}

fn pad(op: &Pad, node: Node, pairs: &str) -> String {
    match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, None) => format!("pad_with($0, {pairs}, relax.const(0, $type))"),
        (PadMode::Constant, Some(_)) => format!("pad_with($0, {pairs}, $1)"),
        (mode, _) => format!("pad_from($0, {pairs}, \"{}\")", mode.as_str()),
    }
}
