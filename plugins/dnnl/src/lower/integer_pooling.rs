//! Averages of quantised tensors. Post-ops see the mean before it is rounded, so it is rounded once.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Result, ensure, register};

use super::Builder;
use super::quantize::rescaling;
use super::window::Sliding;
use crate::program::{Algorithm, Primitive, Window};
use crate::tensor::Desc;

register!(Builder, OpRule::new(pool), OpRule::new(mean));

fn pool(out: &mut Builder, op: &ops::QAveragePool, node: Node) -> Result<()> {
    let ops::QAveragePool { kernel_shape: kernel, strides, dilations, pads, input, .. } = op;
    ensure!(dilations.iter().all(|&it| it == 1), "oneDNN has no fast dilated average of integers");
    let counts_padding = op.count_include_pad && pads.iter().any(|&pad| pad > 0);
    ensure!(
        !counts_padding || input.zero_point == 0,
        "oneDNN pads with 0, not with the zero point"
    );
    let algorithm =
        if counts_padding { Algorithm::POOL_MEAN_WITH_PADDING } else { Algorithm::POOL_MEAN };
    let window = Sliding { kernel, strides, dilations, pads }.over_input(node)?;
    let pooling = Primitive::Pooling { algorithm, kernel: kernel.clone(), window };
    average(out, node, pooling, node.output(0).shape(), (*input, op.output))
}

fn mean(out: &mut Builder, op: &ops::QReduceMean, node: Node) -> Result<()> {
    let shape = node.input(0).shape();
    let is_global = (3..=5).contains(&shape.len()) && op.axes.iter().copied().eq(2..shape.len());
    ensure!(is_global, "oneDNN averages integers only over all the spatial axes");
    let (leading, kernel) = shape.split_at(2);
    let all = |value| vec![value; kernel.len()];
    let window =
        Window { strides: all(1), dilations: all(0), pads_before: all(0), pads_after: all(0) };
    let pooling =
        Primitive::Pooling { algorithm: Algorithm::POOL_MEAN, kernel: kernel.into(), window };
    average(out, node, pooling, &[leading, &vec![1; kernel.len()]].concat(), (op.input, op.output))
}

fn average(
    out: &mut Builder,
    node: Node,
    pooling: Primitive,
    shape: &[usize],
    (input, output): (Affine, Rounding),
) -> Result<()> {
    let (x, dtype) = (out.get(node.input(0))?, node.input(0).dtype());
    ensure!(dtype == output.dtype, "oneDNN does not pool {dtype} into {}", output.dtype);
    let (x, result) = (out.channels_last(&x), Desc::channels_last(shape).of(dtype));
    let y = out.call_with(pooling, vec![x], rescaling(input, output), result);
    let y = out.reshape(&y, node.output(0).shape());
    out.set(node.output(0), y);
    Ok(())
}
