//! Gather and GatherND.

use std::ops::Range;

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result, ops, register};

use super::{Builder, rule};
use crate::kernels::gather::Gather;
use crate::tensor::Tensor;

/// Takes the slices at tuples of indices into the axes `indexed`.
fn gather(
    builder: &mut Builder,
    operands: &[Tensor],
    indexed: Range<usize>,
    batched: bool,
    node: Node,
) -> Result<Tensor> {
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
    let result = builder.allocate(data.dtype, node.output(0).shape(), &Layout::plain());
    Ok(builder.produce(kernel.divided(&builder.machine), &[data, indices], result))
}

register!(
    Builder,
    rule(|builder, op: &ops::Gather, x, node| gather(
        builder,
        x,
        op.axis..op.axis + 1,
        false,
        node
    )),
    rule(|builder, op: &ops::GatherND, x, node| {
        let indexed = op.batch_dims..op.batch_dims + x[1].shape[x[1].rank() - 1];
        gather(builder, x, indexed, true, node)
    }),
);
