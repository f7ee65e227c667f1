//! Pooling over regions of interest.

use std::ops::Range;

use crate::framework::prelude::*;

/// The most samples along one side of a bin.
const MAX_SAMPLES: usize = 4096;

impl Op for RoiAlign {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let y = pooled_type(inputs, 4, &[self.output_height, self.output_width])?;
        let expected = TensorType::new(DType::I64, [y.shape[0]]);
        ensure!(*inputs[2] == expected, "the batch indices are {}, not {expected}", inputs[2]);
        Ok(vec![y])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => align::<F>(self, inputs, &mut outputs[0]))
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        let mode = if self.half_pixel { "half_pixel" } else { "output_half_pixel" };
        node.attrs.remove("half_pixel");
        node.attrs = node.attrs.clone().with("coordinate_transformation_mode", mode.to_owned());
        Ok(())
    }
}

impl Op for MaxRoiPool {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=2;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(vec![pooled_type(inputs, 5, &self.pooled_shape)?])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => max_pool::<F>(self, inputs, &mut outputs[0]))
    }
}

core_ops!(RoiAlign, MaxRoiPool);

/// The type of `bins` for each channel of each region, which has `columns` numbers.
fn pooled_type(inputs: &[&TensorType], columns: usize, bins: &[usize]) -> Result<TensorType> {
    shape::same_float(&inputs[..2])?;
    let (x, regions) = (inputs[0], inputs[1]);
    ensure!(x.rank() == 4 && !x.shape[2..].contains(&0), "{x} is not a batch of images");
    let fits = regions.rank() == 2 && regions.shape[1] == columns;
    ensure!(fits, "the regions are {regions}, not [R, {columns}]");
    ensure!(bins.len() == 2 && !bins.contains(&0), "{bins:?} is not a positive height and width");
    Ok(x.with_shape([regions.shape[0], x.shape[1], bins[0], bins[1]]))
}

/// The channels of one sample of `x`, whose shape is `shape`.
fn planes<'a, F>(
    x: &'a [F],
    shape: &[usize],
    sample: i64,
) -> Result<std::slice::ChunksExact<'a, F>> {
    let (batch, plane) = (shape[0], shape[2] * shape[3]);
    ensure!(
        (0..batch as i64).contains(&sample),
        "batch index {sample} is out of range for {batch} samples"
    );
    Ok(x[sample as usize * shape[1] * plane..][..shape[1] * plane].chunks_exact(plane))
}

/// One side of a region of a [`RoiAlign`].
struct Side<F> {
    start: F,
    bin: F,
    samples: usize,
    /// The size of the image along it.
    size: usize,
}

impl<F: Float> Side<F> {
    fn new(op: &RoiAlign, ends: [F; 2], bins: usize, size: usize) -> Result<Self> {
        let shift = F::of(if op.half_pixel { 0.5 } else { 0. });
        let [start, end] = ends.map(|end| end * F::of(op.spatial_scale.into()) - shift);
        let len = if op.half_pixel { end - start } else { (end - start).max(F::one()) };
        let bin = len / F::of(bins as f64);
        let samples =
            if op.sampling_ratio > 0 { op.sampling_ratio } else { bin.ceil().as_f64() as usize };
        ensure!(
            samples <= MAX_SAMPLES,
            "a bin of the region {ends:?} takes more than {MAX_SAMPLES} samples"
        );
        Ok(Self { start, bin, samples, size })
    }

    /// The two neighbours of each sample in a bin with their weights, which are zero outside.
    fn samples(&self, bin: usize) -> impl Iterator<Item = [(usize, F); 2]> {
        let (start, last) = (self.start + F::of(bin as f64) * self.bin, self.size - 1);
        (0..self.samples).map(move |i| {
            let at =
                (start + F::of(i as f64 + 0.5) * self.bin / F::of(self.samples as f64)).as_f64();
            if !(-1.0..=self.size as f64).contains(&at) {
                return [(0, F::zero()); 2];
            }
            let at = at.clamp(0., last as f64);
            [(at as usize, F::of(1. - at.fract())), (last.min(at as usize + 1), F::of(at.fract()))]
        })
    }
}

fn align<F: Float>(op: &RoiAlign, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let (x, regions, shape) =
        (inputs[0].numbers::<F>()?, inputs[1].numbers::<F>()?, &inputs[0].shape);
    let bins = op.output_height * op.output_width;
    output.write(|y: &mut [F]| {
        let regions = regions.chunks_exact(4).zip(inputs[2].raw::<i64>());
        for ((region, &sample), y) in regions.zip(y.chunks_exact_mut(shape[1] * bins)) {
            let planes = planes(&x, shape, sample)?;
            let down = Side::new(op, [region[1], region[3]], op.output_height, shape[2])?;
            let across = Side::new(op, [region[0], region[2]], op.output_width, shape[3])?;
            let count = down.samples * across.samples;
            y.fill(if op.mode == RoiPooling::Max && count > 0 { F::LOWEST } else { F::zero() });
            for bin in 0..bins {
                let columns = || across.samples(bin % op.output_width);
                let pairs = down
                    .samples(bin / op.output_width)
                    .flat_map(|row| columns().map(move |c| (row, c)));
                for (rows, columns) in pairs {
                    let corners =
                        rows.map(|(i, u)| columns.map(|(j, v)| (i * shape[3] + j, u * v)));
                    for (x, y) in planes.clone().zip(y[bin..].iter_mut().step_by(bins)) {
                        let terms = corners.as_flattened().iter().map(|&(i, weight)| weight * x[i]);
                        *y = terms
                            .fold(*y, if op.mode == RoiPooling::Max { F::larger } else { F::plus });
                    }
                }
            }
            if op.mode == RoiPooling::Average {
                y.iter_mut().for_each(|y| *y /= F::of(count.max(1) as f64));
            }
        }
        Ok(())
    })
}

