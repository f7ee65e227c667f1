//! Softmax and its logarithm.

use super::moments::widened;
use crate::framework::prelude::*;
use crate::movement::reshape::flatten;

macro_rules! softmaxes {
    ($($op:ident: $row:ident, logarithm: $log:literal;)+) => {$(
        impl Op for $op {
            const KIND: Kind = Kind::Reduction;
            const KEEPS_SHAPE: bool = true;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                shape::same_float(inputs)?;
                shape::require_axis(self.axis, inputs[0])?;
                Ok(vec![inputs[0].clone()])
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let x = inputs[0];
                with_float!(x.dtype, F => along_axis::<F>(x, self.axis, &mut outputs[0], $row))
            }

            fn decompose(&self, b: &mut Builder, x: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
                Ok(Some(vec![spell_out(b, x[0], self.axis, $log)?]))
            }
        }

        core_ops!($op);
        onnx_ops!($op::NAME => |cx| lower(cx, |axis| $op { axis }));
    )+};
}

softmaxes! {
    Softmax: softmax, logarithm: false;
    LogSoftmax: log_softmax, logarithm: true;
}

/// Replaces scores by their probabilities.
pub fn softmax<F: Float>(row: &mut [F]) {
    let largest = row.iter().copied().fold(F::LOWEST, F::larger);
    row.iter_mut().for_each(|x| *x = (*x - largest).exp());
    let sum = F::of(row.iter().map(|x| x.as_f64()).sum());
    row.iter_mut().for_each(|x| *x /= sum);
}

fn log_softmax<F: Float>(row: &mut [F]) {
    let largest = row.iter().copied().fold(F::LOWEST, F::larger);
    // One term is exactly 1, and would round the others away if they are tiny.
    let one = row.iter().position(|&x| (x - largest).as_f64() == 0.);
    let others = row.iter().enumerate().filter(|&(at, _)| Some(at) != one);
    let log_sum = F::of(others.map(|(_, &x)| (x - largest).exp().as_f64()).sum::<f64>().ln_1p());
    row.iter_mut().for_each(|x| *x = *x - largest - log_sum);
}

fn along_axis<F: Float>(x: View, axis: usize, output: &mut ViewMut, f: fn(&mut [F])) -> Result<()> {
    let (_, len, inner) = shape::split_at_axis(&x.shape, axis);
    let mut row = Temporary::<F>::zeros(len)?;
    output.write(|y: &mut [F]| {
        y.copy_from_slice(&x.numbers()?);
        if inner == 1 {
            y.chunks_exact_mut(len).for_each(f);
            return Ok(());
        }
        for block in y.chunks_exact_mut(len * inner) {
            for i in 0..inner {
                row.iter_mut().zip(block[i..].iter().step_by(inner)).for_each(|(to, &x)| *to = x);
                f(&mut row);
                block[i..].iter_mut().step_by(inner).zip(&*row).for_each(|(to, &y)| *to = y);
            }
        }
        Ok(())
    })
}

fn spell_out(b: &mut Builder, input: ValueId, axis: usize, logarithm: bool) -> Result<ValueId> {
    let x = widened(b, input)?;
    let largest = b.apply(ReduceMax { axes: vec![axis], keepdims: true }, &[x])?;
    let shifted = b.apply(Sub, &[x, largest])?;
    let terms = b.apply(Exp, &[shifted])?;
    let sum = b.apply(ReduceSum { axes: vec![axis], keepdims: true }, &[terms])?;
    let y = if logarithm {
        let log_sum = b.apply(Log, &[sum])?;
        b.apply(Sub, &[shifted, log_sum])?
    } else {
        b.apply(Div, &[terms, sum])?
    };
    b.cast(y, b.dtype(input))
}

fn lower<O: Operator>(cx: &mut Lowering, along: fn(usize) -> O) -> Result<ValueId> {
    let (x, flattens) = (cx.input(0)?, cx.opset < 13);
    let (axis, shape) = (cx.axis(x, if flattens { 1 } else { -1 })?, cx.sizes(x));
    if !flattens || shape[axis + 1..].iter().all(|size| size.equals(1)) {
        return cx.apply(along(axis), &[x]);
    }
    let rows = flatten(cx, x, axis as i64)?;
    let y = cx.apply(along(1), &[rows])?;
    cx.reshape(y, shape)
}

quant_rules!(Computes: Softmax => |Softmax { axis }, cx| {
    cx.unary(|input, output| QSoftmax { axis, input, output })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn before_opset_13_all_later_axes_join_in() {
        let x = [tensor(&[1, 2, 2], &[1f32, 2., 3., 4.].map(f32::ln))];
        for (opset, expected) in
            [(11, [0.1f32, 0.2, 0.3, 0.4]), (13, [0.25, 1. / 3., 0.75, 2. / 3.])]
        {
            let run = |op| onnx(op, opset, Attrs::new().with("axis", 1i64), &x).unwrap();
            assert_close(&run("Softmax"), &tensor(&[1, 2, 2], &expected));
            assert_close(&run("LogSoftmax"), &tensor(&[1, 2, 2], &expected.map(f32::ln)));
        }
    }

    #[test]
    fn decompositions_agree() {
        assert_decomposes(Softmax { axis: 1 }, &[varied(&[2, 3, 4])]);
        assert_decomposes(LogSoftmax { axis: 2 }, &[varied(&[2, 3, 4])]);
    }
}
