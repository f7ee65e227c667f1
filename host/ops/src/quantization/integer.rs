//! Exact products of 8-bit integers, and the QLinear operators that requantise them.
//!
//! The kernels sum in f64, which holds every such sum exactly and is faster than i64.

use super::affine::{check_scales, nan_to_lowest, read_scale, read_zero_point, single};
use super::stored::centered;
use super::weights::Weights;
use crate::framework::prelude::*;
use crate::linear::matmul::{multiply, product_shape, with_vectors};
use crate::window::conv::{add_convolution, check_conv, conv_shape, read_conv, require_bias};

impl Op for MatMulInteger {
    const ARITY: std::ops::RangeInclusive<usize> = 4..=4;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        require_bytes(inputs)?;
        let shape = product_shape(inputs[0], inputs[1])?;
        for i in 0..2 {
            let mut widest = inputs[i].shape.clone();
            widest[inputs[i].rank() - 1 - i] = 1;
            shape::require_broadcast("a zero point", &inputs[i + 2].shape, &widest)?;
        }
        Ok(vec![TensorType::new(DType::I32, shape)])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        MatMul.shapes(node, inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let [a, b] = [0, 1].map(|i| centered(inputs[i], inputs[i + 2], &inputs[i + 2].shape));
        multiply((&a?, &inputs[0].shape), (&b?, &inputs[1].shape), &mut outputs[0])
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let left = subtract_as(b, inputs[0], inputs[2], DType::I32)?;
        let right = subtract_as(b, inputs[1], inputs[3], DType::I32)?;
        Ok(Some(vec![b.apply(MatMul, &[left, right])?]))
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        MatMul.products(inputs, outputs)
    }
}

