//! Convolutions and matrix products of 8-bit tensors, with exact sums.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ensure, error, register};

use super::convolution::{depthwise, of_bytes};
use super::packing::Factor;
use super::window::{Window, widen};
use super::{Builder, rule};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::{Binary, scalar};
use crate::kernels::pool::Slide;
use crate::kernels::product::Left;
use crate::tensor::Tensor;

/// The epilogue that the operands `w_scale` and `bias` ask for.
fn epilogue(
    builder: &Builder,
    operands: &[Tensor],
    input_scale: f32,
    output: Rounding,
) -> Result<Epilogue> {
    let known = builder.elements::<f32>(&operands[2]).zip(builder.elements::<f32>(&operands[4]));
    let (scales, bias) = known.ok_or_else(|| error!("the scales and the bias are not constant"))?;
    let mut epilogue = Epilogue::new(scales.len());
    epilogue.multiply(&scales);
    epilogue.multiply(&[input_scale]);
    epilogue.add(&bias);
    epilogue.round(output);
    Ok(epilogue)
}

/// The processor multiplies u8 by i8, so the left operand and its zero point must be u8.
fn unsigned(builder: &mut Builder, x: &Tensor) -> Tensor {
    if x.dtype == DType::U8 {
        return x.clone();
    }
    let fused = builder.retyped_in_epilogue(x, None, DType::U8, |it, _| it.make_unsigned());
    fused.unwrap_or_else(|| builder.pointwise(scalar!(|x: u8| -> u8 { x ^ 0x80 }), &[x], DType::U8))
}

/// The weights' zero points, of which there may be one for each column.
fn read_zero_points(builder: &Builder, tensor: &Tensor) -> Result<Vec<i32>> {
    builder
        .small_integers(tensor)
        .ok_or_else(|| error!("the weights' zero points are not constant"))
}

/// An operand whose zero point is an attribute.
fn fixed_factor(builder: &mut Builder, operands: &[Tensor], affine: Affine) -> Result<Factor> {
    let zero_point =
        (affine.zero_point + if operands[0].dtype == DType::I8 { 128 } else { 0 }) as u8;
    Ok(Factor {
        zero_points: read_zero_points(builder, &operands[3])?,
        x: unsigned(builder, &operands[0]),
        kind: Left::Bytes { zero_point },
        zero: builder.scalar(zero_point),
        parameters: Vec::new(),
    })
}

/// An operand whose scale and zero point are scalars that only a run can tell.
fn dynamic_factor(
    builder: &mut Builder,
    [x, scale, zero_point, of_weights]: [&Tensor; 4],
) -> Result<Factor> {
    ensure!(zero_point.elements() == 1, "only one zero point for the whole input is supported");
    let zero = unsigned(builder, zero_point).permuted(&[]);
    Ok(Factor {
        zero_points: read_zero_points(builder, of_weights)?,
        x: unsigned(builder, x),
        kind: Left::DynamicBytes,
        parameters: vec![scale.clone(), zero.clone()],
        zero,
    })
}

/// Depthwise weights less their zero points, as f32. Their few products sum exactly in that type.
fn centered_weights(builder: &mut Builder, operands: &[Tensor]) -> Result<Tensor> {
    let known = builder.small_integers(&operands[1]).zip(builder.small_integers(&operands[3]));
    let (weights, zero_points) = known.ok_or_else(|| error!("the weights are not constant"))?;
    let taps = weights.len() / zero_points.len();
    let centered =
        weights.iter().enumerate().map(|(at, weight)| (weight - zero_points[at / taps]) as f32);
    let centered = builder.constant(&centered.collect::<Vec<_>>());
    Ok(builder.reshape(&centered, &operands[1].shape))
}

/// The window of a depthwise convolution. For any other, it checks that the groups are whole words.
fn depthwise_window(
    operands: &[Tensor],
    slides: &[Slide],
    group: usize,
) -> Result<Option<[Slide; 2]>> {
    let (x, weights) = (&operands[0], &operands[1]);
    let flat =
        widen(x, slides).filter(|_| group > 1 && [x.shape[1], weights.shape[0]] == [group; 2]);
    let is_whole = flat.is_some() || group == 1 || weights.shape[1] % 4 == 0;
    ensure!(is_whole, "a group's channels are no multiple of 4");
    Ok(flat.map(|(_, flat)| flat))
}

