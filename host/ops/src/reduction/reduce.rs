//! The Reduce operators. Five are core, and the others are formulas around a sum.

use super::fold::{fold, reduced, reduced_type};
use crate::framework::prelude::*;

macro_rules! reductions {
    ($($op:ident: $kernel:ident, axes_operand_since: $since:literal;)+) => {$(
        impl Op for $op {
            const KIND: Kind = Kind::Reduction;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                Ok(vec![reduced_type(inputs[0], &self.axes, self.keepdims)?])
            }

            fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
                Some(vec![reduced(&inputs[0], &self.axes, self.keepdims)])
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                $kernel(inputs[0], &self.axes, &mut outputs[0])
            }

            fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
                node.move_to_operand("axes", 1)
            }
        }

        core_ops!($op);

        onnx_ops!($op::NAME => |cx| {
            let (x, over) = Over::read(cx, $since)?;
            over.apply(cx, x, |axes, keepdims| $op { axes, keepdims })
        });
    )+};
}

reductions! {
    ReduceSum: sum, axes_operand_since: 13;
    ReduceMean: mean, axes_operand_since: 18;
    ReduceProd: product, axes_operand_since: 18;
    ReduceMax: max, axes_operand_since: 18;
    ReduceMin: min, axes_operand_since: 18;
}

/// Evaluates `$body` with `$N` as in `with_number!`, and `$T` as the type that totals are kept in.
macro_rules! with_total {
    ($dtype:expr, $N:ident, $T:ident => $body:expr) => {
        if $dtype.is_float() {
            type $T = f64;
            with_float!($dtype, $N => $body)
        } else {
            with_integer!($dtype, $N => {
                type $T = $N;
                $body
            })
        }
    };
}

fn sum(x: View, axes: &[usize], y: &mut ViewMut) -> Result<()> {
    with_total!(x.dtype, N, T => y.write(|y| fold::<N, T>(x, axes, y, T::of(0.), T::plus)))
}

fn product(x: View, axes: &[usize], y: &mut ViewMut) -> Result<()> {
    with_total!(x.dtype, N, T => y.write(|y| fold::<N, T>(x, axes, y, T::of(1.), T::times)))
}

fn mean(x: View, axes: &[usize], y: &mut ViewMut) -> Result<()> {
    let count = x.elements() / y.elements();
    ensure!(count != 0 || x.dtype.is_float(), "integer division by zero: {} has no mean", x.ty);
    with_total!(x.dtype, N, T => y.write(|y| {
        fold::<N, T>(x, axes, y, T::of(0.), T::plus)?;
        y.iter_mut().for_each(|total| *total /= count as T);
        Ok(())
    }))
}

fn max(x: View, axes: &[usize], y: &mut ViewMut) -> Result<()> {
    with_number!(x.dtype, N => {
        y.write(|y| fold::<N, N>(x, axes, y, stored_limit(N::LOWEST, x.dtype), N::larger))
    })
}

fn min(x: View, axes: &[usize], y: &mut ViewMut) -> Result<()> {
    with_number!(x.dtype, N => {
        y.write(|y| fold::<N, N>(x, axes, y, stored_limit(N::HIGHEST, x.dtype), N::smaller))
    })
}

/// The limit of `dtype` on the side of `N`'s `limit`. Only those of signed integers do not
/// survive narrowing.
fn stored_limit<N: Number>(limit: N, dtype: DType) -> N {
    if !dtype.is_signed() || dtype == N::DTYPE {
        return limit;
    }
    let half = (1_i64 << (8 * dtype.size() - 1)) as f64;
    N::of(limit.as_f64().clamp(-half, half - 1.))
}

/// The axes that an ONNX node reduces. There are none for a scalar, or if the node says so.
#[derive(Clone)]
struct Over {
    axes: Vec<usize>,
    keepdims: bool,
}

impl Over {
    /// The axes are an operand from opset `since` on.
    fn read(cx: &mut Lowering, since: u32) -> Result<(ValueId, Self)> {
        let (x, keepdims) = (cx.input(0)?, cx.attr("keepdims", true)?);
        let empty_means_none = cx.opset >= since && cx.attr("noop_with_empty_axes", false)?;
        let axes = match &cx.attr_or_ints("axes", since, 1)?.unwrap_or_default()[..] {
            [] if !empty_means_none => (0..cx.rank(x)).collect(),
            given => shape::axis_set(given, cx.rank(x))?,
        };
        Ok((x, Self { axes, keepdims }))
    }

    fn apply<O: Operator>(
        &self,
        b: &mut Builder,
        x: ValueId,
        op: fn(Vec<usize>, bool) -> O,
    ) -> Result<ValueId> {
        if self.axes.is_empty() {
            Ok(x)
        } else {
            b.apply(op(self.axes.clone(), self.keepdims), &[x])
        }
    }

    fn sum(&self, b: &mut Builder, x: ValueId) -> Result<ValueId> {
        self.apply(b, x, |axes, keepdims| ReduceSum { axes, keepdims })
    }
}

type Formula = fn(&mut Builder, ValueId, &Over) -> Result<ValueId>;

/// Lowers a reduction to a formula that keeps integers exact.
fn lower_exact(cx: &mut Lowering, formula: Formula) -> Result<ValueId> {
    let (x, over) = Over::read(cx, 18)?;
    let wide = cx.widen(x)?;
    let y = formula(cx, wide, &over)?;
    cx.cast_like(y, x)
}

/// Lowers a reduction to a formula that needs floats.
fn lower_real(cx: &mut Lowering, formula: Formula) -> Result<ValueId> {
    let (x, over) = Over::read(cx, 18)?;
    let real = if cx.dtype(x).is_integer() { cx.cast(x, DType::F64)? } else { cx.widen(x)? };
    let y = formula(cx, real, &over)?;
    cx.cast_like(y, x)
}

