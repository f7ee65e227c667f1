//! Tensors of one value, and of evenly spaced ones.

use crate::framework::prelude::*;

/// The importer passes the attribute `value` as a second operand.
fn lower_constant_of_shape(cx: &mut Lowering) -> Result<ValueId> {
    let shape = shape::sizes(&cx.ints(0)?)?;
    let value = match cx.optional(1)? {
        Some(value) => {
            let value = cx.known(value)?;
            ensure!(value.ty().elements() == 1, "the value must be one element, but is {value:?}");
            value.reshaped([])?
        }
        None => Tensor::scalar(0_f32),
    };
    let value = cx.constant(value);
    cx.expand(value, shape)
}

fn lower_range(cx: &mut Lowering) -> Result<ValueId> {
    let inputs = [cx.input(0)?, cx.input(1)?, cx.input(2)?];
    let types = inputs.map(|input| cx.ty(input));
    ensure!(types.iter().all(|ty| ty.elements() == 1), "expected three scalars, found {types:?}");
    shape::require_number(types[0])?;
    let dtype = shape::same_dtype(&types)?;
    // Each element is computed in f64 from its position, so nothing accumulates.
    cx.ignore_attr("stash_type");
    let bounds = [cx.known(inputs[0])?, cx.known(inputs[1])?, cx.known(inputs[2])?];
    let range = if dtype.is_float() { real_range(&bounds) } else { integer_range(&bounds) }?;
    Ok(cx.constant(range))
}

fn real_range(bounds: &[Tensor; 3]) -> Result<Tensor> {
    let [start, limit, delta] = bounds.each_ref().map(|bound| elements::<f64>(bound)[0]);
    let count = ((limit - start) / delta).ceil();
    ensure!(delta != 0. && !count.is_nan(), "cannot step from {start} to {limit} by {delta}");
    tabulate(bounds[0].ty().with_shape([count as usize]), |i| start + i as f64 * delta)
}

fn integer_range(bounds: &[Tensor; 3]) -> Result<Tensor> {
    let [start, limit, delta] = bounds.each_ref().map(|bound| elements::<i64>(bound)[0]);
    ensure!(delta != 0, "cannot step from {start} to {limit} by 0");
    let span = if (start < limit) == (delta > 0) { start.abs_diff(limit) } else { 0 };
    let ty = bounds[0].ty().with_shape([span.div_ceil(delta.unsigned_abs()) as usize]);
    tabulate(ty, |i| start.plus(delta.times(i as i64)))
}

onnx_ops! {
    "ConstantOfShape" => lower_constant_of_shape,
    "Range" => lower_range,
}
