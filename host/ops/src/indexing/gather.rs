//! Operators that read the places which indices name.

use super::places::{self, Visit};
use crate::framework::prelude::*;

impl Op for Gather {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (data, indices, axis) = (inputs[0], inputs[1], self.axis);
        places::require_indices(indices)?;
        shape::require_axis(axis, data)?;
        let shape = [&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat();
        Ok(vec![data.with_shape(shape)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![[&inputs[0][..self.axis], &inputs[1], &inputs[0][self.axis + 1..]].concat()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (data, indices) = (inputs[0], inputs[1].numbers::<i64>()?);
        let (outer, size, inner) = shape::split_at_axis(&data.shape, self.axis);
        gather(data, &mut outputs[0], inner, &|visit| {
            for block in 0..outer {
                for &index in &*indices {
                    visit((block * size + places::resolve(index, self.axis, &data)?) * inner);
                }
            }
            Ok(())
        })
    }

    fn work(&self, _: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements() as u64
    }
}

impl Op for GatherElements {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        places::check_elements(inputs[0], inputs[1], self.axis)?;
        Ok(vec![inputs[1].with_dtype(inputs[0].dtype)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        places::elements_shape(inputs, self.axis).map(|shape| vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (data, indices) = (inputs[0], inputs[1]);
        let walk = |visit: Visit| places::visit_elements(&data, indices, self.axis, visit);
        gather(data, &mut outputs[0], 1, &walk)
    }

    fn work(&self, _: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements() as u64
    }
}

impl Op for GatherND {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![places::slices_type(inputs[0], inputs[1], self.batch_dims)?])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        places::slices_shape(inputs, self.batch_dims).map(|shape| vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (data, indices, batch) = (inputs[0], inputs[1], self.batch_dims);
        let walk = |visit: Visit| places::visit_slices(&data, indices, batch, visit);
        gather(data, &mut outputs[0], places::slice_len(&data, &indices, batch), &walk)
    }

    fn work(&self, _: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements() as u64
    }
}

/// Fills `output` with the `len` elements at each place that `walk` visits.
fn gather(
    data: View,
    output: &mut ViewMut,
    len: usize,
    walk: &dyn Fn(Visit) -> Result<()>,
) -> Result<()> {
    with_bits!(data.dtype, B => {
        let (data, mut rest) = (data.raw::<B>(), output.raw::<B>());
        walk(&mut |start| match rest.split_off_mut(..len).expect("the places tile the output") {
            [one] => *one = data[start],
            many => many.copy_from_slice(&data[start..][..len]),
        })
    })
}

fn read_axis(cx: &mut Lowering) -> Result<usize> {
    let data = cx.input(0)?;
    cx.axis(data, 0)
}

/// Fails if a constant index lies outside data whose shape is known.
fn check_indices(cx: &mut Lowering) -> Result<()> {
    let Some(data) = cx.optional(0)?.filter(|&data| cx.ty(data).elements() > 0) else {
        return Ok(());
    };
    let Some(indices) = cx.constant_operand(1)? else { return Ok(()) };
    let axis = cx.axis(data, 0)?;
    let check = |index| places::resolve(index, axis, cx.ty(data)).map(drop);
    elements::<i64>(&indices).into_iter().try_for_each(check)
}

fn lower_gather_nd(cx: &mut Lowering) -> Result<ValueId> {
    let batch_dims = if cx.opset < 12 { 0 } else { cx.attr("batch_dims", 0)? };
    let (data, indices) = (cx.input(0)?, cx.input(1)?);
    places::require_indices(cx.hint(indices))?;
    let indices = cx.cast(indices, DType::I64)?;
    cx.apply(GatherND { batch_dims }, &[data, indices])
}

core_ops!(Gather, GatherElements, GatherND);

onnx_ops! {
    "Gather" => |cx| read_axis(cx).and_then(|axis| cx.forward(Gather { axis })),
    "GatherElements" => |cx| read_axis(cx).and_then(|axis| cx.forward(GatherElements { axis })),
    "GatherND" => lower_gather_nd,
}

constant_checks!("Gather" | "GatherElements" => check_indices);

quant_rules! { Selects:
    Gather => |op, cx| {
        let rank = cx.rank(cx.operand(1).value);
        cx.moved(|ty, axis| {
            (axis != op.axis).then(|| ty.moved_to(if axis < op.axis { axis } else { axis + rank - 1 }))
        })
    },
    GatherElements => |_, cx| cx.moved(|_, _| None),
    GatherND => |_, cx| cx.moved(|_, _| None),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_shape_of_the_indices_replaces_the_axis() {
        for &dtype in DType::ALL {
            let x = whole(dtype, &[2, 3], &[0, 1, 2, 3, 4, 0]);
            assert_eq!(
                newest("Gather", &[x.clone(), Tensor::scalar(-1)]),
                whole(dtype, &[3], &[3, 4, 0])
            );
            let inputs = [x, tensor(&[1, 2], &[2_i64, 0])];
            let y = onnx("Gather", 13, Attrs::new().with("axis", 1_i64), &inputs).unwrap();
            assert_eq!(y, whole(dtype, &[2, 1, 2], &[2, 0, 0, 3]));
        }
    }

    #[test]
    fn indices_of_elements_may_be_narrower_than_the_data() {
        let y =
            newest("GatherElements", &[counting(&[2, 3]), tensor(&[3, 2], &[1, 0, 0, -1, 1, 1])]);
        assert_eq!(y, whole(DType::F32, &[3, 2], &[3, 1, 0, 4, 3, 4]));
    }

    #[test]
    fn tuples_stay_within_their_batch() {
        let inputs = [counting(&[2, 2, 2]), tensor(&[2, 1], &[1_i64, -2])];
        let y = onnx("GatherND", 13, Attrs::new().with("batch_dims", 1_i64), &inputs).unwrap();
        assert_eq!(y, whole(DType::F32, &[2, 2], &[2, 3, 4, 5]));
    }

    #[test]
    fn an_index_out_of_range_is_named() {
        for op in ["Gather", "GatherElements", "GatherND"] {
            for index in [3, -4, i64::MIN] {
                let result = onnx(op, 13, Attrs::new(), &[counting(&[3]), vector(&[index])]);
                assert_refused(
                    result,
                    &format!("index {index} is out of range for axis 0 of f32[3]"),
                );
            }
        }
    }
}
