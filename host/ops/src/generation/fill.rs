//! Tensors of one value, and of evenly spaced ones.

use crate::framework::prelude::*;

/// Up to this magnitude, the difference of two whole numbers is exact in f32.
const MODEST: i64 = 1 << 23;

/// The importer passes the attribute `value` as a second operand.
fn lower_constant_of_shape(cx: &mut Lowering) -> Result<ValueId> {
    let shape = shape::as_axes(&cx.size_list(0)?)?;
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
    let types = inputs.map(|input| cx.hint(input));
    ensure!(types.iter().all(|ty| ty.elements() == 1), "expected three scalars, found {types:?}");
    shape::require_number(types[0])?;
    let dtype = shape::same_dtype(&types)?;
    // Each element is computed in f64 from its position, so nothing accumulates.
    cx.ignore_attr("stash_type");
    let mut sizes = Vec::new();
    for input in inputs {
        sizes.extend(cx.if_sizes(input)?.into_iter().flatten());
    }
    if let [start, limit, delta] = &sizes[..]
        && sizes.iter().any(|size| size.fixed().is_none())
        && [start, limit, delta].iter().all(|size| size.at_least(-MODEST) && size.at_most(MODEST))
    {
        let range = free_range(cx, start, limit, delta.pin())?;
        return cx.cast(range, dtype);
    }
    let bounds = [cx.known(inputs[0])?, cx.known(inputs[1])?, cx.known(inputs[2])?];
    let range = if dtype.is_float() { real_range(&bounds) } else { integer_range(&bounds) }?;
    Ok(cx.constant(range))
}

fn free_range(b: &mut Builder, start: &Size, limit: &Size, delta: i64) -> Result<ValueId> {
    ensure!(delta != 0, "cannot step from {start} to {limit} by 0");
    let count = ((limit - start) * delta.signum()).max(0).div_ceil(delta.abs());
    let mut range = b.positions(count, 0, 1)?;
    if delta != 1 {
        range = b.with_scalar(Mul, range, delta as f64)?;
    }
    if start.fixed() == Some(0) {
        return Ok(range);
    }
    let start = b.size_scalar(start, DType::I64)?;
    b.apply(Add, &[range, start])
}

fn real_range(bounds: &[Tensor; 3]) -> Result<Tensor> {
    let [start, limit, delta] = bounds.each_ref().map(|bound| elements::<f64>(bound)[0]);
    // ONNX subtracts in f32, where 1.1 - 0.1 is no more than 1.
    let span = with_float!(bounds[0].dtype(), F => (F::of(limit) - F::of(start)).as_f64());
    let count = (span / delta).ceil();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn range<T: Element>(bounds: [T; 3]) -> Result<Tensor> {
        onnx("Range", 11, Attrs::new(), &bounds.map(Tensor::scalar))
    }

    #[test]
    fn a_range_stops_before_its_limit() {
        assert_eq!(range([10, 4, -3]).unwrap(), vector(&[10, 7]));
        assert_eq!(range([4, 10, -3]).unwrap(), vector::<i32>(&[]));
        assert_eq!(range([1., 2.1, 0.5]).unwrap(), vector(&[1., 1.5, 2.]));
        assert_close(&range([0.1_f32, 1.1, 0.5]).unwrap(), &vector(&[0.1_f32, 0.6]));
        let (min, max) = (i64::MIN, i64::MAX);
        assert_eq!(range([min, max, max]).unwrap(), vector(&[min, -1, max - 1]));
    }

    #[test]
    fn a_range_must_end() {
        assert_refused(range([0, 1, 0]), "cannot step from 0 to 1 by 0");
        assert_refused(range([0., f32::INFINITY, 1.]), "a tensor may take up to 1 TiB");
    }

    #[test]
    fn the_value_is_a_float_zero_by_default() {
        assert_eq!(newest("ConstantOfShape", &[vector(&[2_i64])]), vector(&[0_f32, 0.]));
        let scalar = newest("ConstantOfShape", &[vector::<i64>(&[]), vector(&[7_u8])]);
        assert_eq!(scalar, Tensor::scalar(7_u8));
    }
}
