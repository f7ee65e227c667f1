//! Conversion between floats and affinely quantised integers.

use tenon_plugin_api::{bf16, f16};

use crate::framework::prelude::*;

impl Op for QuantizeLinear {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        require_scale_type(shape::same_dtype(&inputs[..2])?)?;
        let dtype = inputs[2].dtype;
        ensure!(dtype.is_integer() && dtype.size() <= 2, "cannot quantise to {dtype}");
        Sharing::new(self.axis, self.block_size).check(inputs)?;
        Ok(vec![inputs[0].with_dtype(dtype)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        converted_shape(inputs, self.axis, self.block_size)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (dtype, [low, high]) = (inputs[0].dtype, integer_range(outputs[0].dtype));
        let quantize = |x: f32, scale: f32, zero_point: f32| {
            let quotient = match dtype {
                DType::F16 => f16::from_f32(x / scale).to_f32(),
                DType::BF16 => bf16::from_f32(x / scale).to_f32(),
                _ => x / scale,
            };
            (quotient.round_ties_even() + zero_point).clamp(low as f32, high as f32)
        };
        Sharing::new(self.axis, self.block_size).convert(inputs, &mut outputs[0], quantize)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let [scale, zero_point] = Sharing::new(self.axis, self.block_size).broadcast(b, inputs)?;
        let quotient = b.apply(Div, &[inputs[0], scale])?;
        let (quotient, offset) = (b.widen(quotient)?, b.cast(zero_point, DType::F32)?);
        let rounded = b.apply(Round, &[quotient])?;
        let shifted = b.apply(Add, &[rounded, offset])?;
        Ok(Some(vec![saturate(b, shifted, b.dtype(zero_point))?]))
    }
}

impl Op for DequantizeLinear {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let dtype = shape::same_dtype(&[inputs[0], inputs[2]])?;
        ensure!(dtype.is_integer() && dtype.size() <= 4, "cannot dequantise {dtype}");
        require_scale_type(inputs[1].dtype)?;
        Sharing::new(self.axis, self.block_size).check(inputs)?;
        Ok(vec![inputs[0].with_dtype(inputs[1].dtype)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        converted_shape(inputs, self.axis, self.block_size)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let dequantize = |x, scale, zero_point| (x - zero_point) * scale;
        Sharing::new(self.axis, self.block_size).convert(inputs, &mut outputs[0], dequantize)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let [scale, zero_point] = Sharing::new(self.axis, self.block_size).broadcast(b, inputs)?;
        let (x, zero_point) = (b.cast(inputs[0], DType::F32)?, b.cast(zero_point, DType::F32)?);
        let (steps, wide_scale) = (b.apply(Sub, &[x, zero_point])?, b.widen(scale)?);
        let y = b.apply(Mul, &[steps, wide_scale])?;
        Ok(Some(vec![b.cast_like(y, scale)?]))
    }
}

core_ops!(QuantizeLinear, DequantizeLinear);

/// The smallest and the largest value of an integer type.
pub fn integer_range(dtype: DType) -> [f64; 2] {
    let count = 2f64.powi(8 * dtype.size() as i32);
    let low = if dtype.is_signed() { -count / 2. } else { 0. };
    [low, low + count - 1.]
}

/// Whole floats as the nearest values of an integer type.
pub fn saturate(b: &mut Builder, x: ValueId, dtype: DType) -> Result<ValueId> {
    let [low, high] = integer_range(dtype);
    let raised = b.with_scalar(Max, x, low)?;
    let bounded = b.with_scalar(Min, raised, high)?;
    b.cast(bounded, dtype)
}

fn require_scale_type(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float() && dtype != DType::F64, "a scale cannot be {dtype}");
    Ok(())
}

/// Which elements of a tensor share a scale and a zero point.
#[derive(Clone, Copy)]
struct Sharing {
    axis: usize,
    block_size: usize,
}

impl Sharing {
    fn new(axis: usize, block_size: usize) -> Self {
        Self { axis, block_size }
    }