/// The elements that one of `bins` covers, along a side whose two ends both count.
fn covered([first, last]: [f32; 2], bin: usize, bins: usize, size: usize) -> Range<usize> {
    let len = (last - first + 1.).max(1.) / bins as f32;
    let [start, end] = [(bin as f32 * len).floor(), ((bin + 1) as f32 * len).ceil()];
    size.min((first + start) as usize)..size.min((first + end) as usize)
}

fn max_pool<F: Float>(op: &MaxRoiPool, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let (x, regions, shape) =
        (inputs[0].numbers::<F>()?, inputs[1].numbers::<f32>()?, &inputs[0].shape);
    let (height, width) = (op.pooled_shape[0], op.pooled_shape[1]);
    output.write(|y: &mut [F]| {
        for (region, y) in
            regions.chunks_exact(5).zip(y.chunks_exact_mut(shape[1] * height * width))
        {
            let ends = |i: usize| [i, i + 2].map(|i| (region[i] * op.spatial_scale).round());
            for (x, y) in
                planes(&x, shape, region[0] as i64)?.zip(y.chunks_exact_mut(height * width))
            {
                for (bin, y) in y.iter_mut().enumerate() {
                    let rows = covered(ends(2), bin / width, height, shape[2]);
                    let columns = covered(ends(1), bin % width, width, shape[3]);
                    let elements =
                        rows.flat_map(|i| columns.clone().map(move |j| x[i * shape[3] + j]));
                    *y = elements.reduce(F::larger).unwrap_or(F::zero());
                }
            }
        }
        Ok(())
    })
}

fn lower_align(cx: &mut Lowering) -> Result<ValueId> {
    let coordinates = match cx.opset {
        ..16 => "output_half_pixel".to_owned(),
        _ => cx.attr("coordinate_transformation_mode", "half_pixel".to_owned())?,
    };
    let op = RoiAlign {
        mode: cx.attr("mode", RoiPooling::Average)?,
        output_height: cx.attr("output_height", 1)?,
        output_width: cx.attr("output_width", 1)?,
        sampling_ratio: cx.attr("sampling_ratio", 0i64)?.max(0) as usize,
        spatial_scale: cx.attr("spatial_scale", 1.)?,
        half_pixel: match &*coordinates {
            "half_pixel" => true,
            "output_half_pixel" => false,
            other => bail!("coordinates `{other}` are not half_pixel or output_half_pixel"),
        },
    };
    cx.forward(op)
}

onnx_ops! {
    "RoiAlign" => lower_align,
    "MaxRoiPool" => |cx| {
        let pooled_shape = cx.required_attr("pooled_shape")?;
        let spatial_scale = cx.attr("spatial_scale", 1.)?;
        cx.forward(MaxRoiPool { pooled_shape, spatial_scale })
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn image() -> Tensor {
        tensor(&[1, 1, 2, 3], &[0f32, 1., 2., 10., 11., 12.])
    }

    #[test]
    fn regions_shift_by_half_an_element_since_opset_16() {
        let align = |opset, right: f32, sample: i64| {
            let inputs = [image(), tensor(&[1, 4], &[1., 0., right, 1.]), tensor(&[1], &[sample])];
            onnx("RoiAlign", opset, Attrs::new(), &inputs)
        };
        assert_close(&align(10, 2., 0).unwrap(), &tensor(&[1, 1, 1, 1], &[6.5f32]));
        assert_close(&align(16, 2., 0).unwrap(), &tensor(&[1, 1, 1, 1], &[1f32]));
        assert!(align(16, 2., 1).unwrap_err().message().contains("batch index 1 is out of range"));
        assert!(align(16, 1e30, 0).unwrap_err().message().contains("more than 4096 samples"));
    }

    #[test]
    fn a_bin_outside_the_image_is_zero() {
        let inputs = [image(), tensor(&[1, 5], &[0f32, 0., 0., 5., 1.])];
        let y = onnx("MaxRoiPool", 22, Attrs::new().with("pooled_shape", vec![1i64, 3]), &inputs);
        assert_eq!(y, Ok(tensor(&[1, 1, 1, 3], &[11f32, 12., 0.])));
    }
}
