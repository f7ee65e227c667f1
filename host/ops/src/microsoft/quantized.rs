//! The operators on 8-bit tensors that ONNX Runtime's quantiser writes.
//!
//! Most are lowered to the dequantise, float operator and quantise that define them, which
//! `fake-quant-to-integer` then makes one integer operator.

use crate::framework::prelude::*;
use crate::quantization::affine::{
    check_conversion, check_scales, quantize_linear, read_scale, read_zero_point, single,
};
use crate::window::pool::average_counting_overhang;

const PER_TENSOR: DequantizeLinear = DequantizeLinear { axis: 0, block_size: 0 };

/// The scale at `index` and the zero point after it, which is zero of type `dtype` if left out.
fn read_parameters(cx: &mut Lowering, index: usize, dtype: DType) -> Result<[ValueId; 2]> {
    let (scale, zero_point) = (read_scale(cx, index)?, read_zero_point(cx, index + 1, dtype)?);
    let (scale, zero_point) = (single(cx, scale)?, single(cx, zero_point)?);
    let shape = cx.shape(scale);
    Ok([scale, cx.expand(zero_point, shape)?])
}

/// The real numbers in the operand at `index`, whose scale and zero point follow it.
fn real(cx: &mut Lowering, index: usize) -> Result<ValueId> {
    let x = cx.input(index)?;
    let dtype = cx.dtype(x);
    let [scale, zero_point] = read_parameters(cx, index + 1, dtype)?;
    cx.apply(PER_TENSOR, &[x, scale, zero_point])
}

/// Quantises with the scale at `index`, by default to the type of the operand at `like`.
fn stored(cx: &mut Lowering, y: ValueId, index: usize, like: usize) -> Result<ValueId> {
    let dtype = cx.input(like).map(|x| cx.dtype(x))?;
    let [scale, zero_point] = read_parameters(cx, index, dtype)?;
    quantize_linear(cx, QuantizeLinear { axis: 0, block_size: 0 }, [y, scale, zero_point])
}

/// ONNX's operator `op` as of opset 13, with this node's attributes.
fn float(cx: &mut Lowering, op: &str, inputs: &[ValueId]) -> Result<ValueId> {
    cx.delegate_one((op, 13), inputs)
}

/// An operator on `count` quantised tensors.
fn lower_plain(cx: &mut Lowering, op: &str, count: usize) -> Result<ValueId> {
    let inputs = (0..count).map(|nth| real(cx, 3 * nth)).collect::<Result<Vec<_>>>()?;
    let y = float(cx, op, &inputs)?;
    stored(cx, y, 3 * count, 0)
}

/// Lowers an operator on images, whose first operand and result may have their channels last.
fn on_images(
    cx: &mut Lowering,
    channels_last: bool,
    lower: impl FnOnce(&mut Lowering, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let x = cx.input(0)?;
    let rank = cx.rank(x);
    if !channels_last || rank < 3 {
        return lower(cx, x);
    }
    let x = cx.transpose(x, Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1)))?;
    let y = lower(cx, x)?;
    cx.transpose(y, Vec::from_iter([0].into_iter().chain(2..rank).chain([1])))
}

