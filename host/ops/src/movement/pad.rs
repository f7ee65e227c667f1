//! Adds elements around a tensor, or takes them away.

use crate::framework::prelude::*;

impl Op for Pad {
    const ARITY: std::ops::RangeInclusive<usize> = 1..=2;
    const KIND: Kind = Kind::Movement;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, pads, constant) = (inputs[0], &self.pads, self.mode == PadMode::Constant);
        ensure!(pads.len() == 2 * x.rank(), "pads {pads:?} do not fit the axes of {x}");
        if let Some(&value) = inputs.get(1) {
            ensure!(constant, "mode `{}` takes no value", self.mode.as_str());
            ensure!(*value == x.with_shape([]), "{x} cannot be padded with {value}");
        }
        let mut y = x.clone();
        for (axis, size) in y.shape.iter_mut().enumerate() {
            let added = pads[axis].saturating_add(pads[x.rank() + axis]);
            ensure!(constant || added == 0 || *size != 0, "axis {axis} of {x} has nothing to copy");
            *size = size.saturating_add(added);
        }
        Ok(vec![y])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let (x, pads) = (&inputs[0], node.sizes("pads")?);
        Some(vec![
            (0..x.len()).map(|axis| &x[axis] + &pads[axis] + &pads[x.len() + axis]).collect(),
        ])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (x, y) = (inputs[0], &mut outputs[0]);
        if self.mode == PadMode::Constant {
            with_bits!(x.dtype, B => y.raw::<B>().fill(inputs.get(1).map_or(0, |v| v.raw()[0])));
        }
        let (from, to) = (shape::strides(&x.shape), shape::strides(&y.shape));
        let start = self.pads.iter().zip(&to).map(|(pad, &stride)| pad * stride as usize).sum();
        copy_strided(x.dtype, &x.shape, (x.bytes, 0, &from), (y.bytes, start, &to));
        if self.mode != PadMode::Constant {
            for axis in (0..x.rank()).rev() {
                extend(y, axis, self.pads[axis], x.shape[axis], self.mode);
            }
        }
        Ok(())
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.move_to_operand("pads", 1)
    }
}

/// Fills both margins of an axis from the `size` slices that begin at `before`. A corner is right
/// once all of its axes have had their turn.
fn extend(y: &mut ViewMut, axis: usize, before: usize, size: usize, mode: PadMode) {
    let (_, padded, inner) = shape::split_at_axis(&y.shape, axis);
    let slice = inner * y.dtype.size();
    for block in y.bytes.chunks_exact_mut(padded * slice) {
        for to in (0..before).chain(before + size..padded) {
            let from = before + source(to as isize - before as isize, size as isize, mode);
            block.copy_within(from * slice..(from + 1) * slice, to * slice);
        }
    }
}

/// The index within `size` whose element stands at `index`, which is outside it.
fn source(index: isize, size: isize, mode: PadMode) -> usize {
    let period = 2 * (size - 1);
    (match mode {
        PadMode::Wrap => index.rem_euclid(size),
        PadMode::Reflect if size > 1 => index.rem_euclid(period).min((-index).rem_euclid(period)),
        _ => index.clamp(0, size - 1),
    }) as usize
}

/// Gives each of `axes` its margins, before and after. Negative ones crop, and do so first.
pub fn crop_and_pad(
    b: &mut Builder,
    mut x: ValueId,
    margins: impl IntoIterator<Item = (usize, [Size; 2])>,
    mode: PadMode,
    value: Option<ValueId>,
) -> Result<ValueId> {
    let shape = b.sizes(x);
    let mut pads = vec![Size::from(0); 2 * shape.len()];
    for (axis, margins) in margins {
        let (size, [before, after]) = (&shape[axis], &margins);
        let total = before + after + size;
        ensure!(
            total.at_least(0),
            "pads {margins:?} do not fit axis {axis}, which has size {size}"
        );
        let [cut_before, cut_after] =
            [before, after].map(|it| if it.at_least(0) { 0.into() } else { it * -1 });
        let kept = (size - &cut_before - cut_after).max(0);
        x = b.narrow(x, axis, cut_before.min(size), &kept)?;
        pads[axis] = before.max(0).min(&total);
        pads[shape.len() + axis] = total - kept - &pads[axis];
    }
    if pads.iter().all(|pad| pad.fixed() == Some(0)) {
        return Ok(x);
    }
    let operands: Vec<_> = [x].into_iter().chain(value).collect();
    Ok(b.apply_sized::<Pad>(Attrs::new().with("mode", mode), [("pads", pads)], &operands)?[0])
}

/// The value of a constant Pad as a scalar, unless it is zero.
fn fill_value(cx: &mut Lowering, x: ValueId) -> Result<Option<ValueId>> {
    let value = if cx.opset < 11 {
        cx.optional_attr::<f32>("value")?.map(|value| cx.scalar(value, x)).transpose()?
    } else {
        cx.optional(2)?
    };
    let Some(value) = value else { return Ok(None) };
    if cx.if_constant(value)?.is_some_and(|value| value.bytes().iter().all(|&byte| byte == 0)) {
        return Ok(None);
    }
    cx.reshape(value, []).map(Some)
}

