//! Operators that find the elements which are not zero.

use crate::framework::prelude::*;

/// The row-major positions of the elements of `x` that are not zero.
fn find(cx: &mut Lowering, x: ValueId) -> Result<Vec<usize>> {
    let truths = cx.cast(x, DType::BOOL)?;
    let truths = cx.known(truths)?;
    Ok(truths
        .bytes()
        .iter()
        .enumerate()
        .filter(|&(_, &truth)| truth != 0)
        .map(|(i, _)| i)
        .collect())
}

fn lower_non_zero(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let (found, shape) = (find(cx, x)?, cx.shape(x));
    let strides = shape::strides(&shape);
    let coordinate = |i: usize| {
        let (axis, position) = (i / found.len(), found[i % found.len()]);
        (position / strides[axis] as usize % shape[axis]) as i64
    };
    Ok(cx.constant(tabulate(TensorType::new(DType::I64, [shape.len(), found.len()]), coordinate)?))
}

fn lower_compress(cx: &mut Lowering) -> Result<ValueId> {
    let (x, axis) = super::slices(cx)?;
    let condition = cx.input(1)?;
    ensure!(cx.rank(condition) == 1, "the condition is {}, not a vector", cx.ty(condition));
    let found = find(cx, condition)?;
    if let Some(last) = found.last().filter(|&&last| last >= cx.ty(x).shape[axis]) {
        bail!("the condition selects slice {last} along axis {axis} of {}", cx.ty(x));
    }
    let indices = super::indices(cx, &found)?;
    cx.apply(Gather { axis }, &[x, indices])
}

onnx_ops! { DataDependent:
    "NonZero" => lower_non_zero,
    "Compress" => lower_compress,
}
