//! Conv: depthwise, by Winograd's method, or as a product over the windows of a padded image.

use std::any::Any;

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ops, register};

use super::normalization::along_channels;
use super::packing::{Factor, Packed};
use super::window::{Window, grouped, widen, windows};
use super::{Builder, product_rule};
use crate::kernels::Kernel;
use crate::kernels::depthwise::{Depthwise, Source};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::Binary;
use crate::kernels::pack::Format;
use crate::kernels::pool::Slide;
use crate::kernels::product::{Geometry, Product};
use crate::kernels::winograd::{Gains, IntegerWinograd, Tiling, Winograd};
use crate::simd::Half;
use crate::tensor::Tensor;

fn convolve(
    builder: &mut Builder,
    op: &ops::Conv,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (x, weights, shape) = (&operands[0], &operands[1], node.output(0).shape());
    let ops::Conv { strides, dilations, pads, group } = op;
    let slides =
        Window { taps: &weights.shape[2..], strides, dilations, pads }.slides(&x.shape, shape)?;
    let output = builder.allocate(DType::F32, shape, &Layout::channels_last(shape.len()));
    let (images, channels) = (x.shape[0], x.shape[1]);
    let epilogue = Epilogue::new(shape[1]);
    let result = match widen(x, &slides) {
        Some((_, flat)) if *group > 1 && [channels, shape[1]] == [*group; 2] => {
            depthwise(builder, (x, 0), weights, flat, epilogue, output)?
        }
        Some((image, flat)) if *group == 1 && Tiling::pays(flat, images, channels, shape[1]) => {
            let image = builder.contiguous(&image, 1);
            let gains = gains(builder, weights)?;
            let (packed, panels) = builder.pack(&weights.permuted(&[1, 2, 3, 0]), 0)?;
            let kernel = Winograd(Tiling::new(&builder.machine, &image, flat, panels, epilogue));
            builder.produce(kernel, &[image, packed, gains], output)
        }
        _ => {
            let x = Factor::floats(builder, x);
            direct(builder, &x, weights, &slides, epilogue, output)?
        }
    };
    let Some(bias) = operands.get(2) else { return Ok(result) };
    Ok(builder.binary(Binary::Add, &result, &along_channels(bias, shape.len())))
}

/// Measures the filters for Winograd's method. Doing so before they are packed lets the host give
/// back the model's own copy of them afterwards.
fn gains(builder: &mut Builder, weights: &Tensor) -> Result<Tensor> {
    let (plain, filters) = (builder.dense(weights, &Layout::plain()), weights.shape[0]);
    let kernel = Gains::new(
        &builder.machine,
        filters,
        weights.elements() / filters,
        Half::of(weights.dtype),
    );
    let (format, words) = (kernel.name(), kernel.words());
    builder.derive(kernel, format.as_bytes(), &[plain], words)
}

/// Any convolution, as a product for each group.
pub fn direct(
    builder: &mut Builder,
    factor: &Factor,
    weights: &Tensor,
    slides: &[Slide],
    epilogue: Epilogue,
    output: Tensor,
) -> Result<Tensor> {
    let pads: Vec<_> =
        slides.iter().map(|it| [it.pad, it.covered().saturating_sub(it.pad + it.input)]).collect();
    let (x, channels) = (&factor.x, factor.x.shape[1]);
    // A word holds four bytes.
    let extra = channels.next_multiple_of(4 / x.dtype.size()) - channels;
    let (groups, image) =
        (channels / weights.shape[1], builder.pad_image(x, extra, &pads, &factor.zero));
    let steps = |it: &Slide| [(it.output, it.stride as isize), (it.taps, it.dilation as isize)];
    let left = windows(&grouped(&image, 1, groups), &slides.iter().map(steps).collect::<Vec<_>>());
    let (packed, panels) = by_taps(builder, factor, weights)?;
    let geometry = Geometry {
        left: &left,
        output: &grouped(&output, 1, groups),
        batch: &[[1, panels.columns]],
        panels,
    };
    let product = Product::new(&builder.machine, factor.kind, geometry, epilogue);
    let reads = [&[left, packed], &factor.parameters[..]].concat();
    Ok(builder.produce_product(product, &image, reads, output))
}

/// A convolution of bytes that is not depthwise.
pub fn of_bytes(
    builder: &mut Builder,
    factor: &Factor,
    weights: &Tensor,
    slides: &[Slide],
    epilogue: Epilogue,
    output: Tensor,
) -> Result<Tensor> {
    let (images, channels) = (factor.x.shape[0], factor.x.shape[1]);
    let pays = |(_, flat): &(Tensor, _)| {
        weights.shape[1] == channels
            && Tiling::pays(*flat, images, channels, weights.shape[0])
            && IntegerWinograd::suits(&builder.machine, channels)
    };
    let Some((image, flat)) = widen(&factor.x, slides).filter(pays) else {
        return direct(builder, factor, weights, slides, epilogue, output);
    };
    let (image, (packed, panels)) =
        (builder.contiguous(&image, 1), by_taps(builder, factor, weights)?);
    let tiling = Tiling::new(&builder.machine, &image, flat, panels, epilogue);
    let reads = [&[image, packed], &factor.parameters[..]].concat();
    Ok(builder.produce(IntegerWinograd { tiling, kind: factor.kind }, &reads, output))
}

/// Packs a matrix for each group, whose rows are `[taps…, channels]`.
fn by_taps(builder: &mut Builder, factor: &Factor, weights: &Tensor) -> Result<Packed> {
    let (groups, rank) = (factor.x.shape[1] / weights.shape[1], weights.rank());
    let order: Vec<_> = [0].into_iter().chain(2..rank).chain([1, rank]).collect();
    builder.pack_with(&grouped(weights, 0, groups).permuted(&order), 1, &factor.zero_points)
}

/// A convolution with one filter of floats for each channel, which absorbs the product that makes `x`.
pub fn depthwise(
    builder: &mut Builder,
    (x, zero_point): (&Tensor, i32),
    weights: &Tensor,
    slides: [Slide; 2],
    epilogue: Epilogue,
    output: Tensor,
) -> Result<Tensor> {
    let order: Vec<_> = (2..weights.rank()).chain([0]).collect();
    let (packed, panels) = builder.pack_as(&weights.permuted(&order), 0, Format::Floats)?;
    let makes_pixels = |product: &Product| {
        product.is_plain()
            && product.panels.columns == x.shape[1]
            && !product.epilogue.has_residual()
            && x.is_dense(&Layout::channels_last(x.rank()))
    };
    let (source, mut reads) =
        match builder.absorb(x, |step| step.kernel().is_some_and(makes_pixels)) {
            Some(step) => {
                let mut product =
                    (step.kernel as Box<dyn Any>).downcast::<Product>().expect("it is one");
                product.epilogue.keep_floats(zero_point);
                (Source::Product(product), step.reads)
            }
            None => {
                let image = builder.contiguous(x, 1);
                let image = if x.rank() == 3 { image.with_axis(2) } else { image };
                (Source::image(&image, zero_point), vec![image])
            }
        };
    reads.push(packed);

    let kernel = Depthwise::new(&builder.machine, source, slides, x.shape[0], panels, epilogue);
    Ok(builder.produce(kernel, &reads, output))
}

register!(Builder, product_rule(convolve));