fn sum_of_squares(b: &mut Builder, x: ValueId, over: &Over) -> Result<ValueId> {
    let squares = b.apply(Mul, &[x, x])?;
    over.sum(b, squares)
}

/// The largest element is taken out first, so that no exponential overflows, unless it is infinite.
fn log_sum_exp(b: &mut Builder, x: ValueId, over: &Over) -> Result<ValueId> {
    let kept = Over { keepdims: true, ..over.clone() };
    let largest = kept.apply(b, x, |axes, keepdims| ReduceMax { axes, keepdims })?;
    let (size, zero) = (b.apply(Abs, &[largest])?, b.scalar(0, x)?);
    let finite = b.with_scalar(Less, size, f64::INFINITY)?;
    let shift = b.apply(Where, &[finite, largest, zero])?;
    let shifted = b.apply(Sub, &[x, shift])?;
    let exp = b.apply(Exp, &[shifted])?;
    let sum = over.sum(b, exp)?;
    let (log, shift) = (b.apply(Log, &[sum])?, b.reshape(shift, b.sizes(sum))?);
    b.apply(Add, &[log, shift])
}

onnx_ops! {
    "ReduceSumSquare" => |cx| lower_exact(cx, sum_of_squares),
    "ReduceLogSumExp" => |cx| lower_real(cx, log_sum_exp),
    "ReduceL1" => |cx| lower_exact(cx, |b, x, over| {
        let sizes = b.apply(Abs, &[x])?;
        over.sum(b, sizes)
    }),
    "ReduceL2" => |cx| lower_real(cx, |b, x, over| {
        let sum = sum_of_squares(b, x, over)?;
        b.apply(Sqrt, &[sum])
    }),
    "ReduceLogSum" => |cx| lower_real(cx, |b, x, over| {
        let sum = over.sum(b, x)?;
        b.apply(Log, &[sum])
    }),
}

/// The type after a reduction that leaves the channels along `axis` apart.
fn kept(ty: &AffineType, axis: usize, axes: &[usize], keepdims: bool) -> Option<AffineType> {
    let dropped = axes.iter().filter(|&&reduced| reduced < axis && !keepdims).count();
    (!axes.contains(&axis)).then(|| ty.moved_to(axis - dropped))
}

quant_rules! { Selects:
    ReduceMax => |op, cx| cx.moved(|ty, axis| kept(ty, axis, &op.axes, op.keepdims)),
    ReduceMin => |op, cx| cx.moved(|ty, axis| kept(ty, axis, &op.axes, op.keepdims)),
}

quant_rules!(Sums: ReduceMean => |ReduceMean { axes, keepdims }, cx| {
    cx.unary(|input, output| QReduceMean { axes, keepdims, input, output })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn each_formula_has_its_known_value() {
        let x = [tensor(&[2, 1], &[3_f32, 4.])];
        for (op, y) in [
            ("ReduceSum", 7_f32),
            ("ReduceMean", 3.5),
            ("ReduceProd", 12.),
            ("ReduceMax", 4.),
            ("ReduceMin", 3.),
            ("ReduceL1", 7.),
            ("ReduceL2", 5.),
            ("ReduceSumSquare", 25.),
            ("ReduceLogSum", 7_f32.ln()),
            ("ReduceLogSumExp", (3_f32.exp() + 4_f32.exp()).ln()),
        ] {
            assert_close(&newest(op, &x), &tensor(&[1, 1], &[y]));
            let attrs = Attrs::new().with("axes", vec![-2_i64]).with("keepdims", false);
            assert_close(&onnx(op, 11, attrs, &x).unwrap(), &vector(&[y]));
        }
    }

    #[test]
    fn axes_need_not_be_neighbours() {
        let y = newest("ReduceSum", &[counting(&[2, 2, 20]), vector(&[2_i64, 0])]);
        assert_eq!(y, tensor(&[1, 2, 1], &[190_f32 + 990., 590. + 1390.]));
        assert_exports(ReduceMin { axes: vec![0, 2], keepdims: false }, &[varied(&[2, 3, 4])]);
    }

    #[test]
    fn an_empty_set_gives_the_identity_of_its_type() {
        for (op, y) in
            [("ReduceSum", 0), ("ReduceProd", 1), ("ReduceMax", -128), ("ReduceMin", 127)]
        {
            assert_eq!(newest(op, &[vector::<i8>(&[])]), vector::<i8>(&[y]), "{op}");
        }
        assert_eq!(newest("ReduceMin", &[whole(DType::BOOL, &[0], &[])]).bytes(), [1]);
        assert_eq!(newest("ReduceLogSumExp", &[counting(&[0])]), vector(&[f32::NEG_INFINITY]));
        assert_refused(onnx("ReduceMean", 18, Attrs::new(), &[vector::<i8>(&[])]), "has no mean");
    }

    #[test]
    fn without_axes_the_formula_still_applies() {
        let attrs = Attrs::new().with("noop_with_empty_axes", true);
        assert_eq!(onnx("ReduceL1", 18, attrs, &[vector(&[-1, 2])]).unwrap(), vector(&[1, 2]));
    }

    #[test]
    fn large_values_lose_nothing() {
        assert_eq!(newest("ReduceSum", &[vector(&[1e8_f32, 1., -1e8])]), vector(&[1_f32]));
        let y = newest("ReduceLogSumExp", &[vector(&[1000_f32, 1000.])]);
        assert_close(&y, &vector(&[1000. + std::f32::consts::LN_2]));
        assert_close(&newest("ReduceMax", &[vector(&[1., f32::NAN, 2.])]), &vector(&[f32::NAN]));
    }
}
