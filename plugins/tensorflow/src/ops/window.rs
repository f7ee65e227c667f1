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
    channels_last(FLOATS, conv).check(require_image),
    channels_last(WIDE_FLOATS, conv_transpose).check(require_image).check(|op, _| {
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
    let (weight, channels) = (filter(script, node)?, node.input(0).pin(1));
    let (strides, whole) = (with_ends(1, &op.strides), padded(x, &op.pads, ""));
    let is_depthwise = op.group > 1 && op.group == channels && is_dense(&op.dilations);
    let call = match *node.input(1).shape() {
        [outputs, _, height, width] if is_depthwise && op.strides[0] == op.strides[1] => {
            let shape = literal(&[height, width, channels, outputs / channels]);
            format!(
                "tf.nn.depthwise_conv2d({whole}, tf.reshape({weight}, {shape}), {strides}, \"VALID\")"
            )
        }
        [_, _, _, _] => {
            let padding = if is_padded(&op.pads) { pads(&op.pads) } else { "\"VALID\"".into() };
            let mut options = format!("{}, {padding}", literal(&op.strides));
            if !is_dense(&op.dilations) {
                options += &format!(", dilations={}", literal(&op.dilations));
            }
            let call = format!("tf.nn.conv2d({x}, {weight}, {options})");
            // Without oneDNN, Grappler fuses `bias_add` into a kernel that refuses groups.
            if let Some(bias) = node.optional_input(2).filter(|_| op.group > 1) {
                return Ok(format!("{call} + {}", script.operand(bias)?));
            }
            call
        }
        _ => {
            let arguments = format!("{whole}, {}, {strides}", dilated(weight, &op.dilations));
            by_group("conv3d", op.group, &arguments)
        }
    };
    with_bias(script, node, call)
}

/// Computes the whole result, and then cuts the pads from it.
fn conv_transpose(script: &mut Script, op: &ConvTranspose, node: Node, x: &str) -> Result<String> {
    let (output, pairs) = (node.output(0), pad_pairs(&op.pads));
    let sizes: Vec<_> = pairs.iter().zip(output.sizes().split_off(2)).collect();
    let whole = sizes.iter().map(|([start, end], size)| size + (start + end));
    let channels = output.pin(1) / op.group;
    let shape = [output.size(0)].into_iter().chain(whole).chain([channels.into()]);
    let shape = script.write_all(&shape.collect::<Vec<_>>());
    let weight = dilated(filter(script, node)?, &op.dilations);
    let arguments = format!("{x}, {weight}, {shape}, {}", literal(&op.strides));
    let mut call = by_group(&format!("conv{}d_transpose", pairs.len()), op.group, &arguments);
    if is_padded(&op.pads) {
        let cuts = sizes
            .iter()
            .map(|([start, _], size)| format!("{start}:{}", script.write(&(size + *start))));
        call += &list([":".into()].into_iter().chain(cuts));
    }
    with_bias(script, node, call)
}

fn by_group(function: &str, groups: usize, arguments: &str) -> String {
    match groups {
        1 => format!("tf.nn.{function}({arguments}, \"VALID\")"),
        _ => format!("grouped(tf.nn.{function}, {groups}, {arguments}, \"VALID\")"),
    }
}

fn dilated(weight: String, dilations: &[usize]) -> String {
    if is_dense(dilations) { weight } else { format!("dilate({weight}, {})", literal(dilations)) }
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
