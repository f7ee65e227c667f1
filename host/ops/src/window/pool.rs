//! Maximum, average and Lp pooling.

use super::attributes::check_window;
use super::conv::PLANES;
use super::geometry::{Sliding, Window, decompose_1d, image_shape};
use super::pool_window::PoolWindow;
use crate::framework::prelude::*;
use crate::normalization::moments::{lp_root, lp_terms};

/// The window of a pooling operator.
macro_rules! window {
    ($op:expr) => {
        Window::new(&$op.kernel_shape, &$op.strides, &$op.dilations, &$op.pads)
    };
}

impl Op for MaxPool {
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let x = inputs[0];
        let byte = matches!(x.dtype, DType::I8 | DType::U8);
        ensure!(x.dtype.is_float() || byte, "expected floats or 8-bit integers, found {x}");
        Ok(vec![pooled_type(&window!(self), x)?])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![window!(self).slid_sizes(&inputs[0])])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let x = inputs[0];
        let sliding = window!(self).slide(&x.shape[2..], &outputs[0].shape[2..]);
        let lowest = match x.dtype {
            DType::I8 => -128.,
            DType::U8 => 0.,
            _ => f64::NEG_INFINITY,
        };
        with_float!(x.dtype, F => outputs[0].write(|y: &mut [F]| {
            fold(&sliding, &x.numbers()?, y, F::of(lowest), F::larger);
            Ok(())
        }))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        decompose_1d(b, inputs, max_pool(window!(self).lifted()))
    }

    fn work(&self, _inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements().saturating_mul(window!(self).taps()) as u64
    }
}

impl Op for AveragePool {
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::same_float(inputs)?;
        Ok(vec![pooled_type(&window!(self), inputs[0])?])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        Some(vec![window!(self).slid_sizes(&inputs[0])])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => average::<F>(self, inputs[0], &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        decompose_1d(b, inputs, average_pool(window!(self).lifted(), self.count_include_pad))
    }

    fn work(&self, _inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        outputs[0].elements().saturating_mul(window!(self).taps()) as u64
    }
}

core_ops!(MaxPool, AveragePool);

fn max_pool(Window { kernel, strides, dilations, pads }: Window) -> MaxPool {
    MaxPool { kernel_shape: kernel, strides, dilations, pads }
}

fn average_pool(window: Window, count_include_pad: bool) -> AveragePool {
    let Window { kernel, strides, dilations, pads } = window;
    AveragePool { kernel_shape: kernel, strides, dilations, pads, count_include_pad }
}

fn pooled_type(window: &Window, x: &TensorType) -> Result<TensorType> {
    let (batch, channels, input) = image_shape(x)?;
    Ok(x.with_shape([vec![batch, channels], window.positions(input)?].concat()))
}

/// Folds the elements of each window, leaving out the padding.
fn fold<F: Float>(sliding: &Sliding, x: &[F], y: &mut [F], start: F, f: impl Fn(F, F) -> F) {
    let (inputs, outputs) = (sliding.inputs.max(1), sliding.outputs);
    y.fill(start);
    for (x, y) in x.chunks(PLANES * inputs).zip(y.chunks_mut(PLANES * outputs)) {
        sliding.for_each_run(0..outputs, &mut |run| {
            let planes = x.chunks(inputs).zip(y.chunks_mut(outputs));
            planes.for_each(|(x, y)| run.gather(x, &mut y[run.output..], &f));
        });
    }
}

fn average<F: Float>(op: &AveragePool, x: View, output: &mut ViewMut) -> Result<()> {
    let sliding = window!(op).slide(&x.shape[2..], &output.shape[2..]);
    let mut counts = Temporary::<u64>::zeros(sliding.outputs)?;
    match op.count_include_pad {
        true => counts.fill(sliding.taps as u64),
        false => sliding.for_each_run(0..sliding.outputs, &mut |run| {
            counts[run.output..][..run.len].iter_mut().for_each(|count| *count += 1);
        }),
    }
    output.write(|y: &mut [F]| {
        fold(&sliding, &x.numbers()?, y, F::zero(), F::plus);
        for plane in y.chunks_exact_mut(sliding.outputs) {
            plane.iter_mut().zip(&*counts).for_each(|(y, &count)| *y /= F::of(count.max(1) as f64));
        }
        Ok(())
    })
}

fn lower_max(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    let (window, column_major) = (PoolWindow::read(cx, x)?, cx.attr("storage_order", false)?);
    let part = window.crop(cx, x)?;
    if cx.outputs == 1 {
        return cx.apply_all(max_pool(window.whole), &[part]);
    }
    let Window { kernel: kernel_shape, strides, dilations, pads } = window.whole.clone();
    let op = MaxPoolWithIndices { kernel_shape, strides, dilations, pads, column_major };
    if part == x {
        return cx.apply_all(op, &[x]);
    }
    // The indices count in the part, so a table says where each of its elements lies in `x`.
    let results = cx.apply_all(MaxPoolWithIndices { column_major: false, ..op }, &[part])?;
    let places = element_indices(cx, x, column_major)?;
    let places = window.crop(cx, places)?;
    let count = cx.ty(places).elements();
    // The index -1 of a window that meets only padding takes the table's last element.
    let table = [cx.reshape(places, [count])?, cx.tensor(&[1], &[-1_i64])?];
    let table = cx.concat(&table, 0)?;
    Ok(vec![results[0], cx.apply(Gather { axis: 0 }, &[table, results[1]])?])
}

