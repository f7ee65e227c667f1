//! The rules for moving elements that are the same in every framework.

use tenon_plugin_api::Layout;
use tenon_plugin_api::ops::{Identity, Reorder, Reshape, Slice, Transpose};
use tenon_plugin_api::sdk::{Layouts, Node};

use super::rules::{Rule, custom};
use super::{Script, Types};

/// Writes `formula`, which copies `$0`.
pub fn identity(formula: &'static str) -> Rule<Identity> {
    super::rules::map(Types::ALL, formula)
}

/// Transposes, or only reshapes if no element moves.
pub fn reorder() -> Rule<Reorder> {
    custom(Types::ALL, |script, _, node| script.apply(node, node.output(0).layout(), "$0"))
}

/// Reshapes, with -1 for a free axis. It takes any layout that has the elements in order.
pub fn reshape() -> Rule<Reshape> {
    let rule = custom(Types::ALL, |script, _, node| {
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
    pub start: usize,
    /// One more than the highest index.
    pub end: usize,
    /// The distance between indices.
    pub step: usize,
    /// Whether the result has them in descending order.
    pub is_reversed: bool,
    /// Whether they are the whole axis.
    pub is_whole: bool,
}

/// A [`Span`] for each axis, in the order `layout`.
pub fn spans(op: &Slice, node: Node, layout: &Layout) -> Vec<Span> {
    let span = |axis: usize| {
        let (first, size) = (op.starts[axis], op.sizes[axis]);
        let step = if size > 1 { op.steps[axis].unsigned_abs() as usize } else { 1 };
        let is_reversed = size > 1 && op.steps[axis] < 0;
        let reach = size.saturating_sub(1) * step;
        let start = if is_reversed { first - reach } else { first };
        let is_whole = size == node.input(0).shape()[axis];
        Span { start, end: start + reach + size.min(1), step, is_reversed, is_whole }
    };
    layout.order(op.sizes.len()).into_iter().map(span).collect()
}

/// A [`Slice`] as a Python subscript. `reverse` gives the formula that flips some axes of a tensor.
pub fn slice(reverse: fn(&str, &[usize]) -> String) -> Rule<Slice> {
    let generate = move |script: &mut Script, op: &Slice, node: Node| {
        let (input, output) = (node.input(0), node.output(0));
        let layout = output.layout();
        let spans = spans(op, node, layout);
        let mut parts = Vec::new();
        for (span, axis) in spans.iter().zip(layout.order(input.rank())) {
            let is_free = script.is_free(output, axis);
            parts.push(match span {
                _ if span.is_whole && input.symbol(axis) == output.symbol(axis) => ":".into(),
                // The size is in proportion to the batch, so this is every n-th element to some end.
                _ if is_free => {
                    let (size, step) = (script.size(output, axis), op.steps[axis]);
                    format!("{0} : {0} + {step} * {size} : {step}", op.starts[axis])
                }
                Span { start, end, step: 1, .. } => format!("{start}:{end}"),
                Span { start, end, step, .. } => format!("{start}:{end}:{step}"),
            });
        }
        parts.truncate(parts.iter().rposition(|part| part != ":").map_or(0, |last| last + 1));
        let taken =
            if parts.is_empty() { "$0".into() } else { format!("$0{}", super::list(parts)) };
        let reversed: Vec<_> = (0..spans.len()).filter(|&axis| spans[axis].is_reversed).collect();
        let formula = if reversed.is_empty() { taken } else { reverse(&taken, &reversed) };
        script.apply(node, layout, &formula)
    };
    Rule::new(generate).layout(|_, group| Layouts::follow(group))
}