    fn check(self, inputs: &[&TensorType]) -> Result<()> {
        let (Self { axis, block_size }, x, scale) = (self, inputs[0], inputs[1]);
        ensure!(
            inputs[2].shape == scale.shape,
            "the scale is {scale}, but the zero point is {}",
            inputs[2]
        );
        if scale.rank() == 0 && block_size == 0 {
            return Ok(());
        }
        shape::require_axis(axis, x)?;
        let mut expected = vec![x.shape[axis]];
        if block_size > 0 {
            expected.clone_from(&x.shape);
            expected[axis] = x.shape[axis].div_ceil(block_size);
        }
        ensure!(
            scale.shape == expected,
            "the scale is {scale}, but axis {axis} of {x} needs {expected:?}"
        );
        Ok(())
    }

    /// Writes `f(x, scale, zero_point)` for each element.
    fn convert(
        self,
        inputs: &[View],
        output: &mut ViewMut,
        f: impl Fn(f32, f32, f32) -> f32,
    ) -> Result<()> {
        let [x, scales, zero_points] = [0, 1, 2].map(|i| inputs[i].numbers::<f32>());
        let (x, scales, zero_points) = (x?, scales?, zero_points?);
        let (_, len, inner) = match inputs[1].rank() {
            0 => (1, 1, x.len()),
            _ => shape::split_at_axis(&inputs[0].shape, self.axis),
        };
        output.write(|y: &mut [f32]| {
            for (row, (x, y)) in x.chunks_exact(inner).zip(y.chunks_exact_mut(inner)).enumerate() {
                let (pairs, index) = (y.iter_mut().zip(x), row % len);
                if let Some(block) = index.checked_div(self.block_size) {
                    let first = (row / len * len.div_ceil(self.block_size) + block) * inner;
                    let parameters = scales[first..].iter().zip(&zero_points[first..]);
                    pairs.zip(parameters).for_each(|((y, &x), (&s, &z))| *y = f(x, s, z));
                } else {
                    let (scale, zero_point) = (scales[index], zero_points[index]);
                    pairs.for_each(|(y, &x)| *y = f(x, scale, zero_point));
                }
            }
            Ok(())
        })
    }

