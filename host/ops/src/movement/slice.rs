//! Slice: evenly spaced elements along each axis.

use crate::framework::prelude::*;

/// The most elements that are gathered one by one, where a start is free.
const LONGEST_WINDOW: i64 = 64;
/// No axis is this long.
const BEYOND_ANY_AXIS: i64 = 2 * tenon_ir::MAX_TENSOR_BYTES as i64;

impl Op for Slice {
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, Self { starts, steps, sizes }) = (inputs[0], self);
        let in_range = |axis: usize| {
            let (first, step) = (starts[axis] as i128, i128::from(steps[axis]));
            let last = first.saturating_add(step * (sizes[axis] as i128 - 1));
            let inside = [first, last].iter().all(|i| (0..x.shape[axis] as i128).contains(i));
            step != 0 && (sizes[axis] == 0 || inside)
        };
        ensure!(
            [starts.len(), steps.len(), sizes.len()] == [x.rank(); 3]
                && (0..x.rank()).all(in_range),
            "{sizes:?} elements from {starts:?} in steps of {steps:?} do not lie in {x}"
        );
        Ok(vec![x.with_shape(&**sizes)])
    }

    fn shapes(&self, node: &Node, _: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![node.sizes("sizes")?])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (x, mut start) = (inputs[0], 0);
        let mut from = shape::strides(&x.shape);
        for (axis, stride) in from.iter_mut().enumerate() {
            start += self.starts[axis] * *stride as usize;
            *stride *= step(self, axis) as isize;
        }
        let to = shape::strides(&self.sizes);
        copy_strided(x.dtype, &self.sizes, (x.bytes, start, &from), (outputs[0].bytes, 0, &to));
        Ok(())
    }

    fn work(&self, _: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements() as u64
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        let rank = self.sizes.len();
        let start = |axis: usize| if self.sizes[axis] == 0 { 0 } else { self.starts[axis] as i64 };
        // A negative end would count from the back.
        let end = |axis: usize| match start(axis) + self.sizes[axis] as i64 * step(self, axis) {
            ..0 => i64::MIN,
            end => end,
        };
        let operands: [&dyn Fn(usize) -> i64; 4] =
            [&start, &end, &|axis| axis as i64, &|axis| step(self, axis)];
        node.attrs = Attrs::new();
        for (position, operand) in (1..).zip(operands) {
            node.insert(position, tabulate(TensorType::new(DType::I64, [rank]), operand)?);
        }
        Ok(())
    }
}

/// The step along an axis, or 1 if none is taken: such a step may be too large to multiply.
fn step(op: &Slice, axis: usize) -> i64 {
    if op.sizes[axis] > 1 { op.steps[axis] } else { 1 }
}

/// The first index and the number of elements that `start:end:step` takes of `size`.
fn resolve(size: &Size, [start, end]: [&Size; 2], step: i64) -> (Size, Size) {
    if size.equals(0) {
        return (0.into(), 0.into());
    }
    // An index that runs backwards lies between -1 and the last element.
    let [low, high] = if step > 0 { [0.into(), size.clone()] } else { [(-1).into(), size - 1] };
    let clamp = |index: &Size, low: &Size| match index.fixed() {
        Some(BEYOND_ANY_AXIS..) => high.clone(),
        Some(index) if index <= -BEYOND_ANY_AXIS => low.clone(),
        _ if index.is_below(0) => (index + size).max(low),
        _ => index.min(&high),
    };
    // Exporters write the largest integer for "no end", and ONNX Runtime reads it so for a step of
    // either sign.
    let is_open =
        (end.fixed().is_some() || step < 0) && (end.equals(i32::MAX) || end.equals(i64::MAX));
    let start = clamp(start, &0.into());
    let end = match is_open {
        true if step < 0 => low,
        true => high.clone(),
        false => clamp(end, &low),
    };
    let span = if step > 0 { end - &start } else { &start - end };
    let count = span.max(0).div_ceil(step.saturating_abs()).as_axis();
    (if count.equals(0) { 0.into() } else { start }, count)
}

fn check_steps(steps: &[i64]) -> Result<()> {
    ensure!(!steps.contains(&0), "a step is zero in {steps:?}");
    Ok(())
}

