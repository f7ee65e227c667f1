//! Clip: limits numbers to an interval.

use super::kernel::{map, on_floats};
use crate::framework::prelude::*;

impl Op for Clip {
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        ensure!(self.min <= self.max, "the interval from {} to {} is empty", self.min, self.max);
        on_floats(inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => {
            let (min, max) = (F::from(self.min), F::from(self.max));
            map(inputs[0], &mut outputs[0], |x: F| x.clamp(min, max))
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let raised = b.with_scalar(Max, inputs[0], self.min)?;
        Ok(Some(vec![b.with_scalar(Min, raised, self.max)?]))
    }

    fn export(&self, node: &mut Export, inputs: &[&TensorType]) -> Result<()> {
        node.attrs = Attrs::new();
        node.insert(1, scalar(self.min.into(), inputs[0].dtype)?);
        node.insert(2, scalar(self.max.into(), inputs[0].dtype)?);
        Ok(())
    }
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let mut x = cx.input(0)?;
    if cx.opset < 11 {
        let (min, max) = (cx.attr("min", f32::MIN)?, cx.attr("max", f32::MAX)?);
        return cx.apply(Clip { min: min.smaller(max), max }, &[x]);
    }
    let (low, high) = (bound(cx, 1, x)?, bound(cx, 2, x)?);
    if cx.dtype(x).is_float()
        && let Some(min) = attribute(cx, low, f32::NEG_INFINITY)?
        && let Some(max) = attribute(cx, high, f32::INFINITY)?
    {
        return cx.apply(Clip { min: min.min(max), max }, &[x]);
    }
    if let Some(low) = low {
        x = cx.apply(Max, &[x, low])?;
    }
    high.map_or(Ok(x), |high| cx.apply(Min, &[x, high]))
}

/// The operand at `index`, as a scalar.
fn bound(cx: &mut Lowering, index: usize, x: ValueId) -> Result<Option<ValueId>> {
    let Some(bound) = cx.optional(index)? else { return Ok(None) };
    shape::same_dtype(&[cx.hint(x), cx.hint(bound)])?;
    ensure!(cx.ty(bound).elements() == 1, "a bound must be one number, but is {}", cx.ty(bound));
    cx.reshape(bound, []).map(Some)
}

/// A bound's value, if it is constant and an f32 holds it exactly.
fn attribute(cx: &mut Lowering, bound: Option<ValueId>, default: f32) -> Result<Option<f32>> {
    let Some(bound) = bound else { return Ok(Some(default)) };
    let value = cx.if_constant(bound)?.map(|bound| elements::<f64>(&bound)[0]);
    Ok(value.filter(|&value| f64::from(value as f32) == value).map(|value| value as f32))
}

core_ops!(Clip);
onnx_ops!("Clip" => lower);

quant_rules!(Selects: Clip => |Clip { min, max }, cx| cx.clamped(min, max));

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_upper_bound_wins_in_every_type() {
        for dtype in [DType::F16, DType::F64, DType::I8, DType::U64] {
            let clip = |min, max| {
                let [min, max] = [min, max].map(|bound| whole(dtype, &[], &[bound]));
                newest("Clip", &[whole(dtype, &[3], &[0, 3, 9]), min, max])
            };
            assert_eq!(clip(1, 5), whole(dtype, &[3], &[1, 3, 5]));
            assert_eq!(clip(5, 1), whole(dtype, &[3], &[1, 1, 1]));
        }
    }

    #[test]
    fn an_f64_bound_is_not_rounded() {
        assert_eq!(
            newest("Clip", &[vector(&[0., 1e300]), Tensor::scalar(0.1)]),
            vector(&[0.1, 1e300])
        );
    }

    #[test]
    fn old_bounds_are_attributes() {
        let x = [vector(&[-1_f32, 7., f32::NAN])];
        let y = onnx("Clip", 10, Attrs::new().with("max", 6_f32), &x).unwrap();
        assert_close(&y, &vector(&[-1_f32, 6., f32::NAN]));
        assert_decomposes(Clip { min: 0., max: 6. }, &x);
        assert_exports(Clip { min: 0., max: f32::INFINITY }, &x);
    }
}
