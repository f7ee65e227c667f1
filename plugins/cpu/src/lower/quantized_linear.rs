//! Convolutions and matrix products of 8-bit tensors, with exact sums.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ensure, error, register};

use super::convolution::{depthwise, direct};
use super::window::{Window, widen};
use super::{Builder, rule};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::scalar;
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

/// The processor multiplies u8 by i8, so that is what the operands must be.
fn require_symmetric_weights(builder: &Builder, operands: &[Tensor]) -> Result<()> {
    let zero_points = builder.elements::<i8>(&operands[3]);
    let symmetric = zero_points.is_some_and(|points| points.iter().all(|&point| point == 0));
    ensure!(symmetric, "the weights are not i8 with zero points of 0");
    Ok(())
}

/// The same real numbers as u8.
fn unsigned(builder: &mut Builder, x: &Tensor, affine: Affine) -> (Tensor, Left) {
    if x.dtype == DType::U8 {
        return (x.clone(), Left::Bytes { zero_point: affine.zero_point as u8 });
    }
    let x = builder.pointwise(scalar!(|x: u8| -> u8 { x ^ 0x80 }), &[x], DType::U8);
    (x, Left::Bytes { zero_point: (affine.zero_point + 128) as u8 })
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
    match widen(x, &slides) {
        Some((_, flat)) if *group > 1 && [x.shape[1], shape[1]] == [*group; 2] => {
            let weights = centered_weights(builder, operands)?;
            depthwise(builder, (x, input.zero_point), &weights, flat, epilogue, result)
        }
        _ => {
            require_symmetric_weights(builder, operands)?;
            ensure!(
                *group == 1 || weights.shape[1] % 4 == 0,
                "a group's channels are no multiple of 4"
            );
            let (x, left) = unsigned(builder, x, *input);
            direct(builder, (&x, left), weights, &slides, epilogue, result)
        }
    }
}

fn multiply(
    builder: &mut Builder,
    op: &ops::QMatMul,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    require_symmetric_weights(builder, operands)?;
    let epilogue = epilogue(builder, operands, op.input.scale, op.output)?;
    let (x, left) = unsigned(builder, &operands[0], op.input);
    let result = builder.allocate(op.output.dtype, node.output(0).shape(), &Layout::plain());
    builder.multiply(&[x, operands[1].clone()], left, epilogue, result)
}

fn multiply_dynamic(
    builder: &mut Builder,
    _: &ops::DynamicQMatMul,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    require_symmetric_weights(builder, operands)?;
    ensure!(operands[0].dtype == DType::U8, "{} is not supported", operands[0].dtype);
    let epilogue = epilogue(builder, operands, 1.0, Rounding::REAL)?;
    let result = builder.allocate(DType::F32, node.output(0).shape(), &Layout::plain());
    builder.multiply(
        &[0, 1, 5, 6].map(|index| operands[index].clone()),
        Left::DynamicBytes,
        epilogue,
        result,
    )
}

register!(Builder, rule(convolve), rule(multiply), rule(multiply_dynamic));
