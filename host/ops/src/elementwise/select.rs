//! Where: a choice between two operands for each element.

use crate::framework::prelude::*;

impl Op for Where {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;
    const KIND: Kind = Kind::Elementwise;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        ensure!(inputs[0].dtype == DType::BOOL, "the condition is {}, not bool", inputs[0]);
        let shape = shape::broadcast(&[0, 1, 2].map(|i| &inputs[i].shape[..]))?;
        Ok(vec![TensorType::new(shape::same_dtype(&inputs[1..])?, shape)])
    }

    fn on_sizes(&self, _: DType, x: &[Size]) -> Option<Size> {
        Some(x[if x[0].equals(0) { 2 } else { 1 }].clone())
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_bits!(outputs[0].dtype, B => select::<B>(inputs, &mut outputs[0]));
        Ok(())
    }
}

fn select<B: Element>(inputs: &[View], output: &mut ViewMut) {
    let (condition, a, b) = (inputs[0].bytes, inputs[1].raw::<B>(), inputs[2].raw::<B>());
    let shape = &output.ty.shape;
    let strides = [0, 1, 2].map(|i| shape::broadcast_strides(&inputs[i].shape, shape.len()));
    let mut rest = output.raw::<B>();
    for_each_row(shape, strides.each_ref().map(Vec::as_slice), &mut |starts, steps, len| {
        let out = rest.split_off_mut(..len).expect("the rows tile the output");
        for (i, y) in (0..).zip(out) {
            let [c, j, k] = [0, 1, 2].map(|side| (starts[side] + i * steps[side]) as usize);
            *y = std::hint::select_unpredictable(condition[c] != 0, a[j], b[k]);
        }
    });
}

core_ops!(Where);
onnx_ops!("Where" => |cx| cx.forward(Where));

quant_rules!(Selects: Where => |_, cx| cx.merged(1..3));

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn all_three_operands_broadcast() {
        for &dtype in DType::ALL {
            let condition = whole(DType::BOOL, &[2, 1], &[1, 0]);
            let y =
                newest("Where", &[condition, whole(dtype, &[2], &[0, 2]), whole(dtype, &[], &[3])]);
            assert_eq!(y, whole(dtype, &[2, 2], &[0, 2, 3, 3]));
        }
    }
}
