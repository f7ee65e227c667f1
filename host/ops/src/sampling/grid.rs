//! Sampling at the points of a grid, and the grid of an affine map.

use crate::framework::prelude::*;
use crate::window::geometry::image_shape;

/// The most spatial axes. A point has up to four neighbours along each.
const MAX_AXES: usize = 8;

impl Op for GridSample {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (x, grid) = (inputs[0], inputs[1]);
        let (batch, channels, image) = image_shape(x)?;
        shape::same_float(&[grid])?;
        let axes = image.len();
        ensure!(axes <= MAX_AXES, "{x} has more than {MAX_AXES} spatial axes");
        let fits =
            grid.rank() == x.rank() && (grid.shape[0], grid.shape[axes + 1]) == (batch, axes);
        ensure!(fits, "the grid {grid} does not fit {x}");
        let y = x.with_shape([&[batch, channels], &grid.shape[1..=axes]].concat());
        ensure!(x.elements() > 0 || y.shape.contains(&0), "the empty {x} cannot be sampled");
        Ok(vec![y])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let wide = inputs[0].dtype.is_integer() || inputs.iter().any(|x| x.dtype == DType::F64);
        let run = if wide { sample::<f64> } else { sample::<f32> };
        run(self, inputs, &mut outputs[0])
    }
}

core_ops!(GridSample);

/// The element that stands at `index` on an axis of `size`, unless zero does.
fn resolve(op: &GridSample, index: i64, size: i64) -> Option<i64> {
    match op.padding_mode {
        _ if (0..size).contains(&index) => Some(index),
        GridPadding::Zeros => None,
        GridPadding::Border => Some(index.clamp(0, size - 1)),
        GridPadding::Reflection => {
            // With aligned corners the mirrors stand on the outer elements, which are not repeated.
            let repeated = i64::from(!op.align_corners);
            let period = (2 * (size - 1 + repeated)).max(1);
            let phase = index.rem_euclid(period);
            Some(if phase < size { phase } else { period - repeated - phase })
        }
    }
}

/// The indices and weights of the neighbours of a coordinate, along an axis of `size`.
fn neighbours<F: Float>(
    op: &GridSample,
    coordinate: F,
    size: usize,
) -> impl Iterator<Item = (usize, F)> {
    let (one, two, len) = (F::one(), F::of(2.), F::of(size as f64));
    let position = match op.align_corners {
        true => (coordinate + one) / two * (len - one),
        false => ((coordinate + one) * len - one) / two,
    };
    let position = position.as_f64().clamp(-1e15, 1e15);
    let (position, steps) = match op.mode {
        Interpolation::Nearest => (position.round_ties_even(), 0..=0),
        Interpolation::Linear => (position, 0..=1),
        Interpolation::Cubic => (position, -1..=2),
    };
    steps.filter_map(move |step| {
        let index = position.floor() as i64 + step;
        let weight = F::of(op.mode.weight(-0.75, index as f64 - position));
        Some((resolve(op, index, size as i64)? as usize, weight))
    })
}

fn sample<F: Float>(op: &GridSample, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let (_, channels, image) = image_shape(inputs[0].ty)?;
    let (plane, points) = (image.iter().product(), output.shape[2..].iter().product::<usize>());
    let (x, grid) = (inputs[0].numbers::<F>()?, inputs[1].numbers::<F>()?);
    let (mut taps, mut outer) = (Vec::new(), Vec::new());
    output.write(|y: &mut [F]| {
        for (index, point) in grid.chunks_exact(image.len()).enumerate() {
            taps.clear();
            taps.push((0, F::one()));
            for (&coordinate, &size) in point.iter().rev().zip(image) {
                std::mem::swap(&mut taps, &mut outer);
                taps.clear();
                for (i, weight) in neighbours(op, coordinate, size) {
                    taps.extend(outer.iter().map(|&(at, own)| (at * size + i, own * weight)));
                }
            }
            let (first, at) = (index / points * channels, index % points);
            for (c, x) in (first..first + channels).zip(x[first * plane..].chunks_exact(plane)) {
                y[c * points + at] = taps.iter().fold(F::zero(), |sum, &(i, w)| sum + w * x[i]);
            }
        }
        Ok(())
    })
}

