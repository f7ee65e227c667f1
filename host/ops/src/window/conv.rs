//! Convolution.

use super::attributes::{check_window, kernel_of, padded_window};
use super::geometry::{Sliding, Window, decompose_1d, image_shape};
use crate::framework::prelude::*;
use crate::linear::matmul::product_work;
use crate::linear::product::{Matrix, add_product};
use crate::quantization::weights::Weights;

/// How many outputs' patches are unfolded at a time.
pub const PATCHES: usize = 256;
/// How many planes share one walk over a window's runs.
pub const PLANES: usize = 16;

impl Op for Conv {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=3;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let dtype = shape::same_float(inputs)?;
        let shape = conv_shape(self, inputs[0], inputs[1])?;
        require_bias(inputs.get(2).copied(), shape[1])?;
        Ok(vec![TensorType::new(dtype, shape)])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let kernel = Vec::from_iter(inputs[1][2..].iter().map(|size| size.pin() as usize));
        let window = Window::new(&kernel, &self.strides, &self.dilations, &self.pads);
        let mut shape = window.slid_sizes(&inputs[0]);
        shape[1] = inputs[1][0].clone();
        let fits =
            inputs[0][1].equals(&inputs[1][1] * self.group) && shape[1].is_multiple_of(self.group);
        // The third operand of a quantised convolution is a scale, with no axis or this one.
        (fits && inputs[2..].iter().flatten().all(|len| len.equals(&shape[1])))
            .then(|| vec![shape.clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (x, w, y) = (inputs[0], inputs[1], outputs[0].ty);
        with_float!(x.dtype, F => outputs[0].write(|sums: &mut [F]| {
            fill_with_bias(sums, y, inputs.get(2))?;
            add_convolution(self, [x.ty, w.ty, y], &x.numbers()?, &w.numbers()?, sums)
        }))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let Window { strides, dilations, pads, .. } = window(self, b.ty(inputs[1])).lifted();
        decompose_1d(b, inputs, Conv { strides, dilations, pads, group: self.group })
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        product_work(outputs[0], inputs[1].shape[1..].iter().product())
    }
}

core_ops!(Conv);

fn window(op: &Conv, weights: &TensorType) -> Window {
    Window::new(&weights.shape[2..], &op.strides, &op.dilations, &op.pads)
}

/// The shape of the convolution of `x` with `w`.
pub fn conv_shape(op: &Conv, x: &TensorType, w: &TensorType) -> Result<Vec<usize>> {
    let ((batch, channels, input), group) = (image_shape(x)?, op.group);
    ensure!(w.rank() == x.rank(), "the weight {w} and the input {x} differ in rank");
    let filters = w.shape[0];
    require_groups(filters, group)?;
    let taken = w.shape[1].saturating_mul(group);
    ensure!(taken == channels, "weight has {taken} input channels, input has {channels}");
    Ok([vec![batch, filters], window(op, w).positions(input)?].concat())
}

fn require_groups(filters: usize, group: usize) -> Result<()> {
    let fits = group > 0 && filters.is_multiple_of(group);
    ensure!(fits, "{filters} filters do not form {group} groups");
    Ok(())
}

/// The [constant check](crate::check_constants) of a convolution, given its operands' indices.
pub fn check_conv(cx: &mut Lowering, weights: usize, bias: Option<usize>) -> Result<()> {
    check_window(cx, Some(weights))?;
    let Some(weights) = cx.optional(weights)? else { return Ok(()) };
    let filters = cx.ty(weights).shape[0];
    require_groups(filters, cx.attr("group", 1)?)?;
    let bias = bias.map_or(Ok(None), |index| cx.optional(index))?;
    require_bias(bias.map(|bias| cx.ty(bias)), filters)
}

/// Fails unless a bias has one element for each of `filters`.
pub fn require_bias(bias: Option<&TensorType>, filters: usize) -> Result<()> {
    match bias {
        Some(bias) if bias.shape != [filters] => bail!("the bias is {bias}, not [{filters}]"),
        _ => Ok(()),
    }
}

/// Sets each channel of `y`, whose type is `ty`, to its bias or else to zero.
pub fn fill_with_bias<F: Float>(y: &mut [F], ty: &TensorType, bias: Option<&View>) -> Result<()> {
    let Some(bias) = bias else {
        y.fill(F::zero());
        return Ok(());
    };
    let planes = y.chunks_exact_mut(ty.shape[2..].iter().product());
    planes.zip(bias.numbers::<F>()?.iter().cycle()).for_each(|(plane, &bias)| plane.fill(bias));
    Ok(())
}

/// Adds the convolution of `x` with `w` to `y`. The three types come first.
pub fn add_convolution<F: Float>(
    op: &Conv,
    [x_type, w_type, y_type]: [&TensorType; 3],
    x: &[F],
    w: &[F],
    y: &mut [F],
) -> Result<()> {
    if x.is_empty() {
        return Ok(());
    }
    let sliding = window(op, w_type).slide(&x_type.shape[2..], &y_type.shape[2..]);
    let (filters, channels) = (w_type.shape[0] / op.group, w_type.shape[1]);
    if (filters, channels) == (1, 1) {
        add_depthwise(&sliding, x, w, y);
        return Ok(());
    }
    let depth = channels * sliding.taps;
    let images = x.chunks_exact(channels * sliding.inputs);
    let groups = images.zip(w.chunks_exact(filters * depth).cycle());
    for ((x, w), y) in groups.zip(y.chunks_exact_mut(filters * sliding.outputs)) {
        add_group(&sliding, x, Matrix::new(w, filters, depth), y)?;
    }
    Ok(())
}

/// Unfolds the patches of a few outputs at a time into columns, and multiplies by the filters.
fn add_group<F: Float>(sliding: &Sliding, x: &[F], filters: Matrix<F>, y: &mut [F]) -> Result<()> {
    let (depth, outputs) = (x.len() / sliding.inputs * sliding.taps, sliding.outputs);
    if sliding.is_pointwise() {
        return add_product(filters, Matrix::new(x, depth, outputs), y, outputs);
    }
    for start in (0..outputs).step_by(PATCHES) {
        let width = PATCHES.min(outputs - start);
        let mut patches = Temporary::<F>::zeros(depth * width)?;
        let blocks = patches.chunks_mut(PLANES * sliding.taps * width);
        for (planes, patches) in x.chunks(PLANES * sliding.inputs).zip(blocks) {
            sliding.for_each_run(start..start + width, &mut |run| {
                let rows = patches.chunks_mut(sliding.taps * width);
                for (plane, rows) in planes.chunks(sliding.inputs).zip(rows) {
                    run.gather(plane, &mut rows[run.tap * width + run.output - start..], |_, x| x);
                }
            });
        }
        add_product(filters, Matrix::new(&patches, depth, width), &mut y[start..], outputs)?;
    }
    Ok(())
}

fn add_depthwise<F: Float>(sliding: &Sliding, x: &[F], w: &[F], y: &mut [F]) {
    let &Sliding { inputs, outputs, taps, .. } = sliding;
    let channels = w.len() / taps;
    for (x, y) in x.chunks(channels * inputs).zip(y.chunks_mut(channels * outputs)) {
        let blocks = x.chunks(PLANES * inputs).zip(w.chunks(PLANES * taps));
        for ((x, w), y) in blocks.zip(y.chunks_mut(PLANES * outputs)) {
            sliding.for_each_run(0..outputs, &mut |run| {
                for ((x, w), y) in x.chunks(inputs).zip(w.chunks(taps)).zip(y.chunks_mut(outputs)) {
                    let weight = w[run.tap];
                    run.gather(x, &mut y[run.output..], |sum, x| sum + weight * x);
                }
            });
        }
    }
}

/// The attributes of an ONNX convolution of `x` with `weights`.
pub fn read_conv(cx: &mut Lowering, x: ValueId, weights: ValueId) -> Result<Conv> {
    let kernel = kernel_of(cx, weights)?;
    let (Window { strides, dilations, pads, .. }, _) = padded_window(cx, x, kernel)?;
    Ok(Conv { strides, dilations, pads, group: cx.attr("group", 1)? })
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, weights) = (cx.input(0)?, cx.input(1)?);
    let op = read_conv(cx, x, weights)?;
    cx.forward(op)
}

