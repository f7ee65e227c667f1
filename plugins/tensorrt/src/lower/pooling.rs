//! Pooling, and the window that convolutions share with it.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, ensure, ops, register};

use super::builder::arguments;
use super::layers::FLOATS;
use super::{Builder, rule};
use crate::network::{Argument, Tensor};

/// TensorRT's limit for the elements in a pooling window.
const MAX_TAPS: usize = 99_999;

register!(Builder, rule(max_pool), rule(average_pool));

/// The struct `Window` of `layers.hpp`. `pads` has all the starts, then all the ends.
pub fn window(size: &[usize], strides: &[usize], pads: &[usize]) -> Result<Argument> {
    let axes = size.len();
    ensure!(axes == 2 || axes == 3, "TensorRT's windows have 2 or 3 axes, not {axes}");
    Ok(Argument::Fields(arguments![size, strides, &pads[..axes], &pads[axes..]]))
}

fn max_pool(net: &Builder, op: &ops::MaxPool, node: Node) -> Result<Tensor> {
    check_pooling(&op.kernel_shape, &op.dilations, &op.pads)?;
    let window = window(&op.kernel_shape, &op.strides, &op.pads)?;
    Ok(net.keeping_scale(node.input(0), |x| {
        net.require(format_args!("Pooling"), x, FLOATS);
        net.layer("max_pool", arguments![x, window], x)
    }))
}

fn average_pool(net: &Builder, op: &ops::AveragePool, node: Node) -> Result<Tensor> {
    let x = net.as_held(node.input(0));
    check_pooling(&op.kernel_shape, &op.dilations, &op.pads)?;
    let window = window(&op.kernel_shape, &op.strides, &op.pads)?;
    Ok(net.layer("average_pool", arguments![x, window, op.count_include_pad], x))
}

pub fn check_pooling(size: &[usize], dilations: &[usize], pads: &[usize]) -> Result<()> {
    let is_dense = size.iter().zip(dilations).all(|(&taps, &dilation)| taps == 1 || dilation == 1);
    ensure!(is_dense, "TensorRT's Pooling has no dilations, and these are {dilations:?}");
    let overlaps = pads.iter().zip(size.iter().cycle()).all(|(pad, taps)| pad < taps);
    ensure!(overlaps, "TensorRT needs the pads {pads:?} to be shorter than the window {size:?}");
    let taps = size.iter().fold(1, |taps: usize, &size| taps.saturating_mul(size));
    ensure!(taps <= MAX_TAPS, "the window {size:?} has more than TensorRT's {MAX_TAPS} elements");
    Ok(())
}