    /// The scale and the zero point in a shape that broadcasts to the tensor's.
    fn broadcast(self, b: &mut Builder, inputs: &[ValueId]) -> Result<[ValueId; 2]> {
        let (Self { axis, block_size }, shape) = (self, b.sizes(inputs[0]));
        let mut spread = |parameter| match b.rank(parameter) {
            0 => Ok(parameter),
            _ if block_size == 0 => {
                b.reshape(parameter, shape::along(shape[axis].clone(), axis, shape.len()))
            }
            _ => {
                let ty = TensorType::new(DType::I64, [shape[axis].pin() as usize]);
                let blocks = b.constant(tabulate(ty, |i| (i / block_size) as i64)?);
                b.apply(Gather { axis }, &[parameter, blocks])
            }
        };
        Ok([spread(inputs[1])?, spread(inputs[2])?])
    }
}

/// The shape of a conversion's result, unless it has blocks.
fn converted_shape(inputs: &[Shape], axis: usize, block_size: usize) -> Option<Vec<Shape>> {
    let fits = |it: &Shape| it.is_empty() || shape::are_equal(it, &inputs[0][axis..=axis]);
    (block_size == 0 && inputs[1..].iter().all(fits)).then(|| vec![inputs[0].clone()])
}

/// The operand at `index`, which is a scale. If it is constant, it must be finite.
pub fn read_scale(cx: &mut Lowering, index: usize) -> Result<ValueId> {
    check_scales(cx, [index])?;
    cx.input(index)
}

/// Fails if one of the operands at `indices` is a constant that is not finite.
pub fn check_scales(cx: &mut Lowering, indices: impl IntoIterator<Item = usize>) -> Result<()> {
    for index in indices {
        let Some(scale) = cx.constant_operand(index)? else { continue };
        if let Some(value) = elements::<f32>(&scale).into_iter().find(|value| !value.is_finite()) {
            bail!("a scale must be finite, but input {index} holds {value}");
        }
    }
    Ok(())
}

/// The [constant check](crate::check_constants) of a quantise or a dequantise.
pub fn check_conversion(cx: &mut Lowering) -> Result<()> {
    check_scales(cx, [1])?;
    let (Some(scale), Some(zero_point)) = (cx.optional(1)?, cx.optional(2)?) else { return Ok(()) };
    let (scale, zero_point) = (cx.ty(scale), cx.ty(zero_point));
    let fits = zero_point.elements() == 1 || zero_point.shape == scale.shape;
    ensure!(fits, "the scale is {scale}, but the zero point is {zero_point}");
    Ok(())
}

/// Appends a quantise, whose scale may be zero, as that of a pruned channel is.
pub fn quantize_linear(
    cx: &mut Lowering,
    op: QuantizeLinear,
    operands: [ValueId; 3],
) -> Result<ValueId> {
    let [x, scale, zero_point] = operands;
    if !cx.if_constant(scale)?.is_some_and(|scale| elements::<f32>(&scale).contains(&0.)) {
        return cx.apply(op, &operands);
    }
    op.infer(&operands.map(|operand| cx.ty(operand)))?;
    let [divisor, _] = Sharing::new(op.axis, op.block_size).broadcast(cx, &operands)?;
    let quotient = cx.apply(Div, &[x, divisor])?;
    let steps = nan_to_lowest(cx, quotient)?;
    let (one, shape) = (cx.scalar(1, scale)?, cx.shape(scale));
    let ones = cx.expand(one, shape)?;
    cx.apply(op, &[steps, ones, zero_point])
}

/// `steps` with minus infinity for NaN. Zero divided by a scale of zero is NaN, which each backend
/// would store in its own way, and which ONNX Runtime stores as the type's lowest value.
pub fn nan_to_lowest(b: &mut Builder, steps: ValueId) -> Result<ValueId> {
    let (is_nan, lowest) = (b.apply(IsNaN, &[steps])?, b.scalar(f64::NEG_INFINITY, steps)?);
    b.apply(Where, &[is_nan, lowest, steps])
}

/// The operand at `index`, which is a zero point, or else a zero of type `dtype`.
pub fn read_zero_point(cx: &mut Lowering, index: usize, dtype: DType) -> Result<ValueId> {
    cx.optional(index)?.map_or_else(|| Ok(cx.constant(scalar(0., dtype)?)), Ok)
}

/// `x` with rank 0 if it has one element.
pub fn single(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    if b.graph.is_single(x) { b.reshape(x, []) } else { Ok(x) }
}

/// An attribute since `opset` that names an element type, where zero means none.
fn read_dtype(cx: &mut Lowering, name: &str, opset: u32) -> Result<Option<DType>> {
    match if cx.opset >= opset { cx.attr(name, 0i64)? } else { 0 } {
        0 => Ok(None),
        code => Attrs::new().with(name, code).get(name),
    }
}

/// The operands in normal form and how they share, with `dtype` for a missing zero point.
fn read_operands(cx: &mut Lowering, dtype: DType) -> Result<([ValueId; 3], Sharing)> {
    let (x, scale, zero_point) = (cx.input(0)?, read_scale(cx, 1)?, read_zero_point(cx, 2, dtype)?);
    let (scale, mut zero_point) = (single(cx, scale)?, single(cx, zero_point)?);
    let axis = cx.attr("axis", 1)?;
    let block_size = if cx.opset >= 21 { cx.attr("block_size", 0)? } else { 0 };
    let shape = cx.shape(scale);
    if shape.is_empty() {
        return Ok(([x, scale, zero_point], Sharing::new(0, 0)));
    }
    if cx.rank(zero_point) == 0 {
        zero_point = cx.expand(zero_point, shape)?;
    }
    Ok(([x, scale, zero_point], Sharing::new(shape::axis(axis, cx.rank(x))?, block_size)))
}

fn lower_quantize(cx: &mut Lowering) -> Result<ValueId> {
    // It concerns only the 8-bit floats.
    cx.ignore_attr("saturate");
    let wanted = read_dtype(cx, "output_dtype", 21)?;
    let ([x, scale, zero_point], Sharing { axis, block_size }) =
        read_operands(cx, wanted.unwrap_or(DType::U8))?;
    let dtype = cx.dtype(zero_point);
    if let Some(wanted) = wanted.filter(|&wanted| wanted != dtype) {
        bail!("output_dtype is {wanted}, but the zero point is {dtype}");
    }
    let precision = read_dtype(cx, "precision", 23)?.unwrap_or(cx.dtype(scale));
    let precision = if precision == DType::I32 { DType::F32 } else { precision };
    let operands = [cx.cast(x, precision)?, cx.cast(scale, precision)?, zero_point];
    quantize_linear(cx, QuantizeLinear { axis, block_size }, operands)
}

fn lower_dequantize(cx: &mut Lowering) -> Result<ValueId> {
    let stored = cx.input(0).map(|x| cx.dtype(x))?;
    let ([x, scale, zero_point], Sharing { axis, block_size }) = read_operands(cx, stored)?;
    let dtype = read_dtype(cx, "output_dtype", 23)?.unwrap_or(cx.dtype(scale));
    let scale = if dtype == cx.dtype(scale) { scale } else { cx.widen(scale)? };
    let y = cx.apply(DequantizeLinear { axis, block_size }, &[x, scale, zero_point])?;
    cx.cast(y, dtype)
}

onnx_ops! {
    "QuantizeLinear" => lower_quantize,
    "DequantizeLinear" => lower_dequantize,
}

constant_checks!("QuantizeLinear" | "DequantizeLinear" => check_conversion);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn halves_round_to_even_before_the_zero_point_is_added() {
        let x = tensor(&[5], &[1f32, 3., -1., 1e9, f32::NEG_INFINITY]);
        let inputs = [x, tensor(&[1], &[2f32]), tensor(&[], &[1i8])];
        let y = onnx("QuantizeLinear", 13, Attrs::new(), &inputs);
        assert_eq!(y, Ok(tensor(&[5], &[1i8, 3, 1, 127, -128])));
    }

