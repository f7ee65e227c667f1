//! Joins and cuts tensors along an axis.

use crate::framework::prelude::*;

impl Op for Concat {
    const ARITY: std::ops::RangeInclusive<usize> = 1..=usize::MAX;
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (first, axis) = (inputs[0], self.axis);
        shape::same_dtype(inputs)?;
        shape::require_axis(axis, first)?;
        let mut joined = first.clone();
        for part in &inputs[1..] {
            let agrees = |other: usize| other == axis || part.shape[other] == first.shape[other];
            let fits = part.rank() == first.rank() && (0..first.rank()).all(agrees);
            ensure!(fits, "{first} and {part} cannot be joined along axis {axis}");
            joined.shape[axis] = joined.shape[axis].saturating_add(part.shape[axis]);
        }
        Ok(vec![joined])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let mut joined = inputs[0].clone();
        joined[self.axis] = inputs.iter().map(|part| &part[self.axis]).sum();
        let others = || (0..joined.len()).filter(|&axis| axis != self.axis);
        let fits = |part: &Shape| others().all(|axis| part[axis].equals(&joined[axis]));
        inputs.iter().all(fits).then(|| vec![joined.clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let output = &mut outputs[0];
        let (stride, mut start) = (row_bytes(output, self.axis), 0);
        for part in inputs.iter().filter(|part| !part.bytes.is_empty()) {
            let len = row_bytes(part, self.axis);
            for (to, from) in output.bytes[start..].chunks_mut(stride).zip(part.bytes.chunks(len)) {
                to[..len].copy_from_slice(from);
            }
            start += len;
        }
        Ok(())
    }
}

impl Op for Split {
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, Self { axis, split }) = (inputs[0], self);
        shape::require_axis(*axis, x)?;
        let total = split.iter().copied().reduce(usize::saturating_add);
        ensure!(total == Some(x.shape[*axis]), "axis {axis} of {x} cannot be cut into {split:?}");
        let part = |&size: &usize| {
            let mut part = x.clone();
            part.shape[*axis] = size;
            part
        };
        Ok(split.iter().map(part).collect())
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let part = |size| [&inputs[0][..self.axis], &[size], &inputs[0][self.axis + 1..]].concat();
        let split = node.sizes("split")?;
        let fits = inputs[0][self.axis].equals(split.iter().sum::<Size>());
        fits.then(|| split.into_iter().map(part).collect())
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let input = inputs[0];
        let (stride, mut start) = (row_bytes(&input, self.axis), 0);
        for part in outputs.iter_mut().filter(|part| !part.bytes.is_empty()) {
            let len = row_bytes(part, self.axis);
            for (to, from) in part.bytes.chunks_mut(len).zip(input.bytes[start..].chunks(stride)) {
                to.copy_from_slice(&from[..len]);
            }
            start += len;
        }
        Ok(())
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (split, mut end) = (b.attribute("split", &self.split), Size::from(0));
        let part = |size: Size| {
            end = &end + &size;
            b.narrow(inputs[0], self.axis, &end - &size, size)
        };
        split.into_iter().map(part).collect::<Result<_>>().map(Some)
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.move_to_operand("split", 1)
    }
}

/// The size in bytes of the axes from `axis` on.
fn row_bytes(ty: &TensorType, axis: usize) -> usize {
    ty.shape[axis..].iter().product::<usize>() * ty.dtype.size()
}

/// Appends ONNX's concatenation, in which the shape of an empty part need not fit the others.
///
/// A loop that makes no turn gives such parts, and so does PyTorch's `cat`. As in ONNX Runtime, the
/// first part that has elements decides the rank and the other axes.
pub fn join(b: &mut Builder, parts: &[ValueId], axis: i64) -> Result<ValueId> {
    let types: Vec<_> = parts.iter().map(|&part| b.hint(part)).collect();
    shape::same_dtype(&types)?;
    let leader = types.iter().position(|ty| ty.elements() > 0).unwrap_or(0);
    let axis = shape::axis(axis, types[leader].rank())?;
    let length = |ty: &TensorType| ty.shape.get(axis).copied().unwrap_or(0);
    let mut joined = types[leader].clone();
    joined.shape[axis] = types.iter().map(|ty| length(ty)).fold(0, usize::saturating_add);
    joined.check_limits()?;
    if joined.elements() == 0 {
        parts.iter().for_each(|&part| b.graph.pin(part));
        return Ok(b.constant(Tensor::zeros(joined)?));
    }
    // An empty part that takes room along the axis would leave a hole, so it is refused.
    let takes_room = |&part: &ValueId| !b.graph.is_empty(part) || length(b.hint(part)) > 0;
    let kept: Vec<_> = parts.iter().copied().filter(takes_room).collect();
    let complete = kept.iter().all(|&part| !b.graph.is_empty(part));
    ensure!(complete, "{types:?} cannot be joined along axis {axis}");
    b.concat(&kept, axis)
}