fn lower_pad(cx: &mut Lowering) -> Result<ValueId> {
    let (x, mode) = (cx.input(0)?, cx.attr("mode", PadMode::Constant)?);
    let pads = cx.attr_or_size_list("pads", 11, 1)?.ok_or_else(|| error!("`pads` is missing"))?;
    let value = fill_value(cx, x)?.filter(|_| mode == PadMode::Constant);
    let axes = if cx.opset < 18 { None } else { cx.optional_ints(3)? };
    let axes = shape::axes_or_leading(axes, cx.rank(x), cx.rank(x))?;
    ensure!(pads.len() == 2 * axes.len(), "pads {pads:?} do not fit the axes {axes:?}");
    let margins =
        (0..axes.len()).map(|i| (axes[i], [pads[i].clone(), pads[axes.len() + i].clone()]));
    crop_and_pad(cx, x, margins, mode, value)
}

fn lower_center_crop_pad(cx: &mut Lowering) -> Result<ValueId> {
    let (x, sizes) = (cx.input(0)?, shape::sizes(&cx.ints(1)?)?);
    let shape = cx.shape(x);
    let axes = shape::axes_or_leading(cx.optional_attr("axes")?, shape.len(), shape.len())?;
    ensure!(sizes.len() == axes.len(), "sizes {sizes:?} do not fit the axes {axes:?}");
    let margins = axes.into_iter().zip(sizes).map(|(axis, size)| {
        let change = size as i64 - shape[axis] as i64;
        (axis, [change / 2, change - change / 2].map(Size::from))
    });
    crop_and_pad(cx, x, margins, PadMode::Constant, None)
}

core_ops!(Pad);

onnx_ops! {
    "Pad" => lower_pad,
    "CenterCropPad" => lower_center_crop_pad,
}

quant_rules!(Selects: Pad => |Pad { pads, mode }, cx| {
    if mode != PadMode::Constant {
        let is_unpadded = |axis| pads[axis] == 0 && pads[pads.len() / 2 + axis] == 0;
        return cx.moved(|ty, axis| is_unpadded(axis).then(|| ty.clone()));
    }
    if cx.operand_count() == 1 {
        cx.push_number(0.);
    }
    cx.merged(0..2)
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn pad(mode: PadMode, x: Tensor, pads: &[i64]) -> Result<Tensor> {
        onnx("Pad", 19, Attrs::new().with("mode", mode), &[x, vector(pads)])
    }

    #[test]
    fn margins_may_be_longer_than_the_axis() {
        for (mode, y) in [
            (PadMode::Constant, [0, 0, 0, 0, 1, 2, 3, 0]),
            (PadMode::Edge, [1, 1, 1, 1, 1, 2, 3, 3]),
            (PadMode::Reflect, [1, 2, 3, 2, 1, 2, 3, 2]),
            (PadMode::Wrap, [3, 1, 2, 3, 1, 2, 3, 1]),
        ] {
            assert_eq!(pad(mode, vector(&[1, 2, 3]), &[4, 1]).unwrap(), vector(&y));
        }
    }

    #[test]
    fn corners_follow_both_axes() {
        let y = pad(PadMode::Wrap, counting(&[2, 2]), &[1, 0, 0, 1]).unwrap();
        assert_eq!(y, whole(DType::F32, &[3, 3], &[2, 3, 2, 0, 1, 0, 2, 3, 2]));
    }

    #[test]
    fn negative_pads_crop() {
        let pad = |mode, pads| pad(mode, vector(&[1, 2, 3]), pads);
        assert_eq!(pad(PadMode::Edge, &[-1, 1]).unwrap(), vector(&[2, 3, 3]));
        assert_eq!(pad(PadMode::Constant, &[-5, 4]).unwrap(), vector(&[0, 0]));
        assert_refused(pad(PadMode::Edge, &[-3, 1]), "axis 0 of i32[0] has nothing to copy");
        assert_refused(pad(PadMode::Edge, &[-2, -2]), "do not fit axis 0, which has size 3");
    }

    #[test]
    fn the_value_is_an_attribute_or_an_operand() {
        let (x, nine, y) =
            (counting(&[1, 2]), Tensor::scalar(9_f32), tensor(&[1, 3], &[9_f32, 0., 1.]));
        let attrs = Attrs::new().with("pads", vec![0_i64, 1, 0, 0]).with("value", 9_f32);
        assert_eq!(onnx("Pad", 10, attrs, &[counting(&[1, 2])]).unwrap(), y);
        assert_eq!(
            newest("Pad", &[x.clone(), vector(&[1_i64, 0]), nine.clone(), vector(&[-1])]),
            y
        );
        assert_exports(Pad { pads: vec![0, 1, 2, 0], mode: PadMode::Constant }, &[x, nine]);
    }

    #[test]
    fn an_odd_margin_is_larger_at_the_end() {
        let y = newest("CenterCropPad", &[counting(&[4, 2]), vector(&[1_i64, 5])]);
        assert_eq!(y, whole(DType::F32, &[1, 5], &[0, 2, 3, 0, 0]));
    }
}