fn lower_sample(cx: &mut Lowering) -> Result<ValueId> {
    let mode = match &*cx.attr("mode", "linear".to_owned())? {
        "nearest" => Interpolation::Nearest,
        "linear" | "bilinear" => Interpolation::Linear,
        "cubic" | "bicubic" => Interpolation::Cubic,
        other => bail!("mode `{other}` is not nearest, linear or cubic"),
    };
    let padding_mode = cx.attr("padding_mode", GridPadding::Zeros)?;
    let align_corners = cx.attr("align_corners", false)?;
    cx.forward(GridSample { mode, padding_mode, align_corners })
}

fn lower_affine(cx: &mut Lowering) -> Result<ValueId> {
    let (theta, size) = (cx.input(0)?, shape::sizes(&cx.ints(1)?)?);
    let align_corners = cx.attr("align_corners", false)?;
    ensure!(matches!(size.len(), 4 | 5), "size {size:?} must have four or five items");
    let (batch, image, axes) = (size[0], &size[2..], size.len() - 2);
    ensure!(
        cx.shape(theta) == [batch, axes, axes + 1],
        "theta {} does not fit size {size:?}",
        cx.ty(theta)
    );
    let (wide, result) = (cx.widen(theta)?, [&[batch], image, &[axes]].concat());
    cx.ty(theta).with_shape(&*result).check_limits()?;
    // Each row holds a point's coordinates from the last axis to the first, and a one.
    let strides = shape::strides(image);
    let coordinate = |i: usize| {
        let Some(axis) = (axes - 1).checked_sub(i % (axes + 1)) else { return 1. };
        let (at, len) = (i / (axes + 1) / strides[axis] as usize % image[axis], image[axis] as f64);
        match align_corners {
            true => 2. * at as f64 / (len - 1.).max(1.) - 1.,
            false => (2. * at as f64 + 1.) / len - 1.,
        }
    };
    let points = tabulate(cx.ty(wide).with_shape([image.iter().product(), axes + 1]), coordinate)?;
    let operands = [cx.constant(points), cx.transpose(wide, [0, 2, 1])?];
    let grid = cx.apply(MatMul, &operands)?;
    let grid = cx.reshape(grid, result)?;
    cx.cast_like(grid, theta)
}

onnx_ops! {
    "GridSample" => lower_sample,
    "AffineGrid" => lower_affine,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn padding_decides_what_lies_past_the_edge() {
        let inputs = [tensor(&[1, 1, 2], &[4f32, 8.]), tensor(&[1, 3, 1], &[0f32, 1., -2.5])];
        for (padding, align_corners, expected) in [
            (GridPadding::Zeros, false, [6f32, 4., 0.]),
            (GridPadding::Zeros, true, [6., 8., 1.]),
            (GridPadding::Border, false, [6., 8., 4.]),
            (GridPadding::Reflection, false, [6., 8., 8.]),
            (GridPadding::Reflection, true, [6., 8., 7.]),
        ] {
            let attrs =
                Attrs::new().with("padding_mode", padding).with("align_corners", align_corners);
            assert_close(
                &onnx("GridSample", 20, attrs, &inputs).unwrap(),
                &tensor(&[1, 1, 3], &expected),
            );
        }
    }

    #[test]
    fn an_affine_grid_lists_the_last_axis_first() {
        let theta = tensor(&[1, 2, 3], &[2f32, 0., 0., 0., 1., 5.]);
        let grid = onnx("AffineGrid", 20, Attrs::new(), &[theta, tensor(&[4], &[1i64, 1, 1, 2])]);
        assert_close(&grid.unwrap(), &tensor(&[1, 1, 2, 2], &[-1f32, 5., 1., 5.]));
    }
}
