//! Operators that move elements to fixed places.

use tenon_kit::python::rules::{axial, plain};
use tenon_kit::python::{Script, literal, movement, pad_pairs, scalar};
use tenon_plugin_api::ops::{Concat, Expand, Pad, PadMode, Split, Tile};
use tenon_plugin_api::register;
use tenon_plugin_api::sdk::Node;

use super::window::flat_pads;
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
    plain::<Expand>(ALL, |_, _| "$0.expand($shape)".into()),
    axial(ALL, |op: &Tile, _, layout| format!(
        "$0.repeat({})",
        literal(&layout.permute(&op.repeats))
    )),
    axial(ALL, |op: &Concat, _, layout| format!(
        "torch.cat($all, dim={})",
        layout.position(op.axis)
    )),
    axial(ALL, |op: &Split, _, layout| {
        let only = if op.split.len() == 1 { "[0]" } else { "" };
        format!("$0.split({}, dim={}){only}", literal(&op.split), layout.position(op.axis))
    }),
    plain(NUMBERS_AND_BOOL, pad),
);

fn pad(op: &Pad, node: Node) -> String {
    let (input, pairs) = (node.input(0), pad_pairs(&op.pads));
    let first_padded = pairs.iter().position(|pair| pair != &[0, 0]).unwrap_or(pairs.len());
    let flat = flat_pads(&pairs[first_padded..]);
    // `F.pad` has the other modes only for the spatial axes of an image, and for one lap.
    let is_short = pairs
        .iter()
        .flatten()
        .zip(input.shape().iter().flat_map(|size| [size; 2]))
        .all(|(pad, size)| pad < size);
    let is_image = input.rank() == 4 && first_padded == 2 && input.dtype().is_float() && is_short;
    match (op.mode, node.optional_input(1)) {
        (PadMode::Constant, None) => format!("F.pad($0, {flat})"),
        (PadMode::Constant, Some(value)) => {
            match scalar(value).filter(|_| value.dtype().is_float()) {
                Some(number) => format!("F.pad($0, {flat}, value={number})"),
                None => format!("pad_with($0, {}, $1)", literal(&pairs)),
            }
        }
        (PadMode::Reflect, _) if is_image => format!("F.pad($0, {flat}, mode=\"reflect\")"),
        (PadMode::Edge, _) if is_image => format!("F.pad($0, {flat}, mode=\"replicate\")"),
        (mode, _) => format!("pad_from($0, {}, \"{}\")", literal(&pairs), mode.as_str()),
    }
}