fn lower_causal(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let (x, weights, bias) = (cx.input(0)?, cx.input(1)?, cx.optional(2)?);
    let (&[batch, channels, len], &[_, 1, taps]) = (&cx.shape(x)[..], &cx.shape(weights)[..])
    else {
        bail!("expected [B, C, L] and [C, 1, K], found {} and {}", cx.ty(x), cx.ty(weights));
    };
    let dilation = if cx.opset >= 29 { cx.attr("dilation", 1)? } else { 1 };
    let window = Window::new(&[taps], &[1], &[dilation], &[0, 0]);
    window.check(1)?;
    let state = [batch, channels, window.span(0) - 1];
    let padded = match cx.optional(3)? {
        Some(past) if cx.shape(past) != state => {
            bail!("past_state is {}, not {state:?}", cx.ty(past))
        }
        Some(past) => cx.concat(&[past, x], 2)?,
        None => {
            cx.apply(Pad { pads: vec![0, 0, state[2], 0, 0, 0], mode: PadMode::Constant }, &[x])?
        }
    };
    let Window { strides, dilations, pads, .. } = window;
    let operands: Vec<_> = [padded, weights].into_iter().chain(bias).collect();
    let op = Conv { strides, dilations, pads, group: channels };
    let y = if cx.ty(x).elements() == 0 { x } else { cx.apply(op, &operands)? };
    let y = match &*cx.attr("activation", "none".to_owned())? {
        "none" => y,
        "silu" | "swish" => cx.apply(Swish { alpha: 1. }, &[y])?,
        other => bail!("activation `{other}` is not none, silu or swish"),
    };
    Ok(vec![y, cx.narrow(padded, 2, len, state[2])?])
}

