//! Transposed convolution.

use super::attributes::{AutoPad, check_window, explicit_window, kernel_of, list};
use super::conv::{PATCHES, fill_with_bias, require_bias};
use super::geometry::{Sliding, Window, decompose_1d, image_shape};
use crate::framework::prelude::*;
use crate::linear::matmul::product_work;
use crate::linear::product::{Matrix, add_product};
use crate::quantization::weights::Weights;

impl Op for ConvTranspose {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=3;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (dtype, x, w) = (shape::same_float(inputs)?, inputs[0], inputs[1]);
        let ((batch, channels, input), group) = (image_shape(x)?, self.group);
        ensure!(w.rank() == x.rank(), "the weight {w} and the input {x} differ in rank");
        let taken = w.shape[0];
        ensure!(taken == channels, "weight has {taken} input channels, input has {channels}");
        ensure!(
            group > 0 && channels % group == 0,
            "{channels} channels do not form {group} groups"
        );
        let filters = w.shape[1].saturating_mul(group);
        require_bias(inputs.get(2).copied(), filters)?;
        let output = unfolded_shape(&window(self, w), input, &self.output_padding)?;
        Ok(vec![TensorType::new(dtype, [vec![batch, filters], output].concat())])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let kernel = Vec::from_iter(inputs[1][2..].iter().map(|size| size.pin() as usize));
        let window = Window::new(&kernel, &self.strides, &self.dilations, &self.pads);
        let covered = |(axis, size): (usize, &Size)| {
            let reach = (size - 1) * self.strides[axis] + window.span(axis);
            reach + self.output_padding[axis] - window.padding(axis)
        };
        let leading = [inputs[0][0].clone(), &inputs[1][1] * self.group];
        let fits = inputs[0][1].equals(&inputs[1][0]) && inputs[0][1].is_multiple_of(self.group);
        (fits && inputs.get(2).is_none_or(|bias| bias[0].equals(&leading[1]))).then_some(())?;
        Some(vec![
            leading.into_iter().chain(inputs[0][2..].iter().enumerate().map(covered)).collect(),
        ])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => convolve::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let Window { strides, dilations, pads, .. } = window(self, b.ty(inputs[1])).lifted();
        let (output_padding, group) = ([&[0], &*self.output_padding].concat(), self.group);
        decompose_1d(b, inputs, ConvTranspose { strides, dilations, pads, output_padding, group })
    }

    fn products(&self, inputs: &[&TensorType], _outputs: &[&TensorType]) -> u64 {
        product_work(inputs[0], inputs[1].shape[1..].iter().product())
    }
}

core_ops!(ConvTranspose);

fn window(op: &ConvTranspose, weights: &TensorType) -> Window {
    Window::new(&weights.shape[2..], &op.strides, &op.dilations, &op.pads)
}

/// The shape that a window covers when it stops `input` times, with `extra` at the end.
pub fn unfolded_shape(window: &Window, input: &[usize], extra: &[usize]) -> Result<Vec<usize>> {
    window.check(input.len())?;
    ensure!(extra.len() == input.len(), "output_padding {extra:?} must have {} items", input.len());
    let size = |axis: usize| {
        let reach = (input[axis] as i128 - 1) * window.strides[axis] as i128;
        let size = reach + window.span(axis) as i128 + extra[axis] as i128;
        let size = size - window.padding(axis) as i128;
        usize::try_from(size).map_err(|_| error!("spatial axis {axis} would have {size} elements"))
    };
    (0..input.len()).map(size).collect()
}

fn convolve<F: Float>(op: &ConvTranspose, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let (x, w, y_type) = (inputs[0], inputs[1], output.ty);
    // The window is that of the convolution from the result back to `x`.
    let sliding = window(op, &w).slide(&y_type.shape[2..], &x.shape[2..]);
    let (channels, filters) = (w.shape[0] / op.group, w.shape[1]);
    let (x, w) = (x.numbers::<F>()?, w.numbers::<F>()?);
    output.write(|y: &mut [F]| {
        fill_with_bias(y, y_type, inputs.get(2))?;
        if x.is_empty() {
            return Ok(());
        }
        let depth = filters * sliding.taps;
        let images = x.chunks_exact(channels * sliding.outputs);
        let groups = images.zip(w.chunks_exact(channels * depth).cycle());
        for ((x, w), y) in groups.zip(y.chunks_exact_mut(filters * sliding.inputs)) {
            add_group(&sliding, x, Matrix::new(w, channels, depth).transposed(), y)?;
        }
        Ok(())
    })
}