/// The index that MaxPool gives for each element of the image `x`.
fn element_indices(b: &mut Builder, x: ValueId, column_major: bool) -> Result<ValueId> {
    let (shape, mut order) = (b.shape(x), Vec::from_iter(0..b.rank(x)));
    if column_major {
        order[2..].reverse();
    }
    let counting = b.positions(b.ty(x).elements(), 0, 1)?;
    let stored = b.reshape(counting, Vec::from_iter(order.iter().map(|&axis| shape[axis])))?;
    b.transpose(stored, order)
}

fn lower_average(cx: &mut Lowering) -> Result<ValueId> {
    let x = cx.input(0)?;
    let window = PoolWindow::read(cx, x)?;
    let counts_overhang = match window.ceil_mode {
        // ONNX's reference counts it, and PyTorch and ONNX Runtime do not. Exported models need the
        // latter. PyTorch has no dilated average, so there ONNX's tests decide.
        true => window.whole.dilations.iter().any(|&dilation| dilation > 1),
        // The window is larger than the input, and ONNX Runtime's answer depends on the opset.
        false => cx.opset < 19,
    };
    append_average(cx, x, window, counts_overhang)
}

/// The float form of ONNX Runtime's `QLinearAveragePool`, which counts any overhang as padding.
pub fn average_counting_overhang(cx: &mut Lowering, x: ValueId) -> Result<ValueId> {
    let window = PoolWindow::read(cx, x)?;
    append_average(cx, x, window, true)
}

/// `counts_overhang` says whether `count_include_pad` covers the overhang too.
fn append_average(
    cx: &mut Lowering,
    x: ValueId,
    window: PoolWindow,
    counts_overhang: bool,
) -> Result<ValueId> {
    let (x, count_include_pad) = (window.crop(cx, x)?, cx.attr("count_include_pad", 0i64)? != 0);
    let PoolWindow { mut whole, declared_pads, .. } = window;
    let counted_pads = if counts_overhang { &whole.pads } else { &declared_pads };
    let counts = count_include_pad && counted_pads.iter().any(|&pad| pad > 0);
    if !counts || *counted_pads == whole.pads || cx.graph.is_empty(x) {
        return cx.apply(average_pool(whole, counts), &[x]);
    }
    // The declared pads count and the overhang does not, so the first become real zeros.
    let (starts, ends) = declared_pads.split_at(whole.kernel.len());
    let pads = [&[0, 0], starts, &[0, 0], ends].concat();
    let padded = cx.apply(Pad { pads, mode: PadMode::Constant }, &[x])?;
    whole.pads.iter_mut().zip(&declared_pads).for_each(|(pad, declared)| *pad -= declared);
    cx.apply(average_pool(whole, false), &[padded])
}

/// The attribute `p`, which was a float in the first version.
fn norm_order(cx: &mut Lowering) -> Result<f64> {
    let p = if cx.opset < 2 { cx.attr("p", 2f32)?.into() } else { cx.attr("p", 2i64)? as f64 };
    ensure!(p > 0., "p must be positive, not {p}");
    Ok(p)
}

fn lower_lp(cx: &mut Lowering) -> Result<ValueId> {
    let (x, p) = (cx.input(0)?, norm_order(cx)?);
    let window = PoolWindow::read(cx, x)?;
    let x = window.crop(cx, x)?;
    let (taps, terms) = (window.whole.taps(), lp_terms(cx, x, p)?);
    let mean = cx.apply(average_pool(window.whole, true), &[terms])?;
    let sum = cx.with_scalar(Mul, mean, taps as f64)?;
    let (y, dtype) = (lp_root(cx, sum, p)?, cx.dtype(x));
    cx.cast(y, dtype)
}

/// Reduces the spatial axes of `x` with the operator that `reduce` makes of them.
fn pool_globally<O: Operator>(
    cx: &mut Lowering,
    x: ValueId,
    reduce: fn(Vec<usize>) -> O,
) -> Result<ValueId> {
    match cx.rank(x) {
        0 | 1 => bail!("{} must have a batch and channels", cx.ty(x)),
        2 => Ok(x),
        rank => cx.apply(reduce((2..rank).collect()), &[x]),
    }
}

