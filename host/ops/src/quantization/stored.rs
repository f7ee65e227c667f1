//! How the operators on quantised tensors read their operands and store their results.
//!
//! Their kernels work in f64. That holds sums of 8-bit products, and steps times a scale, exactly,
//! so a result that lies on a half is seen to.

use crate::framework::prelude::*;

/// Fails unless `affine` can describe an operand of type `ty`, which must be u8 or i8.
pub fn require_bytes(ty: &TensorType, affine: Affine) -> Result<()> {
    ensure!(matches!(ty.dtype, DType::U8 | DType::I8), "expected u8 or i8, found {ty}");
    let zero_point = affine.zero_point;
    ensure!(byte_range(ty.dtype).contains(&zero_point), "{ty} has no zero point {zero_point}");
    Ok(())
}

/// Each element less the zero point, times `scale`.
pub fn read(x: View, zero_point: i32, scale: f32) -> Result<Temporary<f64>> {
    let mut numbers = Temporary::zeros(x.elements())?;
    f64::widen(x.dtype, x.bytes, &mut numbers);
    numbers.iter_mut().for_each(|x| *x = (*x - f64::from(zero_point)) * f64::from(scale));
    Ok(numbers)
}

/// `x` less a zero point, which broadcasts to it from `shape`.
pub fn centered(x: View, zero_point: View, shape: &[usize]) -> Result<Temporary<f64>> {
    let (mut numbers, zero_point) = (Temporary::zeros(x.elements())?, zero_point.numbers::<f64>()?);
    f64::widen(x.dtype, x.bytes, &mut numbers);
    let strides = [shape::strides(&x.shape), shape::broadcast_strides(shape, x.rank())];
    for_each_row(&x.shape, [&strides[0], &strides[1]], &mut |[i, j], [_, step], len| {
        let (row, zero_point) = (&mut numbers[i as usize..][..len], &zero_point[j as usize..]);
        match step {
            0 => row.iter_mut().for_each(|x| *x -= zero_point[0]),
            _ => row.iter_mut().zip(zero_point).for_each(|(x, zero_point)| *x -= zero_point),
        }
    });
    Ok(numbers)
}

/// The result of a float operator on operands that are each a shape and its elements.
pub fn compute(
    op: &dyn AnyOp,
    operands: &[(&TensorType, &[f64])],
    result: &TensorType,
) -> Result<Temporary<f64>> {
    let types: Vec<_> = operands.iter().map(|(ty, _)| ty.with_dtype(DType::F64)).collect();
    let views = types
        .iter()
        .zip(operands)
        .map(|(ty, (_, numbers))| View { ty, bytes: bytemuck::cast_slice(numbers) });
    let (ty, mut y) = (&result.with_dtype(DType::F64), Temporary::zeros(result.elements())?);
    let output = ViewMut { ty, bytes: bytemuck::cast_slice_mut(&mut y) };
    op.compute(&views.collect::<Vec<_>>(), &mut [output])?;
    Ok(y)
}

/// Stores real numbers.
pub fn store(real: &mut [f64], rounding: Rounding, output: &mut ViewMut) {
    if !rounding.is_real() {
        let [zero_point, min, max] =
            [rounding.zero_point, rounding.min, rounding.max].map(f64::from);
        for number in &mut *real {
            let steps = (*number / f64::from(rounding.scale)).round_ties_even();
            *number = (steps + zero_point).clamp(min, max);
        }
    }
    f64::narrow(real, output.ty.dtype, output.bytes);
}

/// Appends what gives the real numbers that `x` stands for.
pub fn dequantize(b: &mut Builder, x: ValueId, affine: Affine) -> Result<ValueId> {
    Quantized { value: x, ty: AffineType::uniform(b.dtype(x), affine) }.dequantize(b)
}

/// Appends what [`store`] does.
pub fn quantize(b: &mut Builder, mut real: ValueId, rounding: Rounding) -> Result<ValueId> {
    if rounding.clamps() {
        let [min, max] = [rounding.min, rounding.max].map(|it| rounding.affine().real(it as f32));
        real = b.apply(Clip { min, max }, &[real])?;
    }
    Ok(Quantized::plain(b, real).convert(b, &rounding.into())?.value)
}

/// For [`Op::export`]: ONNX has no such node.
pub fn export_parts(node: &mut Export) -> Result<()> {
    node.decomposed = true;
    Ok(())
}