    #[test]
    fn the_last_block_may_be_short() {
        let inputs = [tensor(&[2, 3], &[1u8; 6]), tensor(&[2, 2], &[1f32, 2., 3., 4.])];
        let y = onnx("DequantizeLinear", 21, Attrs::new().with("block_size", 2i64), &inputs);
        assert_eq!(y, Ok(tensor(&[2, 3], &[1f32, 1., 2., 3., 3., 4.])));
    }

    #[test]
    fn bad_scales_are_errors() {
        for (scale, message) in [
            (&[f32::NAN][..], "a scale must be finite, but input 1 holds NaN"),
            (&[1., 1.], "the scale is f32[2], but axis 1 of f32[2, 3] needs [3]"),
        ] {
            let inputs = [varied(&[2, 3]), tensor(&[scale.len()], scale)];
            let error = onnx("QuantizeLinear", 13, Attrs::new(), &inputs).unwrap_err();
            assert_eq!(error.message(), format!("QuantizeLinear `test`: {message}"));
        }
    }

    #[test]
    fn decompositions_agree() {
        for (shape, axis, block_size) in [(&[][..], 0, 0), (&[2], 0, 0), (&[1, 2], 0, 3)] {
            let count = shape.iter().product();
            let scale = tensor(shape, &[0.01f32, 0.5][..count]);
            let zero_point = tensor(shape, &[100u8, 3][..count]);
            let mut inputs = [varied(&[2, 2]), scale, zero_point];
            assert_decomposes(QuantizeLinear { axis, block_size }, &inputs);
            inputs[0] = tensor(&[2, 2], &[0u8, 7, 200, 255]);
            assert_decomposes(DequantizeLinear { axis, block_size }, &inputs);
        }
    }
}
