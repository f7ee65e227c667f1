//! Convolutions and pools.

use tenon_kit::python::rules::{custom, plain, require_elements};
use tenon_kit::python::{Script, list, literal, pad_pairs, tuple};
use tenon_plugin_api::ops::{AveragePool, Conv, ConvTranspose, MaxPool};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result, ensure, register};

use super::{FLOATS, bias_argument, layer_or_function, optional};

register!(
    Script,
    custom(FLOATS, conv).check(require_image),
    custom(FLOATS, conv_transpose).check(require_image).check(|op, _| {
        let steps = op.strides.iter().zip(&op.dilations).map(|(stride, gap)| stride.max(gap));
        let fits = op.output_padding.iter().zip(steps).all(|(extra, step)| extra < step);
        ensure!(fits, "output padding {:?} is not below the stride or dilation", op.output_padding);
        Ok(())
    }),
    plain(FLOATS, max_pool).check(require_image),
    plain(FLOATS, average_pool).check(require_image),
);

fn require_image<O>(op: &O, node: Node) -> Result<()> {
    let axes = node.input(0).rank() - 2;
    ensure!((1..=3).contains(&axes), "{axes} spatial axes are not supported, only 1 to 3");
    require_elements(op, node)
}

fn conv(script: &mut Script, op: &Conv, node: Node) -> Result<()> {
    let (input, padding) = padded(&op.pads, |_, _| true, "");
    let options = [
        option("stride", &op.strides, 1),
        option("padding", padding, 0),
        option("dilation", &op.dilations, 1),
        option("groups", &[op.group], 1),
    ];
    let formula = convolution(script, node, ("Conv", "conv"), &input, &options.concat())?;
    script.apply(node, &Layout::plain(), &formula)
}

fn conv_transpose(script: &mut Script, op: &ConvTranspose, node: Node) -> Result<()> {
    // PyTorch cuts the same amount from both ends, and a subscript cuts the rest.
    let pairs = pad_pairs(&op.pads);
    let padding: Vec<_> = pairs.iter().map(|[start, end]| *start.min(end)).collect();
    let options = [
        option("stride", &op.strides, 1),
        option("padding", &padding, 0),
        option("output_padding", &op.output_padding, 0),
        option("dilation", &op.dilations, 1),
        option("groups", &[op.group], 1),
    ];
    let names = ("ConvTranspose", "conv_transpose");
    let mut formula = convolution(script, node, names, "$0", &options.concat())?;
    if pairs.iter().any(|[start, end]| start != end) {
        let cuts = pairs.iter().map(|&[start, end]| match start >= end {
            true => format!("{}:", start - end),
            false => format!(":-{}", end - start),
        });
        formula += &list(["...".into()].into_iter().chain(cuts));
    }
    script.apply(node, &Layout::plain(), &formula)
}

fn convolution(
    script: &mut Script,
    node: Node,
    (class, function): (&str, &str),
    input: &str,
    options: &str,
) -> Result<String> {
    let (from, to) = (node.input(0).pin(1), node.output(0).pin(1));
    let kernel = &node.input(1).shape()[2..];
    let arguments = format!("{from}, {to}, {}{options}{}", sizes(kernel), bias_argument(node));
    let function =
        format!("F.{function}{}d({input}, $1{}{options})", kernel.len(), optional(node, 2));
    layer_or_function(
        script,
        node,
        input,
        (&format!("{class}{}d", kernel.len()), &arguments),
        &function,
    )
}

fn max_pool(op: &MaxPool, _: Node) -> String {
    let is_native = |axis: usize, pad| pad <= op.kernel_shape[axis] / 2;
    let (input, padding) = padded(&op.pads, is_native, ", value=-torch.inf");
    let options = option("padding", padding, 0) + &option("dilation", &op.dilations, 1);
    let (kernel, strides) = (sizes(&op.kernel_shape), sizes(&op.strides));
    format!("F.max_pool{}d({input}, {kernel}, stride={strides}{options})", op.strides.len())
}

fn average_pool(op: &AveragePool, node: Node) -> String {
    let (pairs, include) = (pad_pairs(&op.pads), literal(&op.count_include_pad));
    let input = node.input(0);
    let windows = pairs.iter().zip(&op.kernel_shape).zip(input.sizes().split_off(2));
    let is_native = { windows }.all(|((&[start, end], &taps), size)| {
        start == end && start <= taps / 2 && size.at_least(taps)
    });
    let has_kernel = input.rank() < 5 || input.dtype().size() > 2;
    if is_native && has_kernel && op.dilations.iter().all(|&dilation| dilation == 1) {
        let (kernel, strides) = (sizes(&op.kernel_shape), sizes(&op.strides));
        let mut options = option("padding", &op.pads[..pairs.len()], 0);
        if !options.is_empty() {
            options += &format!(", count_include_pad={include}");
        }
        return format!("F.avg_pool{}d($0, {kernel}, stride={strides}{options})", pairs.len());
    }
    let [kernel, strides, dilations] = [&op.kernel_shape, &op.strides, &op.dilations].map(literal);
    let pads = flat_pads(&pairs);
    format!(
        "average_pool($0, {kernel}, {strides}, {dilations}, {pads}, count_include_pad={include})"
    )
}

/// The input's formula and the operator's own padding. That must be equal at both ends and
/// `is_native` for its axis; otherwise `F.pad` does all of it.
fn padded<'a>(
    pads: &'a [usize],
    is_native: impl Fn(usize, usize) -> bool,
    fill: &str,
) -> (String, &'a [usize]) {
    let (starts, ends) = pads.split_at(pads.len() / 2);
    if starts == ends && starts.iter().enumerate().all(|(axis, &pad)| is_native(axis, pad)) {
        ("$0".into(), starts)
    } else {
        (format!("F.pad($0, {}{fill})", flat_pads(&pad_pairs(pads))), &[])
    }
}

/// Pads as `F.pad` takes them: the last axis first.
fn flat_pads(pairs: &[[usize; 2]]) -> String {
    list(pairs.iter().rev().flatten())
}

/// A keyword argument, unless it would only repeat the default.
fn option(name: &str, values: &[usize], default: usize) -> String {
    if values.iter().all(|&value| value == default) {
        return String::new();
    }
    format!(", {name}={}", sizes(values))
}

/// One number if it serves every axis.
fn sizes(values: &[usize]) -> String {
    if values.iter().all(|value| *value == values[0]) {
        values[0].to_string()
    } else {
        tuple(values)
    }
}