fn convolve(
    builder: &mut Builder,
    op: &ops::QConv,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (x, weights, shape) = (&operands[0], &operands[1], node.output(0).shape());
    let ops::QConv { strides, dilations, pads, group, input, output } = op;
    let slides =
        Window { taps: &weights.shape[2..], strides, dilations, pads }.slides(&x.shape, shape)?;
    let epilogue = epilogue(builder, operands, input.scale, *output)?;
    let result = builder.allocate(output.dtype, shape, &Layout::channels_last(shape.len()));
    if let Some(flat) = depthwise_window(operands, &slides, *group)? {
        let weights = centered_weights(builder, operands)?;
        return depthwise(builder, (x, input.zero_point), &weights, flat, epilogue, result);
    }
    let factor = fixed_factor(builder, operands, *input)?;
    of_bytes(builder, &factor, weights, &slides, epilogue, result)
}

fn convolve_exactly(
    builder: &mut Builder,
    op: &ops::ConvInteger,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    /// The most products of two bytes whose sum f32 always holds.
    const EXACT_TAPS: usize = (1 << 24) / (255 * 255);
    let (x, weights, shape) = (&operands[0], &operands[1], node.output(0).shape());
    let (ops::ConvInteger { strides, dilations, pads, group }, layout) =
        (op, Layout::channels_last(shape.len()));
    let slides =
        Window { taps: &weights.shape[2..], strides, dilations, pads }.slides(&x.shape, shape)?;
    if let Some(flat) = depthwise_window(operands, &slides, *group)? {
        ensure!(flat[0].taps * flat[1].taps <= EXACT_TAPS, "the window has too many taps");
        let [x, zero] = [x, &operands[2]].map(|bytes| builder.dequantize(bytes, Affine::REAL));
        let (x, weights) =
            (builder.binary(Binary::Sub, &x, &zero), centered_weights(builder, operands)?);
        let result = builder.allocate(DType::F32, shape, &layout);
        let sums = depthwise(builder, (&x, 0), &weights, flat, Epilogue::new(shape[1]), result)?;
        return Ok(builder.pointwise(scalar!(|x: f32| -> i32 { x as i32 }), &[&sums], DType::I32));
    }
    let (one, result) = (builder.scalar(1f32), builder.allocate(DType::I32, shape, &layout));
    let factor = dynamic_factor(builder, [x, &one, &operands[2], &operands[3]])?;
    of_bytes(builder, &factor, weights, &slides, Epilogue::of_integers(shape[1]), result)
}

fn multiply(
    builder: &mut Builder,
    op: &ops::QMatMul,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let epilogue = epilogue(builder, operands, op.input.scale, op.output)?;
    let factor = fixed_factor(builder, operands, op.input)?;
    let result = builder.allocate(op.output.dtype, node.output(0).shape(), &Layout::plain());
    builder.multiply(&factor, &operands[1], epilogue, result)
}

fn multiply_dynamic(
    builder: &mut Builder,
    _: &ops::DynamicQMatMul,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let epilogue = epilogue(builder, operands, 1.0, Rounding::REAL)?;
    let factor = dynamic_factor(builder, [0, 5, 6, 3].map(|index| &operands[index]))?;
    let result = builder.allocate(DType::F32, node.output(0).shape(), &Layout::plain());
    builder.multiply(&factor, &operands[1], epilogue, result)
}

fn multiply_exactly(
    builder: &mut Builder,
    _: &ops::MatMulInteger,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (shape, zero_points) = (node.output(0).shape(), &operands[3]);
    let is_shared = zero_points.shape.iter().rev().skip(1).all(|&size| size == 1);
    ensure!(is_shared, "the weights' zero points differ between matrices");
    let (one, result) =
        (builder.scalar(1f32), builder.allocate(DType::I32, shape, &Layout::plain()));
    let factor = dynamic_factor(builder, [&operands[0], &one, &operands[2], zero_points])?;
    builder.multiply(&factor, &operands[1], Epilogue::of_integers(shape[shape.len() - 1]), result)
}

register!(
    Builder,
    rule(convolve),
    rule(convolve_exactly),
    rule(multiply),
    rule(multiply_dynamic),
    rule(multiply_exactly),
);
