//! Averages of quantised tensors. Post-ops see the mean before it is rounded, so it is rounded once.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Result, ensure, register};

use super::Builder;
use super::quantize::rescaling;
use super::window::Sliding;
use crate::program::{Algorithm, Primitive, Window};
use crate::tensor::Desc;

register!(Builder, OpRule::new(pool), OpRule::new(mean));

fn pool(out: &mut Builder, op: &ops::QAveragePool, node: Node) -> Result<()> {
    let ops::QAveragePool { strides, dilations, pads, input, .. } = op;
    let kernel = &node.sizes("kernel_shape")?;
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
    average(out, node, pooling, &node.output(0).sizes(), (*input, op.output))
}

fn mean(out: &mut Builder, op: &ops::QReduceMean, node: Node) -> Result<()> {
    let shape = &node.input(0).sizes();
    let is_global = (3..=5).contains(&shape.len()) && op.axes.iter().copied().eq(2..shape.len());
    ensure!(is_global, "oneDNN averages integers only over all the spatial axes");
    let (leading, kernel) = shape.split_at(2);
    let window = Window::dense(kernel.len());
    let pooling =
        Primitive::Pooling { algorithm: Algorithm::POOL_MEAN, kernel: kernel.into(), window };
    average(
        out,
        node,
        pooling,
        &[leading, &vec![1.into(); kernel.len()]].concat(),
        (op.input, op.output),
    )
}

fn average(
    out: &mut Builder,
    node: Node,
    pooling: Primitive,
    shape: &[Size],
    (input, output): (Affine, Rounding),
) -> Result<()> {
    let (x, dtype) = (out.get(node.input(0))?, node.input(0).dtype());
    ensure!(dtype == output.dtype, "oneDNN does not pool {dtype} into {}", output.dtype);
    let (x, result) = (out.channels_last(&x), Desc::channels_last(shape).of(dtype));
    let y = out.call_with(pooling, vec![x], rescaling(input, output), result);
    let y = out.reshape(&y, &node.output(0).sizes());
    out.set(node.output(0), y);
    Ok(())
}
