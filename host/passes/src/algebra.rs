//! `simplify`: rewrites that give exactly the same bits with less work.

use tenon_ir::{Layout, Node, Tensor, ValueId};
use tenon_ops::{Kind, decode};
use tenon_plugin_api::ops::{
    Cast, Concat, Expand, Identity, Mul, Pad, Pow, Reshape, Slice, Softmax, Split, Tile, Transpose,
    Where,
};

use crate::rewrite::{Replacement, Rule};
use crate::site::{Site, replace_by};

pub const RULES: &[(&str, Rule)] = &[
    ("empty-result", empty_result),
    ("idle-movement", idle_movement),
    ("times-one", times_one),
    ("square", square),
    ("fixed-choice", fixed_choice),
    ("idle-choice", idle_choice),
    ("empty-part", empty_part),
    ("merge-reshapes", merge_reshapes),
    ("unflatten-softmax", unflatten_softmax),
    ("merge-transposes", merge_transposes),
    ("transpose-as-reshape", transpose_as_reshape),
    ("batched-transpose", batched_transpose),
    ("sink-expand", sink_expand),
];

/// A tensor with no elements is a constant.
fn empty_result(site: &mut Site, node: &Node) -> Replacement {
    node.outputs.iter().all(|&output| site.graph.is_empty(output)).then_some(())?;
    let empty = |&output: &ValueId| Tensor::zeros(site.ty(output).clone()).ok();
    let tensors = node.outputs.iter().map(empty).collect::<Option<Vec<_>>>()?;
    Some(tensors.into_iter().map(|tensor| site.constant(tensor)).collect())
}

/// These operators copy their first operand whenever they keep its type, which the driver checks.
fn idle_movement(_: &mut Site, node: &Node) -> Replacement {
    let copies = node.is::<Identity>()
        || node.is::<Cast>()
        || node.is::<Reshape>()
        || node.is::<Expand>()
        || node.is::<Tile>()
        || node.is::<Pad>()
        || node.is::<Concat>()
        || node.is::<Split>()
        || (node.is::<Slice>() && node.sizes("steps")?.iter().all(|step| step.at_least(1)));
    copies.then(|| vec![node.inputs[0]])
}

/// Adding zero is not here, because it changes the sign of -0.
fn times_one(site: &mut Site, node: &Node) -> Replacement {
    site.scaling(node).filter(|&(factor, _)| factor == 1.).map(|(_, x)| vec![x])
}

fn square(site: &mut Site, node: &Node) -> Replacement {
    (node.is::<Pow>() && site.number(node.inputs[1]) == Some(2.)).then_some(())?;
    replace_by(site.apply(Mul, &[node.inputs[0]; 2]))
}

/// `Where` on a condition that is the same everywhere.
fn fixed_choice(site: &mut Site, node: &Node) -> Replacement {
    node.as_op::<Where>()?;
    let (&first, rest) = site.graph.constant(node.inputs[0])?.bytes().split_first()?;
    rest.iter().all(|&other| other == first).then_some(())?;
    let shape = site.sizes(node.outputs[0]);
    replace_by(site.expand(node.inputs[if first == 0 { 2 } else { 1 }], shape))
}

/// `Where` between two constants with the same bits.
fn idle_choice(site: &mut Site, node: &Node) -> Replacement {
    node.as_op::<Where>()?;
    let (a, b) = (site.graph.constant(node.inputs[1])?, site.graph.constant(node.inputs[2])?);
    (a.ty() == b.ty() && a.bytes() == b.bytes()).then_some(())?;
    let shape = site.sizes(node.outputs[0]);
    replace_by(site.expand(node.inputs[1], shape))
}

fn empty_part(site: &mut Site, node: &Node) -> Replacement {
    let Concat { axis } = node.as_op()?;
    let mut parts = node.inputs.clone();
    parts.retain(|&part| site.hint(part).shape[axis] > 0);
    (parts.len() < node.inputs.len()).then(|| replace_by(site.concat(&parts, axis)))?
}

fn merge_reshapes(site: &mut Site, node: &Node) -> Replacement {
    node.is::<Reshape>().then_some(())?;
    let (x, shape) = (site.operand_of::<Reshape>(node.inputs[0])?, site.sizes(node.outputs[0]));
    replace_by(site.reshape(x, shape))
}

/// ONNX's version converter flattens the operand of an old `Softmax`, and restores its shape after.
fn unflatten_softmax(site: &mut Site, node: &Node) -> Replacement {
    node.is::<Reshape>().then_some(())?;
    let (Softmax { axis }, flat) = site.sole(node.inputs[0])?;
    let x = site.operand_of::<Reshape>(flat[0])?;
    let (shape, rows) = (site.sizes(x), site.sizes(flat[0]));
    let is_same = rows[axis..] == shape[shape.len().checked_sub(1)?..];
    (is_same && shape == site.sizes(node.outputs[0])).then_some(())?;
    replace_by(site.apply(Softmax { axis: shape.len() - 1 }, &[x]))
}

fn merge_transposes(site: &mut Site, node: &Node) -> Replacement {
    let outer: Transpose = node.as_op()?;
    let (inner, operands) = site.producer::<Transpose>(node.inputs[0])?;
    let perm: Vec<_> = outer.perm.iter().map(|&axis| inner.perm[axis]).collect();
    replace_by(site.transpose(operands[0], perm))
}

/// A transpose that moves only axes of size 1 moves no element.
fn transpose_as_reshape(site: &mut Site, node: &Node) -> Replacement {
    let (Transpose { perm }, x) = (node.as_op()?, node.inputs[0]);
    Layout::new(&perm).same_memory(&Layout::plain(), &site.hint(x).shape).then_some(())?;
    let shape = site.sizes(node.outputs[0]);
    replace_by(site.reshape(x, shape))
}

/// PyTorch swaps the last two axes by flattening the others, transposing, and restoring them.
fn batched_transpose(site: &mut Site, node: &Node) -> Replacement {
    node.is::<Reshape>().then_some(())?;
    let (Transpose { perm }, flat) = site.sole(node.inputs[0])?;
    let x = site.operand_of::<Reshape>(flat[0])?;
    let (shape, flat_shape) = (site.sizes(x), site.sizes(flat[0]));
    (perm == [0, 2, 1] && shape.ends_with(&flat_shape[1..])).then_some(())?;
    let mut perm: Vec<_> = (0..shape.len()).collect();
    perm.swap(shape.len() - 2, shape.len() - 1);
    replace_by(site.transpose(x, perm))
}

/// An elementwise operator broadcasts by itself, so it can work on the small tensor.
fn sink_expand(site: &mut Site, node: &Node) -> Replacement {
    let small = |&input: &ValueId| site.operand_of::<Expand>(input).unwrap_or(input);
    let operands: Vec<_> = node.inputs.iter().map(small).collect();
    (operands != node.inputs && decode(&node.op, &node.attrs).ok()?.kind() == Kind::Elementwise)
        .then_some(())?;
    let result = site.apply_named(&node.op, node.attrs.clone(), &operands).ok()?[0];
    let shape = site.sizes(node.outputs[0]);
    replace_by(site.expand(result, shape))
}
