//! Resamples the height and the width of images whose channels are contiguous.

use tenon_plugin_api::Result;
use tenon_plugin_api::ops::ResizedAxis;

use super::normalize::for_vectors;
use super::pixels::Pixels;
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, share};

/// The neighbours of each result along one axis: how many it has, and their indices and weights.
pub struct Filter {
    taps: usize,
    neighbours: Vec<(usize, f32)>,
}

impl Filter {
    pub fn of(axis: &ResizedAxis) -> Self {
        let taps = axis.taps();
        let (mut indices, mut weights) = (vec![0; taps], vec![0.0; taps]);
        let mut neighbours = Vec::with_capacity(taps * axis.output);
        for result in 0..axis.output {
            axis.neighbours(result, &mut indices, &mut weights);
            neighbours.extend(indices.iter().zip(&weights).map(|(&at, &it)| (at, it as f32)));
        }
        Self { taps, neighbours }
    }

    /// For an axis that stays as it is.
    pub fn identity(size: usize) -> Self {
        Self { taps: 1, neighbours: (0..size).map(|index| (index, 1.0)).collect() }
    }

    pub fn results(&self) -> usize {
        self.neighbours.len() / self.taps
    }
}

/// Writes an output with the channels last. Only f32 may have filters of several taps.
pub struct Resize {
    filters: [Filter; 2],
    /// The input's strides in bytes along the batch, the height and the width.
    strides: [isize; 3],
    input_width: usize,
    channels: usize,
    element: usize,
    rows: usize,
    pixels: Pixels,
    tasks: usize,
}

impl Resize {
    /// `input` is `[N, C, H, W]`.
    pub fn new(machine: &Machine, filters: [Filter; 2], input: &Tensor) -> Self {
        let (channels, element) = (input.shape[1], input.dtype.size());
        let (rows, width) = (input.shape[0] * filters[0].results(), filters[1].results());
        Self {
            tasks: machine.tasks(rows * width * channels.max(8)).min(rows),
            filters,
            strides: [0, 2, 3].map(|axis| input.strides[axis] * element as isize),
            input_width: input.shape[3],
            channels,
            element,
            rows,
            pixels: Pixels::dense(rows * width, channels),
        }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let ([down, across], [images, lines, pixels]) = (&self.filters, self.strides);
        let (channels, size) = (self.channels, self.element as isize);
        let (_workspace, [blended]) = Workspace::take([self.input_width * channels])?;
        for row in share(self.rows, self.tasks, task) {
            let image =
                memory.input::<u8>(0).wrapping_offset((row / down.results()) as isize * images);
            let taps = &down.neighbours[row % down.results() * down.taps..][..down.taps];
            let (mut line, mut pitch) = (image.wrapping_offset(taps[0].0 as isize * lines), pixels);
            let (start, step) = (self.pixels.start(row * across.results()), self.pixels.step());
            let mut to = memory.output::<u8>(0).wrapping_offset(start * size);
            // SAFETY: the filters' indices are inside the image, and the row is inside the output.
            unsafe {
                if down.taps > 1 {
                    for x in 0..self.input_width {
                        let from = (image.offset(x as isize * pixels), lines);
                        blend(simd, from, taps, blended.add(x * channels), channels);
                    }
                    (line, pitch) = (blended.cast(), 4 * channels as isize);
                }
                for taps in across.neighbours.chunks_exact(across.taps) {
                    match *taps {
                        [(x, _)] => {
                            let from = line.offset(x as isize * pitch);
                            to.copy_from_nonoverlapping(from, channels * self.element);
                        }
                        _ => blend(simd, (line, pitch), taps, to.cast(), channels),
                    }
                    to = to.wrapping_offset(step * size);
                }
            }
        }
        Ok(())
    }
}

/// Writes the weighted sum of some pixels, which lie `pitch` bytes apart.
#[inline(always)]
unsafe fn blend<S: Simd>(
    simd: S,
    (from, pitch): (*const u8, isize),
    taps: &[(usize, f32)],
    to: *mut f32,
    channels: usize,
) {
    let pixel = |index: usize| from.wrapping_offset(index as isize * pitch).cast::<f32>();
    // SAFETY: the caller vouches for all channels of the pixels and of the result.
    unsafe {
        if let &[(a, of_a), (b, of_b)] = taps {
            let (a, b, of_a, of_b) = (pixel(a), pixel(b), simd.splat(of_a), simd.splat(of_b));
            for_vectors!(at, count in 0..channels, {
                let (a, b) = (simd.load_some(a.add(at), count), simd.load_some(b.add(at), count));
                simd.store_some(to.add(at), count, b.mul_add(of_b, a * of_a));
            });
            return;
        }
        for_vectors!(at, count in 0..channels, {
            let mut sum = simd.splat(0.0);
            for &(index, weight) in taps {
                sum = simd.load_some(pixel(index).add(at), count).mul_add(simd.splat(weight), sum);
            }
            simd.store_some(to.add(at), count, sum);
        });
    }
}

impl Kernel for Resize {
    fn name(&self) -> String {
        format!("resize {}x{}x{}", self.rows, self.filters[1].results(), self.channels)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        self.pixels.redirect(rows, width)
    }
}
