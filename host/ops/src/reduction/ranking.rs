//! Operators that find the largest or smallest elements along an axis.

use std::cmp::Ordering;

use super::fold::{reduced, reduced_type};
use crate::framework::prelude::*;
use crate::movement::reshape::flatten;

macro_rules! arg_extremes {
    ($($op:ident: $better:ident;)+) => {$(
        impl Op for $op {
            const KIND: Kind = Kind::Reduction;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                let (x, axis) = (inputs[0], self.axis);
                let y = reduced_type(x, &[axis], self.keepdims)?;
                ensure!(x.shape[axis] != 0 || y.elements() == 0, "axis {axis} of {x} is empty");
                Ok(vec![y.with_dtype(DType::I64)])
            }

            fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
                Some(vec![reduced(&inputs[0], &[self.axis], self.keepdims)])
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let (x, y, last) = (inputs[0], outputs[0].raw(), self.select_last_index);
                with_number!(x.dtype, N => find_best(x, self.axis, last, y, N::$better))
            }
        }

        core_ops!($op);

        onnx_ops!($op::NAME => |cx| {
            let x = cx.input(0)?;
            let (axis, keepdims) = (cx.axis(x, 0)?, cx.attr("keepdims", true)?);
            let select_last_index = cx.opset >= 12 && cx.attr("select_last_index", false)?;
            cx.apply($op { axis, keepdims, select_last_index }, &[x])
        });
    )+};
}

arg_extremes! {
    ArgMax: gt;
    ArgMin: lt;
}

fn is_nan<N: Number>(x: N) -> bool {
    x.partial_cmp(&x).is_none()
}

/// NaN beats every number, as it does in ReduceMax and ReduceMin.
fn find_best<N: Number>(
    input: View,
    axis: usize,
    last: bool,
    indices: &mut [i64],
    better: impl Fn(&N, &N) -> bool,
) -> Result<()> {
    let (x, (_, size, inner)) = (input.numbers::<N>()?, shape::split_at_axis(&input.shape, axis));
    let beats = |a: N, b: N| better(&a, &b) || (is_nan(a) && !is_nan(b));
    let mut leaders = Temporary::<N>::zeros(inner)?;
    for (block, indices) in x.chunks_exact(size * inner).zip(indices.chunks_exact_mut(inner)) {
        leaders.copy_from_slice(&block[..inner]);
        indices.fill(0);
        for (position, row) in (0..).zip(block.chunks_exact(inner)) {
            for ((leader, index), &x) in leaders.iter_mut().zip(&mut *indices).zip(row) {
                if if last { !beats(*leader, x) } else { beats(x, *leader) } {
                    (*leader, *index) = (x, position);
                }
            }
        }
    }
    Ok(())
}

impl Op for TopK {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, &Self { axis, k, .. }) = (inputs[0], self);
        shape::require_axis(axis, x)?;
        ensure!(k <= x.shape[axis], "axis {axis} of {x} has fewer than {k} elements");
        let mut values = x.clone();
        values.shape[axis] = k;
        Ok(vec![values.clone(), values.with_dtype(DType::I64)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let mut shape = inputs[0].clone();
        shape[self.axis] = self.k.into();
        inputs[0][self.axis].at_least(self.k).then(|| vec![shape; 2])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (values, indices) = outputs.split_at_mut(1);
        with_number!(inputs[0].dtype, N => {
            values[0].write(|values| top_k::<N>(self, inputs[0], values, indices[0].raw()))
        })
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.attrs.remove("k");
        node.insert(1, Tensor::new([1], &[self.k as i64])?);
        Ok(())
    }
}

/// A total order, in which NaN is above every number.
pub fn ascending<N: Number>(a: N, b: N) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}

fn top_k<N: Number>(op: &TopK, input: View, values: &mut [N], indices: &mut [i64]) -> Result<()> {
    let x = input.numbers::<N>()?;
    let (outer, size, inner) = shape::split_at_axis(&input.shape, op.axis);
    let mut order = Temporary::<usize>::zeros(size)?;
    for (block, lane) in (0..outer).flat_map(|block| (0..inner).map(move |lane| (block, lane))) {
        let at = |position: usize| x[(block * size + position) * inner + lane];
        let best_first: &dyn Fn(&usize, &usize) -> Ordering = &|&i, &j| {
            let rank = ascending(at(i), at(j));
            (if op.largest { rank.reverse() } else { rank }).then(i.cmp(&j))
        };
        for (place, &position) in select(&mut order, op.k, best_first).iter().enumerate() {
            let to = (block * op.k + place) * inner + lane;
            (values[to], indices[to]) = (at(position), position as i64);
        }
    }
    Ok(())
}

