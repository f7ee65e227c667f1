//! Operators that move elements. Most are views, and cost nothing.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Operator, Result, ensure, ops, register};

use super::Builder;
use crate::program::Primitive;
use crate::tensor::{Desc, Tensor};

register!(
    Builder,
    view(|_, _: &ops::Identity, x| x),
    // Layouts inside a region are the backend's own affair, and outputs get theirs at the end.
    view(|_, _: &ops::Reorder, x| x),
    view(|out, op: &ops::Reshape, x| out.reshape(&x, &op.shape)),
    view(|_, op: &ops::Transpose, x| x.transposed(&op.perm)),
    OpRule::new(slice),
    OpRule::new(split),
    OpRule::new(concat),
);

fn view<O: Operator>(lower: fn(&mut Builder, &O, Tensor) -> Tensor) -> OpRule<Builder, O> {
    OpRule::new(move |out: &mut Builder, op, node| {
        let x = out.get(node.input(0))?;
        let y = lower(out, op, x);
        out.set(node.output(0), y);
        Ok(())
    })
}

fn slice(out: &mut Builder, op: &ops::Slice, node: Node) -> Result<()> {
    let mut steps = Vec::new();
    for ((&step, &size), &length) in op.steps.iter().zip(&op.sizes).zip(node.input(0).shape()) {
        let step = if size == 1 { 1 } else { step };
        ensure!(step > 0, "oneDNN has no negative strides, and a step is {step}");
        // Otherwise oneDNN believes that the axis overlaps the next one.
        ensure!(size * step as usize <= length, "{size} steps of {step} pass an axis of {length}");
        steps.push(step as usize);
    }
    let x = out.get(node.input(0))?;
    let y = out.copy(&x.sliced(&op.starts, &steps, &op.sizes), &x.desc.layout());
    out.set(node.output(0), y);
    Ok(())
}

fn split(out: &mut Builder, op: &ops::Split, node: Node) -> Result<()> {
    let x = out.get(node.input(0))?;
    let (mut starts, steps) = (vec![0; x.rank()], vec![1; x.rank()]);
    for part in node.outputs() {
        let y = out.copy(&x.sliced(&starts, &steps, part.shape()), &x.desc.layout());
        out.set(part, y);
        starts[op.axis] += part.shape()[op.axis];
    }
    Ok(())
}

fn concat(out: &mut Builder, op: &ops::Concat, node: Node) -> Result<()> {
    let parts = out.operands(node)?;
    let largest = parts.iter().max_by_key(|part| part.desc.elements());
    let layout = largest.map(|part| part.desc.layout()).unwrap_or_default();
    // In memory order each part is a matrix, and the parts stand side by side.
    let shape = node.output(0).shape();
    let rows: usize = layout.permute(shape)[..layout.position(op.axis)].iter().product();
    let matrix = |elements: usize| Desc::plain(&[rows, elements / rows]);
    let sources =
        parts.iter().map(|part| out.arrange(part, &layout).view(matrix(part.desc.elements())));
    let sources = sources.collect();
    let y = out.call(
        Primitive::Concat,
        sources,
        matrix(node.output(0).elements()).of(node.output(0).dtype()),
    );
    out.set(node.output(0), y.view(Desc::new(shape, &layout)));
    Ok(())
}
