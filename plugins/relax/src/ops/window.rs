//! Convolutions and pools. With channels last, the schedule can vectorise over them.

use tenon_kit::python::rules::{channels_last, plain};
use tenon_kit::python::{Script, literal};
use tenon_plugin_api::ops::{AveragePool, Conv, ConvTranspose, MaxPool};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result, ensure, register};

use super::{NUMBERS, WIDE_FLOATS};

register!(
    Script,
    channels_last(WIDE_FLOATS, conv).check(require_image),
    plain(WIDE_FLOATS, conv_transpose).check(require_image).check(|op, _| {
        ensure!(op.dilations.iter().all(|&gap| gap == 1), "dilations are not supported");
        let fits = op.output_padding.iter().zip(&op.strides).all(|(extra, stride)| extra < stride);
        ensure!(fits, "output padding {:?} is not below the stride", op.output_padding);
        Ok(())
    }),
    channels_last(NUMBERS, |_, op: &MaxPool, _, x| {
        let options = window(&op.strides, &op.pads, &op.dilations);
        Ok(pool("max", x, &op.kernel_shape, &options))
    })
    .check(require_image),
    channels_last(WIDE_FLOATS, |_, op: &AveragePool, _, x| {
        let options = window(&op.strides, &op.pads, &op.dilations);
        let include = literal(&op.count_include_pad);
        Ok(pool("avg", x, &op.kernel_shape, &format!("{options}, count_include_pad={include}")))
    })
    .check(require_image)
    .check(|op, _| {
        let is_exact =
            op.dilations.iter().all(|&gap| gap == 1) || op.pads.iter().all(|&pad| pad == 0);
        ensure!(is_exact, "dilations together with pads are not supported");
        Ok(())
    }),
);

fn require_image<O>(_: &O, node: Node) -> Result<()> {
    let axes = node.input(0).rank() - 2;
    ensure!((1..=3).contains(&axes), "{axes} spatial axes are not supported, only 1 to 3");
    Ok(())
}

fn conv(script: &mut Script, op: &Conv, node: Node, x: &str) -> Result<String> {
    let axes = op.strides.len();
    let order: Vec<_> = (2..axes + 2).chain([1, 0]).collect();
    let weight = script.operand_in(node.input(1), &Layout::new(&order))?;
    let options = window(&op.strides, &op.pads, &op.dilations) + &groups(op.group);
    let layouts = format!("data_layout=\"N{0}C\", kernel_layout=\"{0}IO\"", letters(axes));
    let call = format!("op.nn.conv{axes}d({x}, {weight}{options}, {layouts})");
    let Some(bias) = node.optional_input(2) else { return Ok(call) };
    Ok(format!("op.add({call}, {})", script.operand(bias)?))
}

/// TVM lowers this only with channels first.
fn conv_transpose(op: &ConvTranspose, node: Node) -> String {
    let axes = op.strides.len();
    let extra = option("output_padding", &op.output_padding, 0);
    let options = window(&op.strides, &op.pads, &[]) + &extra + &groups(op.group);
    let call = format!("op.nn.conv{axes}d_transpose($0, $1{options})");
    match node.optional_input(2) {
        Some(_) => format!("op.add({call}, op.reshape($2, [-1{}]))", ", 1".repeat(axes)),
        None => call,
    }
}

fn pool(kind: &str, x: &str, kernel: &[usize], options: &str) -> String {
    let (axes, kernel) = (kernel.len(), literal(kernel));
    format!("op.nn.{kind}_pool{axes}d({x}, {kernel}{options}, layout=\"N{}C\")", letters(axes))
}

fn window(strides: &[usize], pads: &[usize], dilations: &[usize]) -> String {
    option("strides", strides, 1) + &option("padding", pads, 0) + &option("dilation", dilations, 1)
}

/// A keyword argument, unless it would only repeat the default.
fn option(name: &str, values: &[usize], default: usize) -> String {
    match values.iter().all(|&value| value == default) {
        true => String::new(),
        false => format!(", {name}={}", literal(values)),
    }
}

fn groups(count: usize) -> String {
    if count == 1 { String::new() } else { format!(", groups={count}") }
}

fn letters(spatial_axes: usize) -> &'static str {
    &"DHW"[3 - spatial_axes..]
}