/// The first `k` of the positions `0..order.len()`, sorted by `compare`.
fn select<'a>(
    order: &'a mut [usize],
    k: usize,
    compare: &dyn Fn(&usize, &usize) -> Ordering,
) -> &'a [usize] {
    order.iter_mut().enumerate().for_each(|(position, slot)| *slot = position);
    order.select_nth_unstable_by(k - 1, compare).0.sort_unstable_by(compare);
    &order[..k]
}

fn lower_top_k(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    let k = if cx.opset < 10 { cx.required_attr("k")? } else { cx.int(1)? };
    let k = shape::sizes(&[k])?[0];
    let (axis, largest) = (cx.axis(x, -1)?, cx.opset < 11 || cx.attr("largest", true)?);
    // Any order will do for a node that does not ask for one.
    cx.ignore_attr("sorted");
    cx.apply_all(TopK { axis, k, largest }, &[x])
}

fn lower_hardmax(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let (rows, axis) = if cx.opset < 13 {
        let axis = cx.attr("axis", 1)?;
        (flatten(cx, x, axis)?, 1)
    } else {
        (x, cx.axis(x, -1)?)
    };
    if cx.ty(x).elements() == 0 {
        return Ok(x);
    }
    let best = cx.apply(ArgMax { axis, keepdims: true, select_last_index: false }, &[rows])?;
    let shape = cx.shape(rows);
    let positions = cx.positions(shape[axis], axis, shape.len())?;
    let hot = cx.apply(Equal, &[best, positions])?;
    let ty = cx.ty(x).clone();
    let y = cx.cast(hot, ty.dtype)?;
    cx.reshape(y, ty.shape)
}

core_ops!(TopK);

onnx_ops! {
    "TopK" => lower_top_k,
    "Hardmax" => lower_hardmax,
}

quant_rules! { Computes:
    ArgMax => |op, cx| cx.ranked(|axis| axis == op.axis),
    ArgMin => |op, cx| cx.ranked(|axis| axis == op.axis),
    TopK => |op, cx| cx.ranked(|axis| axis == op.axis),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn ties_go_to_the_first_or_the_last() {
        let x = [tensor(&[3, 2], &[5_f32, 1., 0., f32::NAN, 5., 1.])];
        for (op, last, y) in
            [("ArgMax", false, [0_i64, 1]), ("ArgMax", true, [2, 1]), ("ArgMin", false, [1, 1])]
        {
            let attrs = Attrs::new().with("select_last_index", last).with("keepdims", false);
            assert_eq!(onnx(op, 13, attrs, &x).unwrap(), vector(&y));
        }
        assert_refused(
            onnx("ArgMax", 13, Attrs::new(), &[counting(&[0])]),
            "axis 0 of f32[0] is empty",
        );
    }

    #[test]
    fn the_earlier_of_equal_elements_ranks_first() {
        let top = |largest: bool, k: i64| {
            let attrs = Attrs::new().with("largest", largest).with("axis", 0_i64);
            let x = tensor(&[3, 2], &[2_u8, 9, 7, 1, 2, 9]);
            run_onnx(("TopK", 11), attrs, &[x, vector(&[k])], 2)
        };
        let expected = |values: [u8; 4], indices: [i64; 4]| {
            [tensor(&[2, 2], &values), tensor(&[2, 2], &indices)]
        };
        assert_eq!(top(true, 2).unwrap(), expected([7, 9, 2, 9], [1, 0, 0, 2]));
        assert_eq!(top(false, 2).unwrap(), expected([2, 1, 2, 9], [0, 1, 2, 0]));
        assert_refused(top(true, 4), "axis 0 of u8[3, 2] has fewer than 4 elements");
        assert_exports(TopK { axis: 1, k: 2, largest: false }, &[varied(&[2, 5])]);
    }

    #[test]
    fn old_hardmax_flattens_from_its_axis_on() {
        for (opset, y) in [(11, [0, 0, 0, 1]), (13, [0, 1, 0, 1])] {
            let got = onnx("Hardmax", opset, Attrs::new(), &[counting(&[1, 2, 2])]);
            assert_eq!(got.unwrap(), whole(DType::F32, &[1, 2, 2], &y));
        }
    }
}
