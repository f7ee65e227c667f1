//! Operators that ONNX once had as experiments. Old model zoos hold them, and ONNX Runtime runs them.

use crate::framework::prelude::*;

/// The attributes `alpha` and `beta`.
fn read_factors(cx: &mut Lowering, beta: f32) -> Result<(ValueId, f32, f32)> {
    Ok((cx.input(0)?, cx.attr("alpha", 1.)?, cx.attr("beta", beta)?))
}

/// `alpha * function(beta * x)`.
fn lower_stretched(cx: &mut Lowering, function: impl Operator) -> Result<ValueId> {
    let (x, alpha, beta) = read_factors(cx, 1.)?;
    let inner = cx.with_scalar(Mul, x, beta)?;
    let y = cx.apply(function, &[inner])?;
    cx.with_scalar(Mul, y, alpha)
}

fn lower_affine(cx: &mut Lowering) -> Result<ValueId> {
    let (x, alpha, beta) = read_factors(cx, 0.)?;
    let scaled = cx.with_scalar(Mul, x, alpha)?;
    cx.with_scalar(Add, scaled, beta)
}

fn lower_scale(cx: &mut Lowering) -> Result<ValueId> {
    let (x, scale) = (cx.input(0)?, cx.attr("scale", 1f32)?);
    cx.with_scalar(Mul, x, scale)
}

fn lower_image_scaler(cx: &mut Lowering) -> Result<ValueId> {
    let (scaled, bias) = (lower_scale(cx)?, cx.attr("bias", Vec::<f32>::new())?);
    if bias.is_empty() {
        return Ok(scaled);
    }
    let fits = cx.rank(scaled) == 4 && cx.sizes(scaled)[1].equals(bias.len());
    ensure!(fits, "{} is not a batch of images with {} channels", cx.ty(scaled), bias.len());
    let bias = cx.tensor(&[bias.len(), 1, 1], &bias)?;
    let bias = cx.cast_like(bias, scaled)?;
    cx.apply(Add, &[scaled, bias])
}

fn lower_crop(cx: &mut Lowering) -> Result<ValueId> {
    let (mut x, border) = (cx.input(0)?, cx.required_attr::<Vec<usize>>("border")?);
    let (&[left, top, right, bottom], 4) = (&*border, cx.rank(x)) else {
        bail!("{} cannot be cropped by the border {border:?}", cx.ty(x));
    };
    let scale = cx.attr("scale", Vec::<usize>::new())?;
    for (side, (before, after)) in [(top, bottom), (left, right)].into_iter().enumerate() {
        let rest = &cx.sizes(x)[2 + side] - before - after;
        let len = scale.get(side).map_or(rest, |&len| len.into());
        ensure!(len.at_least(0), "the border {border:?} is wider than {}", cx.ty(x));
        x = cx.narrow(x, 2 + side, before, len)?;
    }
    Ok(x)
}

onnx_ops! {
    "Affine" => lower_affine,
    "Crop" => lower_crop,
    "ImageScaler" => lower_image_scaler,
    "ParametricSoftplus" => |cx| lower_stretched(cx, Softplus),
    "Scale" => lower_scale,
    "ScaledTanh" => |cx| lower_stretched(cx, Tanh),
}
