//! Operators that move elements to fixed places.

use tenon_kit::python::rules::{axial, sized};
use tenon_kit::python::{Script, list, literal, movement, pad_pairs, scalar};
use tenon_plugin_api::ops::{Concat, Pad, PadMode};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result, register};

use super::{ALL, NUMBERS_AND_BOOL};

register!(
    Script,
    movement::identity("$0.clone()"),
    movement::reorder(),
    movement::reshape(),
    movement::transpose(false),
    movement::slice(|x, axes| format!("{x}.flip({})", literal(axes))).check(|op, node| {
        let flips = op.steps.iter().any(|&step| step < 0);
        (if flips { NUMBERS_AND_BOOL } else { ALL }).require(node.input(0))
    }),
    movement::sizes(|script, sizes| {
        format!("{}.new_tensor({sizes}, dtype=torch.int64)", script.first_argument())
    }),
    movement::expand("$0.expand($shape)"),
    movement::tile(ALL, |repeats| format!("$0.repeat({repeats})")),
    axial(ALL, |op: &Concat, _, layout| format!(
        "torch.cat($all, dim={})",
        layout.position(op.axis)
    )),
    movement::split(|sizes, axis| format!("$0.split({sizes}, dim={axis})")),
    sized(NUMBERS_AND_BOOL, pad),
);

fn pad(script: &mut Script, op: &Pad, node: Node) -> Result<()> {
    let (input, pairs) = (node.input(0), pad_pairs(&node.sizes("pads")?));
    let is_padded = |pair: &[Size; 2]| pair.iter().any(|pad| pad.fixed() != Some(0));
    let first_padded = pairs.iter().position(is_padded).unwrap_or(pairs.len());
    let flat = list(pairs[first_padded..].iter().rev().flatten().map(|pad| script.write(pad)));
    let nested = list(pairs.iter().map(|pair| script.write_all(pair)));
    // `F.pad` has the other modes only for the spatial axes of an image, and for one lap.
    let is_image = || {
        let is_short = |axis: usize| pairs[axis].iter().all(|pad| pad.is_below(input.size(axis)));
        input.rank() == 4 && first_padded == 2 && input.dtype().is_float() && (2..4).all(is_short)
    };
    let formula = match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, None) => format!("F.pad($0, {flat})"),
        (PadMode::Constant, Some(value)) => {
            match scalar(value).filter(|_| value.dtype().is_float()) {
                Some(number) => format!("F.pad($0, {flat}, value={number})"),
                None => format!("pad_with($0, {nested}, $1)"),
            }
        }
        (PadMode::Reflect, _) if is_image() => format!("F.pad($0, {flat}, mode=\"reflect\")"),
        (PadMode::Edge, _) if is_image() => format!("F.pad($0, {flat}, mode=\"replicate\")"),
        (mode, _) => format!("pad_from($0, {nested}, \"{}\")", mode.as_str()),
    };
    script.apply(node, &Layout::plain(), &formula)
}
