//! Operators that move elements. Most are views, and cost nothing.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Operator, Result, ensure, ops, register};

use super::Builder;
use crate::program::Primitive;
use crate::tensor::{Desc, Tensor, is_one, product, sizes};

/// These operators, which take elements of any type that a copy takes.
pub const NAMES: &[&str] = &[
    ops::Concat::NAME,
    ops::Identity::NAME,
    ops::Reorder::NAME,
    ops::Reshape::NAME,
    ops::Slice::NAME,
    ops::Split::NAME,
    ops::Transpose::NAME,
];

register!(
    Builder,
    view(|_: &ops::Identity, x| x),
    // Layouts inside a region are the backend's own affair, and outputs get theirs at the end.
    view(|_: &ops::Reorder, x| x),
    view(|op: &ops::Transpose, x| x.transposed(&op.perm)),
    OpRule::sized(reshape),
    OpRule::sized(slice),
    OpRule::sized(split),
    OpRule::new(concat),
);

fn view<O: Operator>(lower: fn(&O, Tensor) -> Tensor) -> OpRule<Builder, O> {
    OpRule::new(move |out: &mut Builder, op, node| {
        let x = out.get(node.input(0))?;
        let y = lower(op, x);
        out.set(node.output(0), y);
        Ok(())
    })
}

fn reshape(out: &mut Builder, _: &ops::Reshape, node: Node) -> Result<()> {
    let x = out.get(node.input(0))?;
    let y = out.reshape(&x, &node.output(0).sizes());
    out.set(node.output(0), y);
    Ok(())
}

fn slice(out: &mut Builder, op: &ops::Slice, node: Node) -> Result<()> {
    let (x, shape, mut steps) = (out.get(node.input(0))?, node.output(0).sizes(), Vec::new());
    for ((&step, size), length) in op.steps.iter().zip(&shape).zip(x.shape()) {
        let step = if is_one(size) { 1 } else { step };
        ensure!(step > 0, "oneDNN has no negative strides, and a step is {step}");
        // Otherwise oneDNN believes that the axis overlaps the next one.
        ensure!(length.at_least(size * step), "{size} steps of {step} pass an axis of {length}");
        steps.push(step as usize);
    }
    let y = out.copy(&x.sliced(&node.sizes("starts")?, &steps, &shape), &x.desc.layout());
    out.set(node.output(0), y);
    Ok(())
}

fn split(out: &mut Builder, op: &ops::Split, node: Node) -> Result<()> {
    let x = out.get(node.input(0))?;
    let (mut starts, steps) = (vec![Size::from(0); x.rank()], vec![1; x.rank()]);
    for part in node.outputs() {
        let y = out.copy(&x.sliced(&starts, &steps, &part.sizes()), &x.desc.layout());
        out.set(part, y);
        starts[op.axis] = &starts[op.axis] + part.size(op.axis);
    }
    Ok(())
}

fn concat(out: &mut Builder, op: &ops::Concat, node: Node) -> Result<()> {
    let parts = out.operands(node)?;
    let largest = parts.iter().max_by_key(|part| part.desc.elements().hint());
    let layout = largest.map(|part| part.desc.layout()).unwrap_or_default();
    // In memory order each part is a matrix, and the parts stand side by side.
    let shape = &node.output(0).sizes();
    let matrix = |shape: &[Size]| {
        let stored = layout.permute(shape);
        let (outer, inner) = stored.split_at(layout.position(op.axis));
        Desc::plain(&sizes![product(outer), product(inner)])
    };
    let sources = parts.iter().map(|part| out.arrange(part, &layout).view(matrix(part.shape())));
    let sources = sources.collect();
    let y = out.call(Primitive::Concat, sources, matrix(shape).of(node.output(0).dtype()));
    out.set(node.output(0), y.view(Desc::new(shape, &layout)));
    Ok(())
}