impl Op for ConvInteger {
    const ARITY: std::ops::RangeInclusive<usize> = 4..=4;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        require_bytes(inputs)?;
        let shape = conv_shape(&plain(self), inputs[0], inputs[1])?;
        ensure!(inputs[2].rank() == 0, "the input's zero point is {}, not a scalar", inputs[2]);
        require_per_filter("zero point", inputs[3], shape[1])?;
        Ok(vec![TensorType::new(DType::I32, shape)])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        plain(self).shapes(node, inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let x = centered(inputs[0], inputs[2], &[])?;
        let along_filters = shape::along(inputs[3].elements(), 0, inputs[1].rank());
        let w = centered(inputs[1], inputs[3], &along_filters)?;
        let types = [inputs[0].ty, inputs[1].ty, outputs[0].ty];
        outputs[0].write(|y: &mut [f64]| {
            y.fill(0.);
            add_convolution(&plain(self), types, &x, &w, y)
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let along_filters = shape::along(b.ty(inputs[3]).elements(), 0, b.rank(inputs[1]));
        let w_zero_point = b.reshape(inputs[3], along_filters)?;
        let x = subtract_as(b, inputs[0], inputs[2], DType::F64)?;
        let w = subtract_as(b, inputs[1], w_zero_point, DType::F64)?;
        let y = b.apply(plain(self), &[x, w])?;
        Ok(Some(vec![b.cast(y, DType::I32)?]))
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        plain(self).products(inputs, outputs)
    }
}

core_ops!(MatMulInteger, ConvInteger);

fn plain(op: &ConvInteger) -> Conv {
    let ConvInteger { strides, dilations, pads, group } = op.clone();
    Conv { strides, dilations, pads, group }
}

/// Fails unless the two tensors hold 8-bit integers, each of the type of its zero point.
fn require_bytes(inputs: &[&TensorType]) -> Result<()> {
    for i in 0..2 {
        let dtype = shape::same_dtype(&[inputs[i], inputs[i + 2]])?;
        ensure!(matches!(dtype, DType::I8 | DType::U8), "expected i8 or u8, found {}", inputs[i]);
    }
    Ok(())
}

fn require_per_filter(what: &str, ty: &TensorType, filters: usize) -> Result<()> {
    let fits = ty.rank() == 0 || ty.shape == [filters];
    ensure!(fits, "the weight's {what} is {ty}, but there are {filters} filters");
    Ok(())
}

fn subtract_as(b: &mut Builder, x: ValueId, zero_point: ValueId, dtype: DType) -> Result<ValueId> {
    let operands = [b.cast(x, dtype)?, b.cast(zero_point, dtype)?];
    b.apply(Sub, &operands)
}

/// The two tensors and their zero points, which are the operands at `indices`.
fn read_operands(cx: &mut Lowering, indices: [usize; 4]) -> Result<[ValueId; 4]> {
    let (a, b) = (cx.input(indices[0])?, cx.input(indices[1])?);
    let mut zero_point = |x, index| {
        let dtype = cx.dtype(x);
        read_zero_point(cx, index, dtype).and_then(|zero_point| single(cx, zero_point))
    };
    Ok([a, b, zero_point(a, indices[2])?, zero_point(b, indices[3])?])
}

/// A parameter of a left matrix, in which a vector has one element for each row.
fn along_rows(b: &mut Builder, parameter: ValueId) -> Result<ValueId> {
    match b.shape(parameter)[..] {
        [rows] => b.reshape(parameter, [rows, 1]),
        _ => Ok(parameter),
    }
}

fn lower_matmul(cx: &mut Lowering) -> Result<ValueId> {
    let [a, b, a_zero_point, b_zero_point] = read_operands(cx, [0, 1, 2, 3])?;
    let a_zero_point = along_rows(cx, a_zero_point)?;
    with_vectors(cx, [a, b], |cx, [a, b]| {
        cx.apply(MatMulInteger, &[a, b, a_zero_point, b_zero_point])
    })
}

fn convolve(cx: &mut Lowering, indices: [usize; 4]) -> Result<ValueId> {
    let operands = read_operands(cx, indices)?;
    let Conv { strides, dilations, pads, group } = read_conv(cx, operands[0], operands[1])?;
    cx.apply(ConvInteger { strides, dilations, pads, group }, &operands)
}

/// The scales of a QLinear operator's two operands and of its result.
fn read_scales(cx: &mut Lowering) -> Result<[ValueId; 3]> {
    let mut read = |index| read_scale(cx, index).and_then(|scale| single(cx, scale));
    Ok([read(1)?, read(4)?, read(6)?])
}

/// Integer sums in the scale and zero point of the result. They are rounded once.
fn requantize(
    b: &mut Builder,
    sums: ValueId,
    scales: [ValueId; 3],
    zero_point: ValueId,
) -> Result<ValueId> {
    let product = b.apply(Mul, &scales[..2])?;
    let factor = b.apply(Div, &[product, scales[2]])?;
    shape::require_broadcast_sizes("a scale", &b.sizes(factor), &b.sizes(sums))?;
    let operands = [b.cast(sums, DType::F32)?, b.cast(factor, DType::F32)?];
    let steps = b.apply(Mul, &operands)?;
    let steps = nan_to_lowest(b, steps)?;
    let operands = [steps, b.scalar(1, steps)?, single(b, zero_point)?];
    b.apply(QuantizeLinear { axis: 0, block_size: 0 }, &operands)
}

/// The types of a QLinear operator's input, weights and result, if they are constants that a
/// quantised product takes. The weights' `channels` lie along `axis`.
fn constant_types(
    cx: &mut Lowering,
    axis: usize,
    channels: usize,
) -> Result<Option<(Affine, AffineType, Rounding)>> {
    let mut read = |index: usize, len: usize| -> Result<Option<AffineType>> {
        let (scale, zero_point) = (read_scale(cx, index)?, cx.input(index + 1)?);
        let count = cx.ty(scale).elements();
        let fits = (count == 1 || count == len) && cx.ty(zero_point).elements() == count;
        let tensors = cx.if_constant(scale)?.zip(cx.if_constant(zero_point)?).filter(|_| fits);
        let ty =
            tensors.and_then(|(scale, zero)| AffineType::from_tensors(&scale, &zero, axis).ok());
        Ok(ty.filter(|ty| ty.is_byte() && !ty.channels.is_empty()))
    };
    let (Some(x), Some(w), Some(y)) = (read(1, 1)?, read(4, channels)?, read(6, 1)?) else {
        return Ok(None);
    };
    let (Some(input), Some(output)) = (x.as_bytes(), y.as_bytes()) else { return Ok(None) };
    let stored = [cx.input(0)?, cx.input(3)?].map(|operand| cx.dtype(operand));
    Ok((stored == [x.dtype, w.dtype]).then_some((input, w, Rounding::new(y.dtype, output))))
}

fn lower_qlinear_matmul(cx: &mut Lowering) -> Result<ValueId> {
    let (x, value) = (cx.input(0)?, cx.input(3)?);
    if cx.rank(value) == 2
        && cx.rank(x) >= 2
        && let channels = cx.shape(value)[1]
        && let Some((input, ty, output)) = constant_types(cx, 1, channels)?
    {
        let weights = Weights { w: Quantized { value, ty }, axis: 1, channels, bias: None };
        let operands = [&[x], &weights.operands(cx)?[..]].concat();
        return cx.apply(QMatMul { input, output }, &operands);
    }
    let [a, b, a_zero_point, b_zero_point] = read_operands(cx, [0, 3, 2, 5])?;
    let (mut scales, zero_point) = (read_scales(cx)?, cx.input(7)?);
    scales[0] = along_rows(cx, scales[0])?;
    let a_zero_point = along_rows(cx, a_zero_point)?;
    with_vectors(cx, [a, b], |cx, [a, b]| {
        let sums = cx.apply(MatMulInteger, &[a, b, a_zero_point, b_zero_point])?;
        requantize(cx, sums, scales, zero_point)
    })
}

/// A QLinearConv with constant scales. Its i32 bias counts in steps of their product.
fn lower_constant_conv(cx: &mut Lowering) -> Result<Option<ValueId>> {
    let (x, value) = (cx.input(0)?, cx.input(3)?);
    let Some(&channels) = cx.shape(value).first() else { return Ok(None) };
    let Some((input, ty, output)) = constant_types(cx, 0, channels)? else { return Ok(None) };
    let weights = Weights { w: Quantized { value, ty }, axis: 0, channels, bias: None };
    let [w, scale, zero_point, mut bias] = weights.operands(cx)?;
    if let Some(steps) = cx.optional(8)? {
        require_bias(Some(cx.ty(steps)), channels)?;
        let factors = [cx.cast(steps, DType::F32)?, cx.with_scalar(Mul, scale, input.scale)?];
        bias = cx.apply(Mul, &factors)?;
    }
    let Conv { strides, dilations, pads, group } = read_conv(cx, x, w)?;
    let op = QConv { strides, dilations, pads, group, input, output };
    cx.apply(op, &[x, w, scale, zero_point, bias]).map(Some)
}

fn lower_qlinear_conv(cx: &mut Lowering) -> Result<ValueId> {
    if let Some(y) = lower_constant_conv(cx)? {
        return Ok(y);
    }
    let mut sums = convolve(cx, [0, 3, 2, 5])?;
    let (mut scales, zero_point) = (read_scales(cx)?, cx.input(7)?);
    let (filters, rank) = (cx.sizes(sums)[1].pin() as usize, cx.rank(sums));
    for scale in [scales[0], scales[2]].map(|scale| cx.ty(scale)) {
        ensure!(scale.rank() == 0, "the scale of the input or the result is {scale}, not a scalar");
    }
    require_per_filter("scale", cx.ty(scales[1]), filters)?;
    if cx.rank(scales[1]) == 1 {
        scales[1] = cx.reshape(scales[1], shape::along(filters, 1, rank))?;
    }
    if let Some(bias) = cx.optional(8)? {
        require_bias(Some(cx.ty(bias)), filters)?;
        let bias = cx.reshape(bias, shape::along(filters, 1, rank))?;
        sums = cx.apply(Add, &[sums, bias])?;
    }
    requantize(cx, sums, scales, zero_point)
}

onnx_ops! {
    "MatMulInteger" => lower_matmul,
    "ConvInteger" => |cx| convolve(cx, [0, 1, 2, 3]),
    "QLinearMatMul" => lower_qlinear_matmul,
    "QLinearConv" => lower_qlinear_conv,
}

constant_checks! {
    "ConvInteger" => |cx| check_conv(cx, 1, None),
    "QLinearMatMul" => |cx| check_scales(cx, [1, 4, 6]),
    "QLinearConv" => |cx| check_scales(cx, [1, 4, 6]).and_then(|()| check_conv(cx, 3, Some(8))),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn sums_beyond_the_precision_of_f32_are_exact() {
        let inputs = [tensor(&[1001], &[255u8; 1001]), tensor(&[1001], &[-127i8; 1001])];
        let y = onnx("MatMulInteger", 10, Attrs::new(), &inputs);
        assert_eq!(y, Ok(Tensor::scalar(-255 * 127 * 1001)));
    }

    #[test]
    fn padding_holds_the_zero_point_and_each_filter_has_its_scale() {
        let inputs = [
            tensor(&[1, 1, 1], &[13u8]),
            Tensor::scalar(0.5f32),
            Tensor::scalar(10u8),
            tensor(&[2, 1, 2], &[100i8, 2, 100, -3]),
            tensor(&[2], &[1f32, 4.]),
            tensor(&[2], &[0i8, 1]),
            Tensor::scalar(2f32),
            Tensor::scalar(20u8),
            tensor(&[2], &[4, 0]),
        ];
        let y = onnx("QLinearConv", 10, Attrs::new().with("pads", vec![1i64, 0]), &inputs);
        assert_eq!(y, Ok(tensor(&[1, 2, 1], &[22u8, 8])));
    }

    #[test]
    fn decompositions_agree() {
        let (a, b) =
            (tensor(&[2, 1, 2], &[0u8, 255, 7, 9]), tensor(&[2, 1, 2], &[-128i8, 127, 3, 5]));
        let per_filter = tensor(&[2], &[-1i8, 4]);
        let op = ConvInteger { strides: vec![1], dilations: vec![1], pads: vec![1, 1], group: 1 };
        assert_decomposes(op, &[a.clone(), b.clone(), Tensor::scalar(3u8), per_filter.clone()]);
        let (a, b) = (a.reshaped([2, 2]).unwrap(), b.reshaped([2, 2]).unwrap());
        assert_decomposes(MatMulInteger, &[a, b, tensor(&[2, 1], &[1u8, 200]), per_filter]);
    }
}
