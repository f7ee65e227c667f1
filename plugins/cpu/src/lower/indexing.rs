//! Gather and GatherND.

use std::ops::Range;

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result, ops, register};

use super::{Builder, movement_rule};
use crate::kernels::gather::Gather;
use crate::tensor::Tensor;

/// Takes the slices at tuples of indices into the axes `indexed`.
fn gather(
    builder: &mut Builder,
    operands: &[Tensor],
    indexed: Range<usize>,
    batched: bool,
    shape: &[usize],
) -> Tensor {
    let [data, indices] = [0, 1].map(|index| builder.dense(&operands[index], &Layout::plain()));
    let outer: usize = data.shape[..indexed.start].iter().product();
    let kernel = Gather {
        outer,
        slice_bytes: data.shape[indexed.end..].iter().product::<usize>() * data.dtype.size(),
        tuples: indices.elements() / indexed.len() / if batched { outer } else { 1 },
        indexed: data.shape[indexed].into(),
        batched,
        index_type: indices.dtype,
        tasks: 1,
    };
    let result = builder.allocate(data.dtype, shape, &Layout::plain());
    builder.produce(kernel.divided(&builder.machine), &[data, indices], result)
}

/// Gathers in the order that the data lies in, so that an image's pixels move whole.
fn along_axis(
    builder: &mut Builder,
    op: &ops::Gather,
    operands: &[Tensor],
    _: Node,
) -> Result<Tensor> {
    let (data, indices) = (&operands[0], &operands[1]);
    let layout = if data.is_dense(&Layout::plain()) { Layout::plain() } else { data.layout() };
    let (data, at) = (data.permuted(&layout.order(data.rank())), layout.position(op.axis));
    let shape = [&data.shape[..at], &indices.shape, &data.shape[at + 1..]].concat();
    let stored = |axis: usize| match layout.position(axis) {
        outer if outer < at => outer..outer + 1,
        inner if inner > at => inner + indices.rank() - 1..inner + indices.rank(),
        _ => at..at + indices.rank(),
    };
    let axes: Vec<_> = (0..data.rank()).flat_map(stored).collect();
    Ok(gather(builder, &[data, indices.clone()], at..at + 1, false, &shape).permuted(&axes))
}

register!(
    Builder,
    movement_rule(along_axis),
    movement_rule(|builder, op: &ops::GatherND, x, node| {
        let indexed = op.batch_dims..op.batch_dims + x[1].shape[x[1].rank() - 1];
        Ok(gather(builder, x, indexed, true, node.output(0).shape()))
    }),
);
