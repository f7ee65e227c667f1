//! Convolutions and pools, with channels last.

use tenon_kit::python::rules::{channels_last, require_elements};
use tenon_kit::python::{Script, Types, list, literal, pad_pairs};
use tenon_kit::source::Literal;
use tenon_plugin_api::ops::{AveragePool, Conv, ConvTranspose, MaxPool};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ensure, register};

use super::{FLOATS, WIDE_FLOATS};

register!(
    Script,
    channels_last(FLOATS, conv).check(require_image).check(|op, node| {
        let is_simple = op.group == 1 && is_dense(&op.dilations);
        ensure!(
            node.input(0).rank() == 4 || is_simple,
            "3-D with groups or dilations is not supported"
        );
        Ok(())
    }),
    channels_last(WIDE_FLOATS, conv_transpose).check(require_image).check(|op, _| {
        ensure!(op.group == 1 && is_dense(&op.dilations), "groups and dilations are not supported");
        let fits = op.output_padding.iter().zip(&op.strides).all(|(extra, stride)| extra < stride);
        ensure!(fits, "output padding {:?} is not below the stride", op.output_padding);
        Ok(())
    }),
    channels_last(Types::NUMBERS, max_pool).check(require_image),
    channels_last(WIDE_FLOATS, average_pool).check(require_image),
);

fn require_image<O>(op: &O, node: Node) -> Result<()> {
    let axes = node.input(0).rank() - 2;
    ensure!((2..=3).contains(&axes), "{axes} spatial axes are not supported, only 2 or 3");
    require_elements(op, node)
}

fn conv(script: &mut Script, op: &Conv, node: Node, x: &str) -> Result<String> {
    let (weight, channels) = (filter(script, node)?, node.input(0).shape()[1]);
    let strides = with_ends(1, &op.strides);
    let padding = if is_padded(&op.pads) { pads(&op.pads) } else { "\"VALID\"".into() };
    let is_depthwise = op.group > 1 && op.group == channels;
    let call = if op.strides.len() == 3 {
        format!("tf.nn.conv3d({}, {weight}, {strides}, \"VALID\")", padded(x, &op.pads, ""))
    } else if is_depthwise && op.strides[0] == op.strides[1] && is_dense(&op.dilations) {
        let [outputs, _, height, width] = *node.input(1).shape() else { unreachable!("it is 2-D") };
        let shape = literal(&[height, width, channels, outputs / channels]);
        format!("tf.nn.depthwise_conv2d({x}, tf.reshape({weight}, {shape}), {strides}, {padding})")
    } else if is_dense(&op.dilations) {
        format!("tf.nn.conv2d({x}, {weight}, {}, {padding})", literal(&op.strides))
    } else {
        let (strides, dilations) = (literal(&op.strides), literal(&op.dilations));
        format!("tf.nn.conv2d({x}, {weight}, {strides}, {padding}, dilations={dilations})")
    };
    with_bias(script, node, call)
}

/// Computes the whole result, and then cuts the pads from it.
fn conv_transpose(script: &mut Script, op: &ConvTranspose, node: Node, x: &str) -> Result<String> {
    let (output, pairs) = (node.output(0), pad_pairs(&op.pads));
    let sizes = pairs.iter().zip(&output.shape()[2..]);
    let whole = sizes.clone().map(|([start, end], size)| (start + size + end).to_string());
    let shape =
        list([script.size(output, 0)].into_iter().chain(whole).chain([script.size(output, 1)]));
    let (weight, strides) = (filter(script, node)?, literal(&op.strides));
    let mut call = format!(
        "tf.nn.conv{}d_transpose({x}, {weight}, {shape}, {strides}, \"VALID\")",
        pairs.len()
    );
    if is_padded(&op.pads) {
        let cuts = sizes.map(|([start, _], size)| format!("{start}:{}", start + size));
        call += &list([":".into()].into_iter().chain(cuts));
    }
    with_bias(script, node, call)
}

fn max_pool(_: &mut Script, op: &MaxPool, node: Node, x: &str) -> Result<String> {
    let dtype = node.input(0).dtype();
    let lowest = if dtype.is_float() { "-np.inf".into() } else { format!("{x}.dtype.min") };
    let x = padded(x, &op.pads, &format!(", constant_values={lowest}"));
    let [kernel, strides, dilations] = [&op.kernel_shape, &op.strides, &op.dilations].map(literal);
    Ok(if dtype == DType::F32 && is_dense(&op.dilations) {
        format!("tf.nn.max_pool({x}, {kernel}, {strides}, \"VALID\")")
    } else {
        format!("reduce_windows({x}, tf.reduce_max, {kernel}, {strides}, {dilations})")
    })
}

fn average_pool(_: &mut Script, op: &AveragePool, node: Node, x: &str) -> Result<String> {
    let [kernel, strides, dilations] = [&op.kernel_shape, &op.strides, &op.dilations].map(literal);
    let counts_all_taps = op.count_include_pad || !is_padded(&op.pads);
    Ok(if node.input(0).dtype() == DType::F32 && is_dense(&op.dilations) && counts_all_taps {
        format!("tf.nn.avg_pool({}, {kernel}, {strides}, \"VALID\")", padded(x, &op.pads, ""))
    } else {
        let (pads, include) = (pads(&op.pads), literal(&op.count_include_pad));
        format!(
            "average_pool({x}, {kernel}, {strides}, {dilations}, {pads}, count_include_pad={include})"
        )
    })
}

/// The weight with its spatial axes first, as in HWIO.
fn filter(script: &mut Script, node: Node) -> Result<String> {
    let order: Vec<_> = (2..node.input(1).rank()).chain([1, 0]).collect();
    script.operand_in(node.input(1), &Layout::new(&order))
}

fn with_bias(script: &mut Script, node: Node, call: String) -> Result<String> {
    let Some(bias) = node.optional_input(2) else { return Ok(call) };
    Ok(format!("tf.nn.bias_add({call}, {})", script.operand(bias)?))
}

fn padded(x: &str, amounts: &[usize], fill: &str) -> String {
    if is_padded(amounts) { format!("tf.pad({x}, {}{fill})", pads(amounts)) } else { x.into() }
}

fn pads(amounts: &[usize]) -> String {
    with_ends([0, 0], &pad_pairs(amounts))
}

/// A list for all axes, from one for the spatial axes and the item for the batch and channels.
fn with_ends<T: Literal + Copy>(end: T, spatial: &[T]) -> String {
    literal(&[&[end], spatial, &[end]].concat())
}

fn is_padded(pads: &[usize]) -> bool {
    pads.iter().any(|&pad| pad > 0)
}

fn is_dense(dilations: &[usize]) -> bool {
    dilations.iter().all(|&dilation| dilation == 1)
}
