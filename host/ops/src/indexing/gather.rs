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

fn lower_gather_nd(cx: &mut Lowering) -> Result<ValueId> {
    let batch_dims = if cx.opset < 12 { 0 } else { cx.attr("batch_dims", 0)? };
    let (data, indices) = (cx.input(0)?, cx.input(1)?);
    places::require_indices(cx.ty(indices))?;
    let indices = cx.cast(indices, DType::I64)?;
    cx.apply(GatherND { batch_dims }, &[data, indices])
}

core_ops!(Gather, GatherElements, GatherND);

onnx_ops! {
    "Gather" => |cx| read_axis(cx).and_then(|axis| cx.forward(Gather { axis })),
    "GatherElements" => |cx| read_axis(cx).and_then(|axis| cx.forward(GatherElements { axis })),
    "GatherND" => lower_gather_nd,
}
