//! The rules for moving elements that are the same in every framework.

use tenon_plugin_api::ops::{
    Expand, Identity, Pad, Reorder, Reshape, Sizes, Slice, Split, Tile, Transpose,
};
use tenon_plugin_api::sdk::{Layouts, Node};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result};

use super::rules::{Rule, custom, follow, sized, working_layout};
use super::{Script, Types, list, pad_pairs};

/// Writes `formula`, which copies `$0`.
pub fn identity(formula: &'static str) -> Rule<Identity> {
    super::rules::map(Types::ALL, formula)
}

/// Transposes, or only reshapes if no element moves.
pub fn reorder() -> Rule<Reorder> {
    custom(Types::ALL, |script, _, node| script.apply(node, node.output(0).layout(), "$0"))
}

/// Makes a vector of sizes. `expression` is given their list.
pub fn sizes(expression: fn(&Script, &str) -> String) -> Rule<Sizes> {
    Rule::sized(move |script: &mut Script, _, node| {
        let sizes = script.write_all(&node.sizes("values")?);
        script.assign(node, &Layout::plain(), &expression(script, &sizes))
    })
}

/// Writes `formula`, which broadcasts `$0` to `$shape`.
pub fn expand(formula: &'static str) -> Rule<Expand> {
    sized(Types::ALL, move |script, _, node| script.apply(node, &Layout::plain(), formula))
}

/// Repeats in any layout. `formula` is given the list of repeats.
pub fn tile(types: Types, formula: fn(&str) -> String) -> Rule<Tile> {
    let rule = sized(types, move |script, _, node| {
        let layout = working_layout(node);
        let repeats = script.write_all(&layout.permute(&node.sizes("repeats")?));
        script.apply(node, &layout, &formula(&repeats))
    });
    rule.layout(|_, group| follow(group))
}

/// Cuts in any layout. `formula` is given the list of sizes and the axis.
pub fn split(formula: fn(&str, usize) -> String) -> Rule<Split> {
    let rule = sized(Types::ALL, move |script, op: &Split, node| {
        let (layout, sizes) = (working_layout(node), script.write_all(&node.sizes("split")?));
        let only = if op.split.len() == 1 { "[0]" } else { "" };
        script.apply(node, &layout, &(formula(&sizes, layout.position(op.axis)) + only))
    });
    rule.layout(|_, group| follow(group))
}

/// Pads in any layout. `formula` is given the list with a pair for each axis.
pub fn pad(formula: fn(&Pad, Node, &str) -> String) -> Rule<Pad> {
    let rule = sized(Types::ALL, move |script, op, node| {
        let layout = working_layout(node);
        let pairs = layout.permute(&pad_pairs(&node.sizes("pads")?));
        let pairs = list(pairs.iter().map(|pair| script.write_all(pair)));
        script.apply(node, &layout, &formula(op, node, &pairs))
    });
    rule.layout(|_, group| follow(group))
}

/// Reshapes. It takes any layout that has the elements in order.
pub fn reshape() -> Rule<Reshape> {
    let rule = sized(Types::ALL, |script, _, node| {
        let (input, plain) = (node.input(0), Layout::plain());
        let is_in_order = script.same_memory(input, input.layout(), &plain);
        let operand =
            script.operand_in(input, if is_in_order { input.layout() } else { &plain })?;
        let expression = script.reshape(&operand, node.output(0), &plain);
        script.assign(node, &plain, &expression)
    });
    rule.layout(|_, group| {
        let input = group.root().input(0);
        let is_in_order = input.layout().same_memory(&Layout::plain(), input.shape());
        if is_in_order { Layouts::plain().keep(input) } else { Layouts::plain() }
    })
}

/// Transposes from whatever layout the operand has. If the framework `wants_channels_last`, a
/// transpose of an image into channels-first order becomes a change of layout, and costs nothing.
pub fn transpose(wants_channels_last: bool) -> Rule<Transpose> {
    let rule = custom(Types::ALL, |script, op: &Transpose, node| {
        let input = node.input(0);
        let operand = script.operand_in(input, input.layout())?;
        script.assign(node, &input.layout().transposed(&op.perm), &operand)
    });
    rule.layout(move |op, group| {
        let (input, output) = (group.root().input(0), group.root().output(0));
        let unmoved = input.layout().transposed(&op.perm);
        let is_image = input.rank() >= 4 && unmoved == Layout::channels_last(input.rank());
        let layout = if wants_channels_last && is_image { unmoved } else { Layout::plain() };
        Layouts::plain().keep(input).with(output, layout)
    })
}

/// The elements that a [`Slice`] takes along one axis, in ascending order.
#[derive(Clone)]
pub struct Span {
    /// The lowest index.
    pub start: Size,
    /// One more than the highest index.
    pub end: Size,
    /// The distance between indices.
    pub step: usize,
    /// Whether the result has them in descending order.
    pub is_reversed: bool,
    /// Whether they are the whole axis.
    pub is_whole: bool,
}

/// A [`Span`] for each axis, in the order `layout`.
pub fn spans(op: &Slice, node: Node, layout: &Layout) -> Result<Vec<Span>> {
    let (starts, sizes) = (node.sizes("starts")?, node.sizes("sizes")?);
    let span = |axis: usize| {
        let (first, size) = (&starts[axis], &sizes[axis]);
        let is_long = size.fixed().is_none_or(|size| size > 1);
        let step = if is_long { op.steps[axis].unsigned_abs() as usize } else { 1 };
        let is_reversed = is_long && op.steps[axis] < 0;
        let reach = (size - 1) * step;
        let start = if is_reversed { first - &reach } else { first.clone() };
        let is_whole = *size == node.input(0).size(axis);
        Span { end: &start + reach + 1, start, step, is_reversed, is_whole }
    };
    Ok(layout.order(sizes.len()).into_iter().map(span).collect())
}

/// A [`Slice`] as a Python subscript. `reverse` gives the formula that flips some axes of a tensor.
pub fn slice(reverse: fn(&str, &[usize]) -> String) -> Rule<Slice> {
    let generate = move |script: &mut Script, op: &Slice, node: Node| {
        let layout = node.output(0).layout();
        let spans = spans(op, node, layout)?;
        let mut parts = Vec::new();
        for span in &spans {
            parts.push(match span {
                Span { is_whole: true, .. } => ":".into(),
                Span { start, end, step: 1, .. } => {
                    format!("{}:{}", script.write(start), script.write(end))
                }
                Span { start, end, step, .. } => {
                    format!("{}:{}:{step}", script.write(start), script.write(end))
                }
            });
        }
        parts.truncate(parts.iter().rposition(|part| part != ":").map_or(0, |last| last + 1));
        let taken = if parts.is_empty() { "$0".into() } else { format!("$0{}", list(parts)) };
        let reversed: Vec<_> = (0..spans.len()).filter(|&axis| spans[axis].is_reversed).collect();
        let formula = if reversed.is_empty() { taken } else { reverse(&taken, &reversed) };
        script.apply(node, layout, &formula)
    };
    Rule::sized(generate).layout(|_, group| Layouts::follow(group))
}
