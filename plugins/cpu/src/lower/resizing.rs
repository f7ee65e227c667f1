//! Resize, of the last one or two axes of an image.

use tenon_plugin_api::ops::{self, Interpolation, ResizedAxis};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ensure, register};

use super::{Builder, rule};
use crate::kernels::resize::{Filter, Resize};
use crate::tensor::Tensor;

/// The kernel holds a table of the neighbours along each axis.
const LONGEST_AXIS: usize = 1 << 22;

fn resize(
    builder: &mut Builder,
    op: &ops::Resize,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (x, axes) = (&operands[0], ResizedAxis::changing(op, &operands[0].shape));
    let is_image = (3..=4).contains(&x.rank()) && axes.iter().all(|axis| axis.index >= 2);
    ensure!(is_image, "only the height and the width of an image are supported");
    let longest = x.shape[2..].iter().chain(&op.sizes[2..]).max();
    ensure!(longest <= Some(&LONGEST_AXIS), "an axis is longer than {LONGEST_AXIS}");
    ensure!(op.roi.is_empty(), "cropping is not supported");
    let selects = op.mode == Interpolation::Nearest;
    ensure!(selects || x.dtype == DType::F32, "interpolating {} is not supported", x.dtype);
    let filter = |index: usize| match axes.iter().find(|axis| axis.index == index) {
        Some(axis) => Filter::of(axis),
        None => Filter::identity(x.shape[index]),
    };
    let (image, [down, across]) = match x.rank() {
        3 => (x.with_axis(2), [Filter::identity(1), filter(2)]),
        _ => (x.clone(), [filter(2), filter(3)]),
    };
    let [images, channels, height] = [0, 1, 2].map(|axis| image.shape[axis]);
    let result = if builder.is_output(node.output(0)) && down.results() >= 2 * height {
        // An output is plain. Transposing it costs least before it grows, and then a row of a plane
        // serves as the channels of a pixel.
        let wide = resample(builder, &image, [Filter::identity(height), across]);
        let wide = builder.dense(&wide, &Layout::plain());
        let planes = builder.reshape(&wide, &[images * channels, 1, height, wide.shape[3]]);
        resample(builder, &planes.permuted(&[0, 3, 1, 2]), [Filter::identity(1), down])
            .permuted(&[0, 2, 3, 1])
    } else {
        resample(builder, &image, [down, across])
    };
    Ok(if result.shape[..] == op.sizes { result } else { builder.reshape(&result, &op.sizes) })
}

fn resample(builder: &mut Builder, image: &Tensor, filters: [Filter; 2]) -> Tensor {
    let image = builder.contiguous(image, 1);
    let shape = [image.shape[0], image.shape[1], filters[0].results(), filters[1].results()];
    let result = builder.allocate(image.dtype, &shape, &Layout::channels_last(4));
    builder.produce(Resize::new(&builder.machine, filters, &image), &[image], result)
}

register!(Builder, rule(resize));
