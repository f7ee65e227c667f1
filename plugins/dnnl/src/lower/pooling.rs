//! Pooling.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Result, ensure, ops, register};

use super::Builder;
use super::nan::EXACT_RELU;
use super::summation::{LONGEST_CHAIN, Windows};
use super::window::Sliding;
use crate::program::{Algorithm, Eltwise, PostOp, Primitive};
use crate::tensor::{Desc, Tensor, product, sizes};

register!(Builder, OpRule::new(max), OpRule::new(average));

/// NaN for NaN, zero for minus infinity, and a huge number for all else.
pub const MARK_EXTREMES: [Eltwise; 3] =
    [Eltwise::new(Algorithm::LINEAR, 0.5, f32::MAX), EXACT_RELU[0], EXACT_RELU[1]];

fn max(out: &mut Builder, op: &ops::MaxPool, node: Node) -> Result<()> {
    let ops::MaxPool { strides, dilations, pads, .. } = op;
    let sliding = Sliding { kernel: &node.sizes("kernel_shape")?, strides, dilations, pads };
    let x = out.get(node.input(0))?;
    let x = out.channels_last(&x);
    let mut y = pool(out, Algorithm::POOL_MAX, &sliding, &x, node)?;
    if !out.settings.finite_math && x.desc.dtype == DType::F32 {
        // oneDNN skips NaN, and starts from the lowest finite number. A mark is NaN for NaN, zero
        // for minus infinity and huge otherwise, so the tanh of a window's mean mark is NaN, 0 or
        // 1. Dividing by that gives NaN, minus infinity or the maximum as it was.
        let marks = out.map(&x, MARK_EXTREMES.map(PostOp::Eltwise).into());
        let marks = pool(out, Algorithm::POOL_MEAN_WITH_PADDING, &sliding, &marks, node)?;
        let divisors = out.eltwise(Eltwise::of(Algorithm::TANH), &marks);
        y = out.binary(Algorithm::DIV, &y, &divisors);
    }
    out.set(node.output(0), y);
    Ok(())
}

fn average(out: &mut Builder, op: &ops::AveragePool, node: Node) -> Result<()> {
    let ops::AveragePool { kernel_shape: kernel, strides, dilations, pads, .. } = op;
    let sliding = Sliding { kernel: &node.sizes("kernel_shape")?, strides, dilations, pads };
    let x = out.get(node.input(0))?;
    let mut y = out.channels_last(&x);
    if kernel.iter().fold(1, |taps: usize, &more| taps.saturating_mul(more)) > LONGEST_CHAIN {
        // The mean over a box is the mean along each of its axes in turn.
        sliding.over_input(node)?;
        for axis in 0..kernel.len() {
            y = average_along(out, op, &y, axis, node.output(0).pin(2 + axis))?;
        }
    } else if op.count_include_pad {
        y = pool(out, Algorithm::POOL_MEAN_WITH_PADDING, &sliding, &y, node)?;
    } else {
        for (&dilation, size) in dilations.iter().zip(&x.shape()[2..]) {
            ensure!(
                size.at_least(dilation),
                "oneDNN refuses a dilation of {dilation} on an axis of {size}"
            );
        }
        y = pool(out, Algorithm::POOL_MEAN, &sliding, &y, node)?;
    }
    out.set(node.output(0), y);
    Ok(())
}

/// Slides the node's window over an image that is shaped as its input, with the channels last.
fn pool(
    out: &mut Builder,
    algorithm: Algorithm,
    sliding: &Sliding,
    image: &Tensor,
    node: Node,
) -> Result<Tensor> {
    let window = sliding.over_input(node)?;
    let pooling = Primitive::Pooling { algorithm, kernel: sliding.kernel.into(), window };
    let result = Desc::channels_last(&node.output(0).sizes()).of(image.desc.dtype);
    Ok(out.call(pooling, vec![image.clone()], result))
}

/// Averages `count` windows along one spatial axis of an image that has its channels last.
fn average_along(
    out: &mut Builder,
    op: &ops::AveragePool,
    image: &Tensor,
    axis: usize,
    count: usize,
) -> Result<Tensor> {
    let (taps, stride, dilation) = (op.kernel_shape[axis], op.strides[axis], op.dilations[axis]);
    let windows = Windows { count, stride, taps, dilation };
    let mut shape = image.shape().to_vec();
    let size = std::mem::replace(&mut shape[2 + axis], count.into()).pin() as usize;
    let outer = &(&shape[0] * product(&shape[2..2 + axis]));
    let inner = &(&shape[1] * product(&shape[3 + axis..]));
    let before = op.pads[axis];
    let after = windows.reach().saturating_sub(before + size);
    ensure!((before + after) / 64 <= size, "the padding is much larger than the input");

    let mut x = image.view(Desc::plain(&sizes![outer, inner * size]));
    let padded = before + size + after;
    if padded > size {
        let mut zeros = |len: usize| {
            let matrix = Desc::plain(&sizes![outer, inner * len]);
            (len > 0)
                .then(|| out.numbers(&vec![0.0; matrix.elements().pin() as usize]).view(matrix))
        };
        let parts = [zeros(before), Some(x), zeros(after)].into_iter().flatten().collect();
        x = out.call(Primitive::Concat, parts, Desc::plain(&sizes![outer, inner * padded]));
    }
    let sums = out.window_sums(&x.view(Desc::plain(&sizes![outer, padded, inner])), windows);

    let divisor = |position: usize| {
        let taps_before = |end: usize| end.saturating_sub(position * stride).div_ceil(dilation);
        let inside = taps_before(before + size).min(taps) - taps_before(before);
        (if op.count_include_pad { taps } else { inside }) as f32
    };
    let divisors = out.numbers(&(0..count).map(divisor).collect::<Vec<_>>());
    let means = out.binary(Algorithm::DIV, &sums, &divisors.view(Desc::plain(&sizes![count, 1])));
    Ok(means.view(Desc::channels_last(&shape)))
}