fn lower_pool(
    cx: &mut Lowering,
    pool: fn(&mut Lowering, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let channels_last = cx.attr("channels_last", false)?;
    on_images(cx, channels_last, |cx, x| {
        let dtype = cx.dtype(x);
        let [scale, zero_point] = read_parameters(cx, 1, dtype)?;
        let real = cx.apply(PER_TENSOR, &[x, scale, zero_point])?;
        let y = pool(cx, real)?;
        stored(cx, y, 3, 0)
    })
}

fn lower_conv(cx: &mut Lowering) -> Result<ValueId> {
    let channels_last = cx.attr("channels_last", false)?;
    on_images(cx, channels_last, |cx, x| {
        let mut operands = cx.inputs()?;
        operands[0] = x;
        float(cx, "QLinearConv", &operands)
    })
}

fn lower_softmax(cx: &mut Lowering) -> Result<ValueId> {
    let (opset, axis) = (cx.required_attr::<usize>("opset")?, cx.attr("axis", -1)?);
    let x = real(cx, 0)?;
    let (axis, shape) = (shape::axis(axis, cx.rank(x))?, cx.shape(x));
    // Before opset 13 the axes from `axis` on count as one.
    let merged = [&shape[..axis], &[shape[axis..].iter().product()]].concat();
    let rows = if opset < 13 { cx.reshape(x, merged)? } else { x };
    let y = cx.apply(Softmax { axis }, &[rows])?;
    let y = cx.reshape(y, shape)?;
    stored(cx, y, 3, 0)
}

fn lower_concat(cx: &mut Lowering) -> Result<ValueId> {
    let mut parts = vec![real(cx, 2)?];
    while cx.optional(2 + 3 * parts.len())?.is_some() {
        parts.push(real(cx, 2 + 3 * parts.len())?);
    }
    let y = float(cx, "Concat", &parts)?;
    stored(cx, y, 0, 2)
}

fn lower_where(cx: &mut Lowering) -> Result<ValueId> {
    let operands = [cx.input(0)?, real(cx, 1)?, real(cx, 4)?];
    let y = cx.apply(Where, &operands)?;
    stored(cx, y, 7, 1)
}

/// The i32 bias counts in steps of `alpha * a_scale * b_scale`. With no scale the result is float.
fn lower_gemm(cx: &mut Lowering) -> Result<ValueId> {
    let (trans_a, trans_b) = (cx.attr("transA", false)?, cx.attr("transB", false)?);
    let (alpha, a, b) = (cx.attr("alpha", 1f32)?, real(cx, 0)?, cx.input(3)?);
    let dtype = cx.dtype(b);
    let [scale, zero_point] = read_parameters(cx, 4, dtype)?;
    let axis = usize::from(!trans_b && cx.rank(scale) > 0);
    let mut operands =
        vec![a, cx.apply(DequantizeLinear { axis, ..PER_TENSOR }, &[b, scale, zero_point])?];
    if let Some(c) = cx.optional(6)? {
        let scales = [cx.input(1)?, scale];
        let factors = [cx.cast(c, DType::F32)?, cx.apply(Mul, &scales)?];
        operands.push(cx.apply(Mul, &factors)?);
    }
    let y = cx.apply(Gemm { alpha, beta: alpha, trans_a, trans_b }, &operands)?;
    if cx.optional(7)?.is_none() { Ok(y) } else { stored(cx, y, 7, 0) }
}

/// What ONNX's own operators would spell out: integer sums, times both scales, plus a bias.
pub fn scaled_product(
    cx: &mut Lowering,
    operands: [Item; 4],
    scales: [ValueId; 2],
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let sums = cx.delegate(("MatMulInteger", 10), &operands)?[0];
    let factors = [cx.cast_like(sums, scales[0])?, cx.apply(Mul, &scales)?];
    let y = cx.apply(Mul, &factors)?;
    bias.map_or(Ok(y), |bias| cx.apply(Add, &[y, bias]))
}

fn lower_integer_to_float(cx: &mut Lowering) -> Result<ValueId> {
    let operands = [0, 1, 4, 5].map(|index| cx.item(index).clone());
    let (scales, bias) = ([read_scale(cx, 2)?, read_scale(cx, 3)?], cx.optional(6)?);
    scaled_product(cx, operands, scales, bias)
}

fn lower_dynamic_matmul(cx: &mut Lowering) -> Result<ValueId> {
    let a = cx.input(0)?;
    let a = cx.apply_all(DynamicQuantizeLinear, &[a])?;
    let operands = [Item::Tensor(a[0]), cx.item(1).clone(), Item::Tensor(a[2]), cx.item(3).clone()];
    let (scales, bias) = ([a[1], read_scale(cx, 2)?], cx.optional(4)?);
    scaled_product(cx, operands, scales, bias)
}

/// Only the weights are quantised here. ONNX Runtime also rounds the input of each step.
fn lower_lstm(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let mut operands: Vec<_> = (0..8).map(|index| cx.item(index).clone()).collect();
    for (index, scale) in [(1, 8), (2, 10)] {
        let (w, scale, zero_point) =
            (cx.input(index)?, read_scale(cx, scale)?, cx.input(scale + 1)?);
        let mut spread = |parameter| match cx.shape(parameter)[..] {
            [directions] => cx.reshape(parameter, [directions, 1, 1]),
            [directions, gates] => cx.reshape(parameter, [directions, 1, gates]),
            _ => Ok(parameter),
        };
        let (scale, zero_point) = (spread(scale)?, spread(zero_point)?);
        let stored = [cx.cast_like(w, scale)?, cx.cast_like(zero_point, scale)?];
        let steps = cx.apply(Sub, &stored)?;
        let real = cx.apply(Mul, &[steps, scale])?;
        operands[index] = Item::Tensor(cx.apply(Transpose { perm: vec![0, 2, 1] }, &[real])?);
    }
    cx.delegate(("LSTM", 13), &operands)
}

/// ONNX's operator of the same name. These twins bring 16-bit types to older opsets.
fn lower_twin(cx: &mut Lowering, op: &str) -> Result<Vec<ValueId>> {
    let operands = [0, 1, 2].map(|index| cx.item(index).clone());
    cx.delegate((op, 13), &operands)
}

onnx_ops! {
    "com.microsoft::QuantizeLinear" => |cx| lower_twin(cx, "QuantizeLinear"),
    "com.microsoft::DequantizeLinear" => |cx| lower_twin(cx, "DequantizeLinear"),
    "com.microsoft::QLinearAdd" => |cx| lower_plain(cx, "Add", 2),
    "com.microsoft::QLinearMul" => |cx| lower_plain(cx, "Mul", 2),
    "com.microsoft::QLinearSigmoid" => |cx| lower_plain(cx, "Sigmoid", 1),
    "com.microsoft::QLinearLeakyRelu" => |cx| lower_plain(cx, "LeakyRelu", 1),
    "com.microsoft::QLinearReduceMean" => |cx| lower_plain(cx, "ReduceMean", 1),
    "com.microsoft::QLinearAveragePool" => |cx| lower_pool(cx, average_counting_overhang),
    "com.microsoft::QLinearGlobalAveragePool" => |cx| {
        lower_pool(cx, |cx, x| float(cx, "GlobalAveragePool", &[x]))
    },
    "com.microsoft::QLinearConv" => lower_conv,
    "com.microsoft::NhwcMaxPool" => |cx| on_images(cx, true, |cx, x| float(cx, "MaxPool", &[x])),
    "com.microsoft::QLinearSoftmax" => lower_softmax,
    "com.microsoft::QLinearConcat" => lower_concat,
    "com.microsoft::QLinearWhere" => lower_where,
    "com.microsoft::QGemm" => lower_gemm,
    "com.microsoft::MatMulIntegerToFloat" => lower_integer_to_float,
    "com.microsoft::DynamicQuantizeMatMul" => lower_dynamic_matmul,
    "com.microsoft::DynamicQuantizeLSTM" => lower_lstm,
}

constant_checks! {
    "com.microsoft::QuantizeLinear" | "com.microsoft::DequantizeLinear" => check_conversion,
    "com.microsoft::QLinearAdd" | "com.microsoft::QLinearMul" => |cx| check_scales(cx, [1, 4, 6]),
    "com.microsoft::QLinearSigmoid"
        | "com.microsoft::QLinearLeakyRelu"
        | "com.microsoft::QLinearReduceMean"
        | "com.microsoft::QLinearAveragePool"
        | "com.microsoft::QLinearGlobalAveragePool"
        | "com.microsoft::QLinearSoftmax" => |cx| check_scales(cx, [1, 3]),
    "com.microsoft::QLinearConcat" => |cx| check_scales(cx, (0..cx.listed_inputs()).step_by(3)),
    "com.microsoft::QLinearWhere" => |cx| check_scales(cx, [2, 5, 7]),
    "com.microsoft::QGemm" => |cx| check_scales(cx, [1, 4, 7]),
    "com.microsoft::MatMulIntegerToFloat" => |cx| check_scales(cx, [2, 3]),
    "com.microsoft::DynamicQuantizeMatMul" => |cx| check_scales(cx, [2]),
    "com.microsoft::DynamicQuantizeLSTM" => |cx| check_scales(cx, [8, 10]),
}
