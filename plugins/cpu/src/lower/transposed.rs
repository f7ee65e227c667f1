//! ConvTranspose, as one ordinary convolution for each phase of the stride.
//!
//! Output positions that are a stride apart meet the same taps, so no zero is ever multiplied.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ensure, ops, register};

use super::normalization::along_channels;
use super::window::{grouped, require_modest_padding, windows};
use super::{Builder, product_rule};
use crate::kernels::copy::Copy;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::Binary;
use crate::kernels::product::{Geometry, Left, Product};
use crate::tensor::Tensor;

const MOST_PHASES: usize = 1024;

/// The output positions along one axis that start at `first` and are a stride apart.
#[derive(Clone, Copy)]
struct Phase {
    first: usize,
    positions: usize,
    /// The taps that reach them: the first, how many, and how far apart.
    first_tap: usize,
    taps: usize,
    tap_step: usize,
    /// The input position that the first tap reads for the first position, and how much earlier
    /// each further tap reads.
    source: usize,
    retreat: usize,
}

/// The phases along `axis` that any tap reaches.
fn phases(
    op: &ops::ConvTranspose,
    axis: usize,
    taps: usize,
    outputs: usize,
) -> Vec<(Phase, isize)> {
    let (stride, dilation, pad) = (op.strides[axis], op.dilations[axis], op.pads[axis]);
    let phase = |first: usize| {
        let mut reaching =
            (0..taps).filter(|tap| (tap * dilation) % stride == (first + pad) % stride);
        let first_tap = reaching.next()?;
        let tap_step = reaching.clone().next().map_or(0, |second| second - first_tap);
        let source = ((first + pad) as isize - (first_tap * dilation) as isize) / stride as isize;
        let (positions, taps) = ((outputs - first).div_ceil(stride), 1 + reaching.count());
        let retreat = tap_step * dilation / stride;
        Some((Phase { first, positions, first_tap, taps, tap_step, source: 0, retreat }, source))
    };
    (0..stride.min(outputs)).filter_map(phase).collect()
}

fn convolve(
    builder: &mut Builder,
    op: &ops::ConvTranspose,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (x, weights, shape) = (&operands[0], &operands[1], node.output(0).shape());
    let all_phases =
        op.strides.iter().zip(&shape[2..]).map(|(&stride, &size)| stride.min(size)).product();
    ensure!(all_phases <= MOST_PHASES, "the strides have more than {MOST_PHASES} phases");
    let (mut axes, mut pads) = (Vec::new(), Vec::new());
    for (axis, &size) in x.shape[2..].iter().enumerate() {
        let found = phases(op, axis, weights.shape[2 + axis], shape[2 + axis]);
        let before =
            found.iter().map(|(it, source)| ((it.taps - 1) * it.retreat) as isize - source);
        let after = found.iter().map(|(it, source)| source + it.positions as isize - size as isize);
        let pad = [before.fold(0, isize::max), after.fold(0, isize::max)];
        let placed = found
            .iter()
            .map(|&(phase, source)| Phase { source: (source + pad[0]) as usize, ..phase });
        axes.push(placed.collect::<Vec<_>>());
        pads.push(pad.map(|len| len as usize));
    }
    require_modest_padding(
        pads.iter().zip(&x.shape[2..]).map(|(pad, &size)| [size, pad[0] + size + pad[1]]),
    )?;

    let zero = builder.scalar(0f32);
    let image = builder.pad_image(x, 0, &pads, &zero);
    let output = builder.allocate(DType::F32, shape, &Layout::channels_last(shape.len()));
    let reached: usize = axes.iter().map(Vec::len).product();
    let known_bias = operands
        .get(2)
        .and_then(|bias| builder.elements::<f32>(bias))
        .filter(|_| reached == all_phases);
    let mut epilogue = Epilogue::new(shape[1]);
    epilogue.add(known_bias.as_deref().unwrap_or(&[0.0]));
    if reached < all_phases {
        let clear = Copy::new(&builder.machine, &[(zero.broadcast(shape), output.clone())]);
        builder.push(clear, &[zero], std::slice::from_ref(&output));
    }
    for mut index in 0..reached {
        let mut phase = Vec::new();
        for choices in &axes {
            phase.push(choices[index % choices.len()]);
            index /= choices.len();
        }
        convolve_phase(builder, op, [&image, weights, &output], &phase, epilogue.clone())?;
    }
    Ok(match operands.get(2).filter(|_| known_bias.is_none()) {
        Some(bias) => builder.binary(Binary::Add, &output, &along_channels(bias, shape.len())),
        None => output,
    })
}

fn convolve_phase(
    builder: &mut Builder,
    op: &ops::ConvTranspose,
    tensors: [&Tensor; 3],
    phase: &[Phase],
    epilogue: Epilogue,
) -> Result<()> {
    let [mut image, mut weights, mut output] = tensors.map(Tensor::clone);
    for ((axis, it), &stride) in (2..).zip(phase).zip(&op.strides) {
        image = image.sliced(axis, it.source, 1);
        weights = weights.stepped(axis, it.first_tap, it.tap_step as isize, it.taps);
        output = output.stepped(axis, it.first, stride as isize, it.positions);
    }
    let steps = |it: &Phase| [(it.positions, 1), (it.taps, -(it.retreat as isize))];
    let left = windows(&grouped(&image, 1, op.group), &phase.iter().map(steps).collect::<Vec<_>>());
    // From [groups, columns, taps…, channels] to [groups, taps…, channels, columns].
    let order: Vec<_> = [0].into_iter().chain(2..=weights.rank()).chain([1]).collect();
    let (packed, panels) = builder.pack(&grouped(&weights, 0, op.group).permuted(&order), 1)?;
    let output = grouped(&output, 1, op.group);
    let geometry = Geometry { left: &left, output: &output, batch: &[[1, panels.columns]], panels };
    let product = Product::new(&builder.machine, Left::Floats, geometry, epilogue);
    builder.push(product, &[left, packed], &[output]);
    Ok(())
}

register!(Builder, product_rule(convolve));