onnx_ops! {
    "Conv" => lower; learns 1..3,
    "CausalConvWithState" => lower_causal,
}

constant_checks!("Conv" => |cx| check_conv(cx, 1, Some(2)));

quant_rules!(Sums: Conv => |Conv { strides, dilations, pads, group }, cx| {
    let (x, w, bias) = (cx.operand(0), cx.operand(1), cx.real_operand(2)?);
    let weights = Weights { channels: cx.result_channels(), w, axis: 0, bias };
    weights.apply(cx, &x, |input, output| QConv { strides, dilations, pads, group, input, output })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn ints(name: &str, values: &[i64]) -> Attrs {
        Attrs::new().with(name, values.to_vec())
    }

    #[test]
    fn windows_follow_their_attributes() {
        let inputs = [tensor(&[1, 1, 4], &[1f32, 2., 3., 4.]), tensor(&[1, 1, 2], &[10f32, 1.])];
        let auto_pad = |mode: &str| Attrs::new().with("auto_pad", mode.to_owned());
        for (attrs, expected) in [
            (Attrs::new(), &[12f32, 23., 34.][..]),
            (ints("strides", &[2]), &[12., 34.]),
            (ints("dilations", &[2]), &[13., 24.]),
            (ints("pads", &[2, 0]), &[0., 1., 12., 23., 34.]),
            (auto_pad("SAME_UPPER"), &[12., 23., 34., 40.]),
            (auto_pad("SAME_LOWER"), &[1., 12., 23., 34.]),
        ] {
            let y = onnx("Conv", 11, attrs, &inputs).unwrap();
            assert_close(&y, &tensor(&[1, 1, expected.len()], expected));
        }
    }

    #[test]
    fn groups_see_only_their_channels() {
        let x = tensor(&[1, 4, 2, 1], &[1f32, 2., 3., 4., 5., 6., 7., 8.]);
        let w = tensor(&[2, 2, 2, 1], &[1f32, 1., 1., 1., 1., 0., 0., -1.]);
        let y =
            onnx("Conv", 11, Attrs::new().with("group", 2i64), &[x, w, tensor(&[2], &[0.5f32; 2])]);
        assert_close(&y.unwrap(), &tensor(&[1, 2, 1, 1], &[10.5f32, -2.5]));
    }

    #[test]
    fn one_axis_decomposes_to_two() {
        let op = Conv { strides: vec![2], dilations: vec![3], pads: vec![4, 1], group: 1 };
        assert_decomposes(op, &[varied(&[2, 3, 600]), varied(&[5, 3, 2]), varied(&[5])]);
    }

    #[test]
    fn hostile_attributes_are_errors() {
        for (attrs, message) in [
            (ints("strides", &[0]), "strides [0] must lie between 1 and"),
            (ints("pads", &[i64::MAX, 0]), "must lie between 0 and"),
            (ints("pads", &[-1, 0]), "-1 is negative"),
            (ints("dilations", &[9]), "the window spans 10"),
            (Attrs::new().with("group", 0i64), "do not form 0 groups"),
        ] {
            let error = onnx("Conv", 11, attrs, &[varied(&[1, 1, 4]), varied(&[1, 1, 2])]);
            assert!(error.unwrap_err().message().contains(message), "{message}");
        }
    }

    #[test]
    fn a_causal_convolution_carries_its_history() {
        let inputs = [tensor(&[1, 1, 1], &[2f32]), tensor(&[1, 1, 3], &[100f32, 10., 1.])];
        let results = run_onnx(("CausalConvWithState", 27), Attrs::new(), &inputs, 2).unwrap();
        assert_eq!(results, [tensor(&[1, 1, 1], &[2f32]), tensor(&[1, 1, 2], &[0f32, 2.])]);
    }
}