fn check_bounds(cx: &mut Lowering) -> Result<()> {
    let mut lengths = Vec::new();
    for index in 1..=4 {
        lengths.extend(cx.optional(index)?.map(|list| cx.ty(list).elements()));
    }
    let agree = lengths.iter().all(|&length| length == lengths[0]);
    ensure!(agree, "its starts, ends, axes and steps differ in length: {lengths:?}");
    cx.constant_operand(4)?.map_or(Ok(()), |steps| check_steps(&elements(&steps)))
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let mut x = cx.input(0)?;
    let starts =
        cx.attr_or_size_list("starts", 10, 1)?.ok_or_else(|| error!("`starts` is missing"))?;
    let ends = cx.attr_or_size_list("ends", 10, 2)?.ok_or_else(|| error!("`ends` is missing"))?;
    let (count, rank) = (starts.len(), cx.rank(x));
    let axes = shape::axes_or_leading(cx.attr_or_ints("axes", 10, 3)?, count, rank)?;
    let steps = if cx.opset < 10 { None } else { cx.optional_ints(4)? };
    let steps = steps.unwrap_or_else(|| vec![1; count]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );
    check_steps(&steps)?;
    let (mut firsts, mut strides, mut sizes) =
        (vec![Size::from(0); rank], vec![1; rank], cx.sizes(x));
    for (i, &axis) in axes.iter().enumerate() {
        let (first, count) = resolve(&sizes[axis], [&starts[i], &ends[i]], steps[i]);
        let step = if matches!(count.fixed(), Some(0 | 1)) { 1 } else { steps[i] };
        match (sizes[axis].fixed(), first.fixed(), count.fixed()) {
            // A window that only moves, as with a loop's counter, needs nothing compiled again.
            (Some(_), None, Some(count @ ..=LONGEST_WINDOW)) => {
                let places = (0..count).map(|index| &first + index * step).collect();
                let places =
                    cx.size_tensor(TensorType::new(DType::I64, [count as usize]), places)?;
                x = cx.apply(Gather { axis }, &[x, places])?;
            }
            _ => (firsts[axis], strides[axis]) = (first, step),
        }
        sizes[axis] = count;
    }
    cx.slice(x, firsts, strides, sizes)
}

core_ops!(Slice);
onnx_ops!("Slice" => lower);
constant_checks!("Slice" => check_bounds);

quant_rules!(Selects: Slice => |Slice { starts, steps, sizes }, cx| cx.moved(|ty, axis| {
    let index = |n| (starts[axis] as i64 + n as i64 * steps[axis]) as usize;
    Some(ty.select(axis, (0..sizes[axis]).map(index)))
}));

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn bounds_are_clamped_for_steps_of_either_sign() {
        let (min, max) = (i64::MIN, i64::MAX);
        for ([start, end, step], y) in [
            ([1, -1, 1], &[1, 2, 3][..]),
            ([min, max, 2], &[0, 2, 4]),
            ([max, min, -2], &[4, 2, 0]),
            ([3, -1, -1], &[]),
            ([-1, max, -1], &[4, 3, 2, 1, 0]),
            ([3, i32::MAX.into(), -2], &[3, 1]),
            ([3, max - 1, -1], &[]),
            ([3, 1, 1], &[]),
            ([9, max, 1], &[]),
            ([1, max, max], &[1]),
            ([-2, min, min], &[3]),
        ] {
            let [start, end, axis, step] = [start, end, -1, step].map(|value| vector(&[value]));
            let got = newest("Slice", &[counting(&[1, 5]), start, end, axis, step]);
            assert_eq!(got, whole(DType::F32, &[1, y.len()], y));
        }
    }

    #[test]
    fn old_bounds_are_attributes() {
        let attrs = Attrs::new().with("starts", vec![1_i64]).with("ends", vec![9_i64]);
        let y = onnx("Slice", 9, attrs, &[counting(&[2, 2])]);
        assert_eq!(y.unwrap(), tensor(&[1, 2], &[2_f32, 3.]));
    }

    #[test]
    fn a_backward_slice_exports_down_to_the_first_element() {
        let op = Slice { starts: vec![2, 1], steps: vec![-1, i64::MAX], sizes: vec![3, 1] };
        assert_exports(op.clone(), &[counting(&[3, 2])]);
        let outside = op.infer(&[counting(&[2, 2]).ty()]);
        assert_refused(outside, "do not lie in f32[2, 2]");
    }
}
