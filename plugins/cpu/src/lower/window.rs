//! The geometry that convolutions and pools share.

use tenon_plugin_api::{Layout, Result, ensure};

use super::Builder;
use crate::kernels::pool::Slide;
use crate::tensor::Tensor;

/// A window's attributes, as operators list them.
pub struct Window<'a> {
    pub taps: &'a [usize],
    pub strides: &'a [usize],
    pub dilations: &'a [usize],
    pub pads: &'a [usize],
}

impl Window<'_> {
    /// How it moves along each spatial axis, between tensors of these shapes.
    pub fn slides(&self, input: &[usize], output: &[usize]) -> Result<Vec<Slide>> {
        let slide = |axis: usize| Slide {
            input: input[2 + axis],
            output: output[2 + axis],
            taps: self.taps[axis],
            stride: if output[2 + axis] > 1 { self.strides[axis] } else { 1 },
            dilation: if self.taps[axis] > 1 { self.dilations[axis] } else { 1 },
            pad: self.pads[axis],
        };
        let slides: Vec<_> = (0..self.taps.len()).map(slide).collect();
        require_modest_padding(
            slides.iter().map(|it| [it.input, it.covered().max(it.pad + it.input)]),
        )?;
        Ok(slides)
    }
}

/// Declines padding that would take far more memory than the image, given each axis's size
/// without and with it.
pub fn require_modest_padding(sizes: impl Iterator<Item = [usize; 2]>) -> Result<()> {
    let [bare, padded] =
        sizes.fold([1usize; 2], |all, size| [0, 1].map(|at| all[at].saturating_mul(size[at])));
    ensure!(padded / 64 <= bare + 1024, "the padding is much larger than the input");
    Ok(())
}

/// Gives an image and its window `N` spatial axes, by adding ones of size one in front.
pub fn widen<const N: usize>(image: &Tensor, slides: &[Slide]) -> Option<(Tensor, [Slide; N])> {
    let missing = N.checked_sub(slides.len())?;
    let mut all = [Slide::STILL; N];
    all[missing..].copy_from_slice(slides);
    Some(((0..missing).fold(image.clone(), |view, _| view.with_axis(2)), all))
}

impl Builder {
    /// An image with contiguous channels, and `value` around it as `pads` say for each spatial
    /// axis and in some `extra` channels.
    pub fn pad_image(
        &mut self,
        x: &Tensor,
        extra: usize,
        pads: &[[usize; 2]],
        value: &Tensor,
    ) -> Tensor {
        if extra == 0 && pads.iter().all(|pad| *pad == [0, 0]) {
            return self.contiguous(x, 1);
        }
        self.pad(
            x,
            &[&[[0, 0], [0, extra]], pads].concat(),
            value,
            &Layout::channels_last(x.rank()),
        )
    }
}

/// Splits `axis` into groups, which come first, and what is inside them, which comes last.
pub fn grouped(x: &Tensor, axis: usize, groups: usize) -> Tensor {
    let (inside, mut view) = (x.shape[axis] / groups, x.clone());
    let (_, stride) = (view.shape.remove(axis), view.strides.remove(axis));
    view.shape.insert(0, groups);
    view.shape.push(inside);
    view.strides.insert(0, stride * inside as isize);
    view.strides.push(stride);
    view
}

/// Turns an image `[groups, N, …, channels]` into its windows `[groups, N, …, taps…, channels]`.
/// Each spatial axis comes with the count and the step of its windows, and then of their taps.
pub fn windows(image: &Tensor, axes: &[[(usize, isize); 2]]) -> Tensor {
    let mut view = image.clone();
    for (axis, &[(positions, step), (taps, tap_step)]) in (2..).zip(axes) {
        let last = view.rank() - 1;
        view.shape.insert(last, taps);
        view.strides.insert(last, tap_step * image.strides[axis]);
        (view.shape[axis], view.strides[axis]) = (positions, step * image.strides[axis]);
    }
    view
}