/// Computes the patches of a few inputs at a time, and adds each to its place.
fn add_group<F: Float>(sliding: &Sliding, x: &[F], w: Matrix<F>, y: &mut [F]) -> Result<()> {
    let (depth, stops) = (y.len() / sliding.inputs * sliding.taps, sliding.outputs);
    for start in (0..stops).step_by(PATCHES) {
        let width = PATCHES.min(stops - start);
        let mut patches = Temporary::<F>::zeros(depth * width)?;
        let columns = Matrix::new(&x[start..], x.len() / stops, width).with_row_step(stops);
        add_product(w, columns, &mut patches, width)?;
        sliding.for_each_run(start..start + width, &mut |run| {
            let rows = patches.chunks(sliding.taps * width);
            for (rows, plane) in rows.zip(y.chunks_mut(sliding.inputs)) {
                run.scatter(&rows[run.tap * width + run.output - start..], plane);
            }
        });
    }
    Ok(())
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, weights) = (cx.input(0)?, cx.input(1)?);
    let (rank, kernel) = (image_shape(cx.hint(x))?.2.len(), kernel_of(cx, weights)?);
    let auto_pad = AutoPad::read(cx)?;
    let mut window = explicit_window(cx, kernel, rank)?;
    let mut output_padding = list(cx, "output_padding", vec![0; rank])?;
    let mut given = list(cx, "output_shape", Vec::new())?;
    if given.is_empty() && auto_pad.is_same() {
        let axes = cx.ty(x).shape[2..].iter().zip(&window.strides);
        given = axes.map(|(&size, &step)| size.saturating_mul(step)).collect();
    }
    if auto_pad != AutoPad::NotSet || !given.is_empty() {
        window.pads.fill(0);
    }
    if !given.is_empty() {
        // Some exporters list the batch and the channels too.
        let wanted = if given.len() == rank + 2 { &given[2..] } else { &given };
        ensure!(wanted.len() == rank, "output_shape {given:?} must have {rank} items");
        for (axis, full) in
            unfolded_shape(&window, &cx.ty(x).shape[2..], &output_padding)?.into_iter().enumerate()
        {
            auto_pad.spread(full.saturating_sub(wanted[axis]), axis, &mut window);
            output_padding[axis] += wanted[axis].saturating_sub(full);
        }
    }
    let (Window { strides, dilations, pads, .. }, group) = (window, cx.attr("group", 1)?);
    cx.forward(ConvTranspose { strides, dilations, pads, output_padding, group })
}

onnx_ops!("ConvTranspose" => lower; learns 1..3);
constant_checks!("ConvTranspose" => |cx| check_window(cx, Some(1)));

quant_rules!(Sums: ConvTranspose => |op, cx| {
    let ConvTranspose { strides, dilations, pads, output_padding, group } = op;
    let (x, w, bias) = (cx.operand(0), cx.operand(1), cx.real_operand(2)?);
    // The scales along axis 1 repeat for each group.
    let weights = Weights { channels: cx.result_channels(), w, axis: 1, bias };
    weights.apply(cx, &x, |input, output| {
        QConvTranspose { strides, dilations, pads, output_padding, group, input, output }
    })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_output_is_cut_and_extended_as_asked() {
        let inputs = [tensor(&[1, 1, 2], &[1f32, 10.]), tensor(&[1, 1, 3], &[1f32, 2., 3.])];
        let attrs = || Attrs::new().with("strides", vec![2i64]);
        for (attrs, expected) in [
            (attrs(), &[1f32, 2., 13., 20., 30.][..]),
            (attrs().with("pads", vec![1i64, 2]), &[2., 13.]),
            (attrs().with("output_padding", vec![1i64]), &[1., 2., 13., 20., 30., 0.]),
            (attrs().with("output_shape", vec![6i64]), &[1., 2., 13., 20., 30., 0.]),
            (attrs().with("output_shape", vec![4i64]), &[2., 13., 20., 30.]),
            (attrs().with("auto_pad", "SAME_UPPER".to_owned()), &[1., 2., 13., 20.]),
        ] {
            let y = onnx("ConvTranspose", 11, attrs, &inputs).unwrap();
            assert_close(&y, &tensor(&[1, 1, expected.len()], expected));
        }
    }

    #[test]
    fn one_axis_decomposes_to_two() {
        let (strides, dilations, output_padding) = (vec![3], vec![2], vec![1]);
        let op = ConvTranspose { strides, dilations, pads: vec![2, 1], output_padding, group: 2 };
        assert_decomposes(op, &[varied(&[2, 4, 300]), varied(&[4, 3, 2]), varied(&[6])]);
    }
}
