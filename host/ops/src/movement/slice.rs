//! Slice: evenly spaced elements along each axis.

use crate::framework::prelude::*;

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
fn resolve(size: usize, [start, end, step]: [i64; 3]) -> (usize, usize) {
    let size = size as i64;
    // Exporters write the largest integer for "no end", and ONNX Runtime reads it so for a step of
    // either sign.
    let is_open = end == i64::MAX || end == i64::from(i32::MAX);
    let end = match is_open {
        true if step < 0 => i64::MIN,
        true => size,
        false => end,
    };
    let [start, end] = [start, end].map(|index| if index < 0 { index + size } else { index });
    let (start, span) = if step > 0 || size == 0 {
        (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size))
    } else {
        (start.clamp(0, size - 1), start.clamp(0, size - 1) - end.clamp(-1, size - 1))
    };
    let count = (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    (if count == 0 { 0 } else { start as usize }, count)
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
    let x = cx.input(0)?;
    let starts = cx.attr_or_ints("starts", 10, 1)?.ok_or_else(|| error!("`starts` is missing"))?;
    let ends = cx.attr_or_ints("ends", 10, 2)?.ok_or_else(|| error!("`ends` is missing"))?;
    let (count, rank) = (starts.len(), cx.rank(x));
    let axes = shape::axes_or_leading(cx.attr_or_ints("axes", 10, 3)?, count, rank)?;
    let steps = if cx.opset < 10 { None } else { cx.optional_ints(4)? };
    let steps = steps.unwrap_or_else(|| vec![1; count]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );
    check_steps(&steps)?;
    let whole = Slice { starts: vec![0; rank], steps: vec![1; rank], sizes: cx.shape(x) };
    let mut op = whole.clone();
    for (i, &axis) in axes.iter().enumerate() {
        (op.starts[axis], op.sizes[axis]) = resolve(op.sizes[axis], [starts[i], ends[i], steps[i]]);
        op.steps[axis] = if op.sizes[axis] > 1 { steps[i] } else { 1 };
    }
    if op == whole { Ok(x) } else { cx.apply(op, &[x]) }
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
