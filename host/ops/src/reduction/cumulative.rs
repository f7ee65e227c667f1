//! Running totals along an axis.

use crate::framework::prelude::*;

impl Op for CumSum {
    const KEEPS_SHAPE: bool = true;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::require_number(inputs[0])?;
        shape::require_axis(self.axis, inputs[0])?;
        Ok(vec![inputs[0].clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let x = inputs[0];
        with_number!(x.dtype, N => outputs[0].write(|y| running_sums::<N>(self, x, y)))
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.attrs.remove("axis");
        node.insert(1, Tensor::scalar(self.axis as i64));
        Ok(())
    }
}

fn running_sums<N: Number>(op: &CumSum, input: View, y: &mut [N]) -> Result<()> {
    let x = input.numbers::<N>()?;
    let (_, size, inner) = shape::split_at_axis(&input.shape, op.axis);
    let mut sums = Temporary::<N>::zeros(inner)?;
    for (x, y) in x.chunks_exact(size * inner).zip(y.chunks_exact_mut(size * inner)) {
        sums.fill(N::zero());
        for step in 0..size {
            let start = inner * if op.reverse { size - 1 - step } else { step };
            for ((sum, &x), y) in sums.iter_mut().zip(&x[start..]).zip(&mut y[start..]) {
                let before = std::mem::replace(sum, sum.plus(x));
                *y = if op.exclusive { before } else { *sum };
            }
        }
    }
    Ok(())
}

/// The operand and the options, which CumProd shares with CumSum.
fn read(cx: &mut Lowering) -> Result<(ValueId, CumSum)> {
    let (x, axis) = (cx.input(0)?, cx.int(1)?);
    let (exclusive, reverse) = (cx.attr("exclusive", false)?, cx.attr("reverse", false)?);
    Ok((x, CumSum { axis: shape::axis(axis, cx.rank(x))?, exclusive, reverse }))
}

/// An associative operation, and the number that it leaves alone.
struct Monoid(fn(&mut Builder, ValueId, ValueId) -> Result<ValueId>, f64);

/// Scans in a logarithmic number of steps, each of which doubles the span of every total.
fn scan(b: &mut Builder, x: ValueId, op: &CumSum, monoid: Monoid) -> Result<ValueId> {
    let (&CumSum { axis, exclusive, reverse }, Monoid(combine, identity)) = (op, monoid);
    let (size, rank, identity) = (b.ty(x).shape[axis], b.rank(x), b.scalar(identity, x)?);
    let delay = |b: &mut Builder, x: ValueId, by: usize| {
        let kept = b.narrow(x, axis, if reverse { by } else { 0 }, size - by)?;
        let mut pads = vec![0; 2 * rank];
        pads[if reverse { rank + axis } else { axis }] = by;
        b.apply(Pad { pads, mode: PadMode::Constant }, &[kept, identity])
    };
    let mut totals = if exclusive && size > 0 { delay(b, x, 1)? } else { x };
    for span in (0..).map(|step| 1 << step).take_while(|&span| span < size) {
        let earlier = delay(b, totals, span)?;
        totals = combine(b, earlier, totals)?;
    }
    Ok(totals)
}

fn lower_product(cx: &mut Lowering) -> Result<ValueId> {
    let (x, op) = read(cx)?;
    let dtype = op.infer(&[cx.ty(x)])?[0].dtype;
    // The product of a span may overflow where no running product does.
    let wide = cx.cast(x, if dtype.is_float() { DType::F64 } else { dtype })?;
    let y = scan(cx, wide, &op, Monoid(|b, left, right| b.apply(Mul, &[left, right]), 1.))?;
    cx.cast(y, dtype)
}

/// `log(e^left + e^right)`. Equal operands are set apart, since infinities have no difference.
fn log_add_exp(b: &mut Builder, left: ValueId, right: ValueId) -> Result<ValueId> {
    let (low, high) = (b.apply(Min, &[left, right])?, b.apply(Max, &[left, right])?);
    let (equal, gap) = (b.apply(Equal, &[low, high])?, b.apply(Sub, &[low, high])?);
    let zero = b.scalar(0, gap)?;
    let gap = b.apply(Where, &[equal, zero, gap])?;
    let ratio = b.apply(Exp, &[gap])?;
    let excess = b.apply(Log1p, &[ratio])?;
    b.apply(Add, &[high, excess])
}

fn lower_log_sum_exp(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let op = CumSum { axis: cx.axis(x, 0)?, exclusive: false, reverse: false };
    let (dtype, wide) = (shape::same_float(&[cx.ty(x)])?, cx.widen(x)?);
    let y = scan(cx, wide, &op, Monoid(log_add_exp, f64::NEG_INFINITY))?;
    cx.cast(y, dtype)
}

core_ops!(CumSum);

onnx_ops! {
    "CumSum" => |cx| read(cx).and_then(|(x, op)| cx.apply(op, &[x])),
    "CumProd" => lower_product,
    "LogCumSumExp" => lower_log_sum_exp,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn totals_run_either_way_with_or_without_their_element() {
        let x = [tensor(&[3, 1], &[2, 3, 4]), Tensor::scalar(-2)];
        for (exclusive, reverse, sums, products) in [
            (false, false, [2, 5, 9], [2, 6, 24]),
            (true, false, [0, 2, 5], [1, 2, 6]),
            (false, true, [9, 7, 4], [24, 12, 4]),
            (true, true, [7, 4, 0], [12, 4, 1]),
        ] {
            let attrs = Attrs::new().with("exclusive", exclusive).with("reverse", reverse);
            assert_eq!(onnx("CumSum", 14, attrs.clone(), &x).unwrap(), tensor(&[3, 1], &sums));
            assert_eq!(onnx("CumProd", 26, attrs, &x).unwrap(), tensor(&[3, 1], &products));
            assert_exports(CumSum { axis: 1, exclusive, reverse }, &[varied(&[2, 3, 2])]);
        }
    }

    #[test]
    fn logarithms_of_sums_pass_through_infinities() {
        let (inf, ln_2) = (f32::INFINITY, std::f32::consts::LN_2);
        let y =
            newest("LogCumSumExp", &[vector(&[-inf, -inf, 500., 500., inf, inf, f32::NAN, 0.])]);
        assert_close(&y, &vector(&[-inf, -inf, 500., 500. + ln_2, inf, inf, f32::NAN, f32::NAN]));
    }
}