fn lower_concat(cx: &mut Lowering) -> Result<ValueId> {
    let (parts, axis) = (cx.inputs()?, cx.required_attr("axis")?);
    join(cx, &parts, axis)
}

fn lower_split(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    let (axis, parts) = (cx.axis(x, 0)?, cx.outputs);
    let count = if cx.opset >= 18 { cx.optional_attr::<usize>("num_outputs")? } else { None };
    let size = cx.sizes(x).swap_remove(axis);
    let split = match cx.attr_or_size_list("split", 13, 1)?.filter(|split| !split.is_empty()) {
        Some(_) if count.is_some() => bail!("`split` and `num_outputs` exclude each other"),
        Some(split) => shape::as_axes(&split)?,
        None => {
            let divides = || if parts == 0 { size.equals(0) } else { size.is_multiple_of(parts) };
            let fits = count.map_or_else(divides, |count| count == parts);
            ensure!(fits, "axis {axis} of {} cannot be cut into {parts} outputs", cx.ty(x));
            let each = size.div_ceil(parts.max(1));
            (0..parts).map(|part| each.min((&size - &each * part).max(0)).as_axis()).collect()
        }
    };
    ensure!(split.len() == parts, "{parts} outputs do not fit the sizes {split:?}");
    cx.apply_sized::<Split>(Attrs::new().with("axis", axis), [("split", split)], &[x])
}

core_ops!(Concat, Split);

onnx_ops! {
    "Concat" => lower_concat,
    "Split" => lower_split,
}

fn quantized_split(op: Split, cx: &mut Rewriting) -> Result<Vec<Quantized>> {
    let mut parts = cx.moved(|ty, _| Some(ty.clone()))?;
    let mut start = 0;
    for (part, len) in parts.iter_mut().zip(op.split) {
        if part.ty.axis == Some(op.axis) {
            part.ty = part.ty.select(op.axis, start..start + len);
        }
        start += len;
    }
    Ok(parts)
}

quant_rules! { Selects:
    Concat => |_, cx| cx.merged(0..cx.operand_count()),
    Split => quantized_split,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn splitting_undoes_joining() {
        for &dtype in DType::ALL {
            let parts = [
                whole(dtype, &[2, 1], &[0, 3]),
                whole(dtype, &[2, 0], &[]),
                whole(dtype, &[2, 2], &[1, 2, 0, 5]),
            ];
            let attrs = Attrs::new().with("axis", -1_i64);
            let joined = onnx("Concat", 13, attrs.clone(), &parts).unwrap();
            assert_eq!(joined, whole(dtype, &[2, 3], &[0, 1, 2, 3, 0, 5]));
            let inputs = [joined, vector(&[1_i64, 0, 2])];
            assert_eq!(run_onnx(("Split", 13), attrs, &inputs, 3).unwrap(), parts);
        }
        let (op, x) = (Split { axis: 1, split: vec![1, 0, 2] }, [counting(&[2, 3, 2])]);
        assert_decomposes(op.clone(), &x);
        assert_exports(op, &x);
    }

    #[test]
    fn only_num_outputs_allows_a_short_last_part() {
        let x = [vector(&[1, 2, 3])];
        let parts = run_onnx(("Split", 18), Attrs::new().with("num_outputs", 2_i64), &x, 2);
        assert_eq!(parts.unwrap(), [vector(&[1, 2]), vector(&[3])]);
        let uneven = run_onnx(("Split", 13), Attrs::new(), &x, 2);
        assert_refused(uneven, "axis 0 of i32[3] cannot be cut into 2 outputs");
    }

    #[test]
    fn an_empty_part_may_have_any_shape_that_takes_no_room() {
        let join = |empty: &[usize]| {
            let parts = [counting(empty), counting(&[2, 3])];
            onnx("Concat", 13, Attrs::new().with("axis", -1_i64), &parts)
        };
        for empty in [&[0, 0][..], &[0], &[5, 0], &[1, 0, 4]] {
            assert_eq!(join(empty), Ok(counting(&[2, 3])), "{empty:?}");
        }
        assert_refused(join(&[0, 2]), "[f32[0, 2], f32[2, 3]] cannot be joined along axis 1");
    }

    #[test]
    fn the_other_axes_must_agree() {
        let attrs = Attrs::new().with("axis", 0_i64);
        let result = onnx("Concat", 13, attrs, &[counting(&[1, 2]), counting(&[1, 3])]);
        assert_refused(result, "f32[1, 2] and f32[1, 3] cannot be joined along axis 0");
    }
}
