//! Pooling.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Result, ensure, ops, register};

use super::Builder;
use super::window::Sliding;
use crate::program::{Algorithm, Primitive};
use crate::tensor::Desc;

register!(
    Builder,
    OpRule::new(|out, op: &ops::MaxPool, node| {
        let ops::MaxPool { kernel_shape: kernel, strides, dilations, pads } = op;
        lower(out, Algorithm::POOL_MAX, &Sliding { kernel, strides, dilations, pads }, node)
    }),
    OpRule::new(|out, op: &ops::AveragePool, node| {
        let ops::AveragePool { kernel_shape: kernel, strides, dilations, pads, .. } = op;
        let algorithm = match op.count_include_pad {
            true => Algorithm::POOL_MEAN_WITH_PADDING,
            false => Algorithm::POOL_MEAN,
        };
        lower(out, algorithm, &Sliding { kernel, strides, dilations, pads }, node)
    }),
);

fn lower(out: &mut Builder, algorithm: Algorithm, sliding: &Sliding, node: Node) -> Result<()> {
    let window = sliding.over_input(node)?;
    for (&dilation, &size) in sliding.dilations.iter().zip(&node.input(0).shape()[2..]) {
        let refused = algorithm == Algorithm::POOL_MEAN && dilation > size;
        ensure!(!refused, "oneDNN refuses a dilation of {dilation} on an axis of {size}");
    }
    let pooling = Primitive::Pooling { algorithm, kernel: sliding.kernel.into(), window };
    let x = out.get(node.input(0))?;
    let x = out.channels_last(&x);
    let y = out.call(
        pooling,
        vec![x],
        Desc::channels_last(node.output(0).shape()).of(node.output(0).dtype()),
    );
    out.set(node.output(0), y);
    Ok(())
}
