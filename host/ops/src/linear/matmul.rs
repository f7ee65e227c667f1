//! MatMul, and the grouped product that lowers to it.

use super::product::{Matrix, add_product};
use crate::framework::prelude::*;
use crate::movement::reshape::insert_axis;
use crate::quantization::weights::Weights;

impl Op for MatMul {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let dtype = shape::same_dtype(inputs)?;
        shape::require_number(inputs[0])?;
        Ok(vec![TensorType::new(dtype, product_shape(inputs[0], inputs[1])?)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let (a_batch, [rows, columns]) = inputs[0].split_last_chunk()?;
        let (b_batch, [depth, width]) = inputs[1].split_last_chunk()?;
        let mut shape = shape::broadcast_sizes(&[a_batch, b_batch]).ok()?;
        shape.extend([rows.clone(), width.clone()]);
        columns.equals(depth).then(|| vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (a, b) = (inputs[0], inputs[1]);
        with_number!(a.dtype, N => {
            multiply::<N>((&a.numbers()?, &a.shape), (&b.numbers()?, &b.shape), &mut outputs[0])
        })
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        product_work(outputs[0], inputs[0].shape[inputs[0].rank() - 1])
    }
}

core_ops!(MatMul);

/// The work of an operator that sums `terms` products for each element of `ty`.
pub fn product_work(ty: &TensorType, terms: usize) -> u64 {
    (2 * ty.elements() as u64).saturating_mul(terms as u64)
}

/// The shape of `a @ b`.
pub fn product_shape(a: &TensorType, b: &TensorType) -> Result<Vec<usize>> {
    let ([a_batch @ .., m, k], [b_batch @ .., depth, n]) = (&a.shape[..], &b.shape[..]) else {
        bail!("operands {a} and {b} must have two axes or more");
    };
    ensure!(k == depth, "{a} has {k} columns, but {b} has {depth} rows");
    Ok([shape::broadcast(&[a_batch, b_batch])?, vec![*m, *n]].concat())
}

/// Writes `a @ b`, where each operand is its elements and its shape.
pub fn multiply<N: Number>(
    (a, a_shape): (&[N], &[usize]),
    (b, b_shape): (&[N], &[usize]),
    output: &mut ViewMut,
) -> Result<()> {
    let shape = &output.ty.shape;
    let (batch, &[m, n]) = shape.split_last_chunk().expect("a product has two axes");
    let k = a_shape[a_shape.len() - 1];
    let strides = [a_shape, b_shape].map(|own| shape::broadcast_strides(own, shape.len()));
    output.write(|y: &mut [N]| {
        y.fill(N::zero());
        if b.len() == k * n {
            // With one right operand, the left ones form one tall matrix.
            return add_product(Matrix::new(a, y.len() / n, k), Matrix::new(b, k, n), y, n);
        }
        for (index, y) in y.chunks_exact_mut(m * n).enumerate() {
            let [i, j] = strides.each_ref().map(|strides| shape::offset(index, batch, strides));
            add_product(Matrix::new(&a[i..], m, k), Matrix::new(&b[j..], k, n), y, n)?;
        }
        Ok(())
    })
}

/// Extends `product`, which takes matrices, to operands of rank 1 as NumPy does.
pub fn with_vectors(
    b: &mut Builder,
    [left, right]: [ValueId; 2],
    product: impl FnOnce(&mut Builder, [ValueId; 2]) -> Result<ValueId>,
) -> Result<ValueId> {
    let row = if b.rank(left) == 1 { insert_axis(b, left, 0)? } else { left };
    let column = if b.rank(right) == 1 { insert_axis(b, right, 1)? } else { right };
    let y = product(b, [row, column])?;
    let mut shape = b.sizes(y);
    if row != left {
        shape.remove(shape.len() - 2);
    }
    if column != right {
        shape.pop();
    }
    b.reshape(y, shape)
}

/// `left @ right`, for operands of rank 1 or more.
pub fn matmul(b: &mut Builder, left: ValueId, right: ValueId) -> Result<ValueId> {
    with_vectors(b, [left, right], |b, operands| b.apply(MatMul, &operands))
}

/// `x` with its last two axes swapped if `swap` is set and it has two.
pub fn transpose_if(b: &mut Builder, x: ValueId, swap: bool) -> Result<ValueId> {
    let rank = b.rank(x);
    if !swap || rank < 2 {
        return Ok(x);
    }
    b.transpose(x, (0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
}

fn lower_matmul(cx: &mut Lowering) -> Result<ValueId> {
    let (left, right) = (cx.input(0)?, cx.input(1)?);
    matmul(cx, left, right)
}

fn lower_grouped(cx: &mut Lowering) -> Result<ValueId> {
    let (x, weights, groups) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let transposed = cx.attr("transB", 0i64)? != 0;
    let weights = transpose_if(cx, weights, transposed)?;
    let shapes = [x, weights, groups].map(|operand| cx.shape(operand));
    let (&[m, k], &[g, _, n], &[_, s]) = (&shapes[0][..], &shapes[1][..], &shapes[2][..]) else {
        bail!("expected shapes [M, K], [G, K, N] and [M, S], found {shapes:?}");
    };
    ensure!(shapes[2][0] == m, "the input has {m} rows, but the indices have {}", shapes[2][0]);
    // Either copy out the selected weights or multiply by them all, whichever takes less memory.
    let y = if s.saturating_mul(k) <= g {
        let selected = cx.apply(Gather { axis: 0 }, &[weights, groups])?;
        let rows = cx.reshape(x, [m, 1, 1, k])?;
        let y = cx.apply(MatMul, &[rows, selected])?;
        cx.reshape(y, [m, s, n])?
    } else {
        let all = cx.apply(MatMul, &[x, weights])?;
        let all = cx.transpose(all, [1, 0, 2])?;
        let indices = cx.reshape(groups, [m, s, 1])?;
        let indices = cx.cast(indices, DType::I64)?;
        cx.apply(GatherND { batch_dims: 1 }, &[all, indices])?
    };
    let Some(bias) = cx.optional(3)? else { return Ok(y) };
    ensure!(cx.shape(bias) == [g, n], "the bias is {}, not [{g}, {n}]", cx.ty(bias));
    let bias = cx.apply(Gather { axis: 0 }, &[bias, groups])?;
    cx.apply(Add, &[y, bias])
}

onnx_ops! {
    "MatMul" => lower_matmul; learns 1..2,
    "GroupedMatMul" => lower_grouped,
}

quant_rules!(Sums: MatMul => |_, cx| {
    let (x, w) = (cx.operand(0), cx.operand(1));
    let axis = cx.rank(w.value) - 1;
    let weights = Weights { channels: cx.sizes(w.value)[axis].pin() as usize, w, axis, bias: None };
    weights.apply(cx, &x, |input, output| QMatMul { input, output })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn vectors_lose_their_axis_and_batches_broadcast() {
        let (vector, stack) = (tensor(&[2], &[1, 10]), tensor(&[2, 2, 1], &[1, 2, 3, 4]));
        for (a, b, expected) in [
            (&vector, &vector, tensor(&[], &[101])),
            (&vector, &stack, tensor(&[2, 1], &[21, 43])),
            (&stack, &tensor(&[1], &[2]), tensor(&[2, 2], &[2, 4, 6, 8])),
            (&tensor::<i32>(&[1, 0], &[]), &tensor::<i32>(&[0, 2], &[]), tensor(&[1, 2], &[0, 0])),
        ] {
            assert_eq!(onnx("MatMul", 13, Attrs::new(), &[a.clone(), b.clone()]), Ok(expected));
        }
    }

    #[test]
    fn inner_sizes_must_agree() {
        let error = onnx("MatMul", 13, Attrs::new(), &[varied(&[2, 3]), varied(&[2, 3])]);
        let message = "MatMul `test`: f32[2, 3] has 3 columns, but f32[2, 3] has 2 rows";
        assert_eq!(error.unwrap_err().message(), message);
    }

    #[test]
    fn each_row_takes_the_groups_that_it_selects() {
        let (x, weights) = (tensor(&[2, 1], &[1f32, 2.]), tensor(&[2, 1, 1], &[10f32, 100.]));
        for (groups, expected) in [
            (tensor(&[2, 1], &[1, 0]), tensor(&[2, 1, 1], &[100f32, 20.])),
            (tensor(&[2, 3], &[1, 0, 1, 0, 0, 1]), {
                tensor(&[2, 3, 1], &[100f32, 10., 100., 20., 20., 200.])
            }),
        ] {
            let y = onnx("GroupedMatMul", 29, Attrs::new(), &[x.clone(), weights.clone(), groups]);
            assert_eq!(y, Ok(expected));
        }
    }
}
