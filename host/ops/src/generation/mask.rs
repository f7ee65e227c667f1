//! Operators that compare each element's position with something: diagonals and one-hot codes.

use crate::framework::prelude::*;
use crate::movement::reshape::insert_axis;

/// For each element of a matrix, how far above the main diagonal it is.
fn diagonals(b: &mut Builder, rows: &Size, columns: &Size) -> Result<ValueId> {
    let (rows, columns) = (b.positions(rows, 0, 2)?, b.positions(columns, 1, 2)?);
    b.apply(Sub, &[columns, rows])
}

fn lower_eye_like(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let [rows, columns] = &cx.sizes(x)[..] else { bail!("{} is not a matrix", cx.ty(x)) };
    let (dtype, k) = (cx.attr("dtype", cx.dtype(x))?, cx.attr("k", 0_i64)?);
    if cx.graph.is_empty(x) {
        return cx.cast(x, dtype);
    }
    let (diagonals, k) = (diagonals(cx, rows, columns)?, cx.tensor(&[], &[k])?);
    let eye = cx.apply(Equal, &[diagonals, k])?;
    cx.cast(eye, dtype)
}

fn lower_trilu(cx: &mut Lowering) -> Result<ValueId> {
    let (x, upper) = (cx.input(0)?, cx.attr("upper", true)?);
    let [.., rows, columns] = &cx.sizes(x)[..] else { bail!("{} holds no matrix", cx.ty(x)) };
    let k = match cx.optional(1)? {
        Some(k) => cx.reshape(k, [])?,
        None => cx.tensor(&[], &[0_i64])?,
    };
    if cx.graph.is_empty(x) {
        return Ok(x);
    }
    let diagonals = diagonals(cx, rows, columns)?;
    let kept = cx.apply(LessOrEqual, &if upper { [k, diagonals] } else { [diagonals, k] })?;
    let zero = cx.scalar(0, x)?;
    cx.apply(Where, &[kept, x, zero])
}

fn lower_one_hot(cx: &mut Lowering) -> Result<ValueId> {
    let (indices, depth, values) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let axis = shape::axis(cx.attr("axis", -1)?, cx.rank(indices) + 1)?;
    ensure!(cx.ty(values).shape == [2], "expected an off and an on value, found {}", cx.ty(values));
    let depth = cx.known_number(depth)?.trunc();
    ensure!(depth >= 0., "the depth is {depth}");
    let indices = cx.cast(indices, DType::I64)?;
    let mut indices = insert_axis(cx, indices, axis)?;
    let mut ty = cx.ty(indices).with_dtype(cx.dtype(values));
    ty.shape[axis] = depth as usize;
    ty.check_limits()?;
    if ty.elements() == 0 {
        return Ok(cx.constant(Tensor::zeros(ty)?));
    }
    if cx.opset >= 11 {
        let from_end = cx.with_scalar(Less, indices, 0)?;
        let wrapped = cx.with_scalar(Add, indices, depth)?;
        indices = cx.apply(Where, &[from_end, wrapped, indices])?;
    }
    let classes = cx.positions(ty.shape[axis], axis, ty.rank())?;
    let hot = cx.apply(Equal, &[indices, classes])?;
    let (off, on) = (cx.narrow(values, 0, 0, 1)?, cx.narrow(values, 0, 1, 1)?);
    cx.apply(Where, &[hot, on, off])
}

onnx_ops! {
    "EyeLike" => lower_eye_like,
    "Trilu" => lower_trilu,
    "OneHot" => lower_one_hot,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn diagonals_may_lie_outside_the_matrix() {
        for (upper, k, y) in [
            (true, 1, [0, 1, 2, 0, 0, 5]),
            (false, 0, [0, 0, 0, 3, 4, 0]),
            (true, i64::MIN, [0, 1, 2, 3, 4, 5]),
        ] {
            let inputs = [counting(&[1, 2, 3]), Tensor::scalar(k)];
            let got = onnx("Trilu", 14, Attrs::new().with("upper", upper), &inputs);
            assert_eq!(got.unwrap(), whole(DType::F32, &[1, 2, 3], &y));
        }
        let attrs = Attrs::new().with("k", -1_i64).with("dtype", DType::I32);
        assert_eq!(
            onnx("EyeLike", 9, attrs, &[counting(&[2, 2])]).unwrap(),
            tensor(&[2, 2], &[0, 0, 1, 0])
        );
    }

    #[test]
    fn the_long_axis_of_an_empty_result_costs_nothing() {
        let x = [counting(&[0, 1 << 37])];
        assert_eq!(newest("Trilu", &x), x[0]);
        assert_eq!(newest("EyeLike", &x), x[0]);
        let inputs = [counting(&[0]), Tensor::scalar(1_i64 << 37), counting(&[2])];
        assert_eq!(newest("OneHot", &inputs), x[0]);
    }

    #[test]
    fn negative_classes_count_from_the_end_since_opset_11() {
        let inputs = [vector(&[0.9_f32, -1., 2.]), Tensor::scalar(2), vector(&[5, 7])];
        for (opset, y) in [(9, [7, 5, 5, 5, 5, 5]), (11, [7, 5, 5, 5, 7, 5])] {
            let got = onnx("OneHot", opset, Attrs::new().with("axis", 0_i64), &inputs);
            assert_eq!(got.unwrap(), tensor(&[2, 3], &y));
        }
    }
}