onnx_ops! {
    "MaxPool" => lower_max,
    "AveragePool" => lower_average,
    "LpPool" => lower_lp,
    "GlobalMaxPool" => |cx| {
        let x = cx.input(0)?;
        pool_globally(cx, x, |axes| ReduceMax { axes, keepdims: true })
    },
    "GlobalAveragePool" => |cx| {
        let x = cx.input(0)?;
        pool_globally(cx, x, |axes| ReduceMean { axes, keepdims: true })
    },
    "GlobalLpPool" => |cx| {
        let (x, p) = (cx.input(0)?, norm_order(cx)?);
        let terms = lp_terms(cx, x, p)?;
        let sum = pool_globally(cx, terms, |axes| ReduceSum { axes, keepdims: true })?;
        let (y, dtype) = (lp_root(cx, sum, p)?, cx.dtype(x));
        cx.cast(y, dtype)
    },
}

constant_checks!("MaxPool" | "AveragePool" | "LpPool" => |cx| check_window(cx, None));

quant_rules!(Selects: MaxPool => |op, cx| {
    // No integer stands for the minus infinity of a window that meets only padding.
    let fits = op.pads.iter().zip(op.kernel_shape.iter().cycle()).all(|(pad, taps)| pad < taps);
    ensure!(fits, "a window may lie wholly in the padding");
    cx.moved(|ty, axis| (axis < 2).then(|| ty.clone()))
});

quant_rules!(Sums: AveragePool => |op, cx| {
    let AveragePool { kernel_shape, strides, dilations, pads, count_include_pad } = op;
    cx.unary(|input, output| {
        QAveragePool { kernel_shape, strides, dilations, pads, count_include_pad, input, output }
    })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn padding_and_ceil_mode_count_as_onnx_says() {
        let x = [tensor(&[1, 1, 4], &[-3f32, -6., -12., -4.])];
        let window = |size: i64, pads: [i64; 2]| {
            let attrs = Attrs::new().with("kernel_shape", vec![size]).with("strides", vec![2i64]);
            attrs.with("pads", pads.to_vec()).with("ceil_mode", true)
        };
        let dilated = window(2, [0, 0]).with("dilations", vec![2i64]);
        for (op, attrs, expected) in [
            ("MaxPool", window(3, [1, 1]), &[-3f32, -4., -4.][..]),
            ("MaxPool", window(2, [0, 1]), &[-3., -4.]),
            ("AveragePool", window(3, [1, 1]), &[-4.5, -22. / 3., -4.]),
            ("AveragePool", window(3, [1, 1]).with("count_include_pad", true), {
                &[-3., -22. / 3., -2.]
            }),
            ("AveragePool", dilated.with("count_include_pad", true), &[-7.5, -6.]),
            ("LpPool", window(3, [0, 0]).with("p", 1i64), &[21., 16.]),
            ("GlobalMaxPool", Attrs::new(), &[-3.]),
            ("GlobalLpPool", Attrs::new(), &[205f32.sqrt()]),
        ] {
            assert_close(
                &onnx(op, 19, attrs, &x).unwrap(),
                &tensor(&[1, 1, expected.len()], expected),
            );
        }
    }

    #[test]
    fn a_window_larger_than_the_input_gives_one_result_or_none() {
        let x = [tensor(&[1, 1, 2], &[3f32, 4.])];
        let window = |size: i64| {
            let attrs = Attrs::new().with("kernel_shape", vec![size]);
            attrs.with("strides", vec![4i64])
        };
        let counting = window(4).with("count_include_pad", true);
        for (op, opset, attrs, expected) in [
            ("MaxPool", 12, window(5), &[4f32][..]),
            ("MaxPool", 12, window(6), &[]),
            ("LpPool", 18, window(3), &[5.]),
            ("AveragePool", 11, window(4), &[3.5]),
            ("AveragePool", 11, counting.clone(), &[1.75]),
            ("AveragePool", 19, counting, &[3.5]),
        ] {
            let y = onnx(op, opset, attrs, &x).unwrap();
            assert_close(&y, &tensor(&[1, 1, expected.len()], expected));
        }
        assert_refused(onnx("MaxPool", 12, window(10), &x), "is 2, but the window spans 10");
    }

    #[test]
    fn a_huge_window_visits_only_the_input() {
        let attrs = Attrs::new().with("kernel_shape", vec![1i64 << 20; 2]);
        let attrs = attrs.with("pads", vec![(1i64 << 20) - 1, (1 << 20) - 1, 0, 0]);
        let x = tensor(&[1, 1, 1, 1], &[-5i8]);
        assert_eq!(onnx("MaxPool", 12, attrs, std::slice::from_ref(&x)), Ok(x));
    }

    #[test]
    fn one_axis_decomposes_to_two() {
        let window = Window::new(&[3], &[2], &[2], &[2, 1]);
        assert_decomposes(max_pool(window.clone()), &[varied(&[2, 9, 11])]);
        assert_decomposes(average_pool(window, false), &[varied(&[2, 9, 11])]);
    }
}
