//! Operators that move elements. Most only change the view of their operand.

use tenon_plugin_api::ops::{self, PadMode};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Layout, Result, ensure, register};

use super::{Builder, movement_rule};
use crate::tensor::Tensor;

impl Builder {
    /// The same elements in row-major order under another shape, copied only if they have to be.
    pub fn reshape(&mut self, x: &Tensor, shape: &[usize]) -> Tensor {
        x.reshaped(shape).unwrap_or_else(|| {
            let copy = self.copy(x, &layout_for_reshaping(x, shape));
            copy.reshaped(shape).expect("the axes that merge are neighbours in the copy")
        })
    }

    /// A copy of `x` in `layout`, with a scalar before and after it along each axis.
    pub fn pad(
        &mut self,
        x: &Tensor,
        pads: &[[usize; 2]],
        value: &Tensor,
        layout: &Layout,
    ) -> Tensor {
        let shape: Vec<_> =
            x.shape.iter().zip(pads).map(|(size, pad)| pad[0] + size + pad[1]).collect();
        let whole = self.allocate(x.dtype, &shape, layout);
        let (mut inside, mut parts) = (whole.clone(), Vec::new());
        for axis in layout.order(x.rank()) {
            let ([before, after], size) = (pads[axis], x.shape[axis]);
            for (start, len) in [(0, before), (before + size, after)] {
                let border = inside.sliced(axis, start, len);
                parts.extend((len > 0).then(|| (value.broadcast(&border.shape), border)));
            }
            inside = inside.sliced(axis, before, size);
        }
        if x.rank() > 2 && inside.strides[1] == 1 && self.redirect(x, &inside) {
            self.fill(&parts, &whole);
            return whole;
        }
        parts.push((x.clone(), inside));
        self.assemble(&parts, whole)
    }

    /// Joins tensors along an axis, in the layout of the largest.
    pub fn concat(&mut self, operands: &[Tensor], axis: usize) -> Tensor {
        let largest =
            operands.iter().max_by_key(|operand| operand.elements()).unwrap_or(&operands[0]);
        let mut shape = largest.shape.clone();
        shape[axis] = operands.iter().map(|operand| operand.shape[axis]).sum();
        let plain = largest.is_dense(&Layout::plain());
        let whole = self.allocate(
            largest.dtype,
            &shape,
            &if plain { Layout::plain() } else { largest.layout() },
        );
        let (mut parts, mut start) = (Vec::new(), 0);
        for operand in operands {
            parts.push((operand.clone(), whole.sliced(axis, start, operand.shape[axis])));
            start += operand.shape[axis];
        }
        self.assemble(&parts, whole)
    }
}

/// A layout in which `x` can take another shape. It keeps the innermost axis innermost, along with
/// those that it merges with, so that an image stays as the next convolution wants it.
fn layout_for_reshaping(x: &Tensor, shape: &[usize]) -> Layout {
    let is_kept = |&boundary: &usize| {
        let outer: usize = x.shape[..boundary].iter().product();
        (0..=shape.len()).any(|own| shape[..own].iter().product::<usize>() == outer)
    };
    let Some(inner) = (0..x.rank()).rfind(|&axis| x.shape[axis] >= 8 && x.strides[axis] == 1)
    else {
        return Layout::plain();
    };
    let start = (0..=inner).rfind(is_kept).unwrap_or(0);
    let end = (inner + 1..=x.rank()).find(is_kept).unwrap_or(x.rank());
    Layout::new(&Vec::from_iter((0..start).chain(end..x.rank()).chain(start..end)))
}

fn pad(builder: &mut Builder, op: &ops::Pad, operands: &[Tensor], _: Node) -> Result<Tensor> {
    let mut x = operands[0].clone();
    let pads: Vec<_> =
        (0..x.rank()).map(|axis| [op.pads[axis], op.pads[x.rank() + axis]]).collect();
    if op.mode == PadMode::Constant {
        let zero = Tensor { dtype: x.dtype, ..builder.scalar(0u64) };
        return Ok(builder.pad(&x, &pads, operands.get(1).unwrap_or(&zero), &x.layout()));
    }
    for (axis, &[before, after]) in pads.iter().enumerate().filter(|(_, pad)| **pad != [0, 0]) {
        let size = x.shape[axis];
        let (room, starts, step) = match op.mode {
            PadMode::Reflect => (size - 1, [before, size.saturating_sub(2)], -1),
            PadMode::Wrap => (size, [size.saturating_sub(before), 0], 1),
            _ => (usize::MAX, [0, size - 1], 0),
        };
        ensure!(before.max(after) <= room, "a pad is longer than its axis");
        let (head, tail) =
            (x.stepped(axis, starts[0], step, before), x.stepped(axis, starts[1], step, after));
        let parts: Vec<_> =
            [head, x, tail].into_iter().filter(|part| part.elements() > 0).collect();
        x = builder.concat(&parts, axis);
    }
    Ok(x)
}

fn slice(op: &ops::Slice, x: &Tensor) -> Tensor {
    (0..x.rank()).fold(x.clone(), |view, axis| {
        view.stepped(axis, op.starts[axis], op.steps[axis] as isize, op.sizes[axis])
    })
}

fn split(builder: &mut Builder, op: &ops::Split, node: Node) -> Result<()> {
    let (operands, mut start) = (builder.begin(node)?, 0);
    for (output, &size) in node.outputs().zip(&op.split) {
        builder.define(output, operands[0].sliced(op.axis, start, size));
        start += size;
    }
    Ok(())
}

fn tile(builder: &mut Builder, op: &ops::Tile, operands: &[Tensor], node: Node) -> Result<Tensor> {
    let mut view = operands[0].clone();
    for (axis, &repeats) in op.repeats.iter().enumerate().rev() {
        view = view.with_axis(axis);
        view.shape[axis] = repeats;
    }
    Ok(builder.reshape(&view, node.output(0).shape()))
}

register!(
    Builder,
    movement_rule(|_, _: &ops::Identity, x, _| Ok(x[0].clone())),
    movement_rule(|_, op: &ops::Transpose, x, _| Ok(x[0].permuted(&op.perm))),
    movement_rule(|_, _: &ops::Expand, x, node| Ok(x[0].broadcast(node.output(0).shape()))),
    movement_rule(|_, op: &ops::Slice, x, _| Ok(slice(op, &x[0]))),
    movement_rule(|builder, op: &ops::Reshape, x, _| Ok(builder.reshape(&x[0], &op.shape))),
    movement_rule(|builder, op: &ops::Concat, x, node| {
        Ok(builder.join_seated(node, x).unwrap_or_else(|| builder.concat(x, op.axis)))
    }),
    movement_rule(pad),
    movement_rule(tile),
    OpRule::new(split),
);
