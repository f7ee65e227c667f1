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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn coordinates_come_in_row_major_order() {
        let x = tensor(&[2, 2], &[-0_f32, 3., f32::NAN, 0.5]);
        assert_eq!(newest("NonZero", &[x]), tensor(&[2, 3], &[0_i64, 1, 1, 1, 0, 1]));
        assert_eq!(newest("NonZero", &[Tensor::scalar(1)]).shape(), [0, 1]);
        assert_eq!(newest("NonZero", &[counting(&[2, 0])]).shape(), [2, 0]);
    }

    #[test]
    fn a_condition_may_be_short() {
        let inputs = [counting(&[2, 3]), whole(DType::BOOL, &[3], &[1, 0, 1])];
        assert_eq!(newest("Compress", &inputs), vector(&[0_f32, 2.]));
        let along = |axis: i64| onnx("Compress", 11, Attrs::new().with("axis", axis), &inputs);
        assert_eq!(along(-1).unwrap(), whole(DType::F32, &[2, 2], &[0, 2, 3, 5]));
        assert_refused(along(0), "the condition selects slice 2 along axis 0 of f32[2, 3]");
    }
}
