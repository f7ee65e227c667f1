//! Operators that only move elements.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, ensure, ops};

use crate::bug::Bug;
use crate::program::Kernel;
use crate::walk::{Walk, count, fill};

/// Reshape, Transpose and Slice, each of which is one strided copy.
pub fn copy(bug: Bug, node: Node) -> Result<Kernel> {
    let (x, shape) = (node.input(0).id(), node.input(0).shape());
    let walk = match node.op() {
        "Transpose" => transpose(bug, shape, &node.decode::<ops::Transpose>()?.perm),
        "Slice" => slice(bug, shape, &node.decode()?),
        _ => Walk::dense(&node.decode::<ops::Reshape>()?.shape),
    };
    Ok(Box::new(move |values, out| {
        let x = values.floats(x);
        fill(out, |i| x[walk.at(i)]);
        Ok(())
    }))
}

fn transpose(bug: Bug, shape: &[usize], perm: &[usize]) -> Walk {
    let keeps_shape = perm.iter().map(|&axis| &shape[axis]).eq(shape);
    let mut inverse = Vec::from_iter(0..perm.len());
    inverse.sort_by_key(|&axis| perm[axis]);
    match bug {
        Bug::TransposeInverted => Walk::permuted(shape, &inverse),
        Bug::SameShapeTransposeCopies if keeps_shape => Walk::dense(shape),
        _ => Walk::permuted(shape, perm),
    }
}

fn slice(bug: Bug, shape: &[usize], op: &ops::Slice) -> Walk {
    let mut walk = Walk::dense(shape);
    for (axis, (len, stride)) in walk.axes.iter_mut().enumerate() {
        // The step of a single element is never taken, and may be too large to multiply.
        let mut step = if op.sizes[axis] == 1 { 1 } else { op.steps[axis] as isize };
        if bug == Bug::SliceInnerStep && axis + 1 == shape.len() {
            step = step.min(1);
        }
        walk.start += op.starts[axis] as isize * *stride;
        (*len, *stride) = (op.sizes[axis], *stride * step);
    }
    walk
}

pub fn concat(bug: Bug, node: Node) -> Result<Kernel> {
    let ops::Concat { axis } = node.decode()?;
    let parts = Vec::from_iter(node.inputs().map(|x| (x.id(), count(&x.shape()[axis..]))));
    let total = count(&node.output(0).shape()[axis..]);
    Ok(Box::new(move |values, out| {
        let mut offset = 0;
        for &(id, width) in &parts {
            for (row, part) in out.chunks_mut(total).zip(values.floats(id).chunks(width)) {
                row[offset..offset + width].copy_from_slice(part);
            }
            offset = if bug == Bug::ConcatOffsetNotSummed { width } else { offset + width };
        }
        Ok(())
    }))
}

pub fn gather(bug: Bug, node: Node) -> Result<Kernel> {
    let ops::Gather { axis } = node.decode()?;
    let (x, indices, shape) = (node.input(0).id(), node.input(1).id(), node.input(0).shape());
    let (len, width) = (shape[axis] as i64, count(&shape[axis + 1..]));
    Ok(Box::new(move |values, out| {
        let (x, indices) = (values.floats(x), values.indices(indices));
        for (row, out) in out.chunks_mut(width).enumerate() {
            let (outer, index) = (row / indices.len(), indices[row % indices.len()]);
            ensure!((-len..len).contains(&index), "index {index} is out of range for size {len}");
            let clamps = bug == Bug::NegativeIndexClamped;
            let index = if clamps { index.max(0) } else { index.rem_euclid(len) };
            out.copy_from_slice(&x[(outer * len as usize + index as usize) * width..][..width]);
        }
        Ok(())
    }))
}
