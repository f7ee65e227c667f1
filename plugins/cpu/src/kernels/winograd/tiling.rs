//! How a convolution's output is cut into patches, and those into tasks.

use std::array;

use super::points::{IN, OUT};
use crate::kernels::epilogue::{Epilogue, Integers, Sums};
use crate::kernels::grid::{Grid, Job, Piece};
use crate::kernels::machine::MULTIPLY_ADDS;
use crate::kernels::pack::{Panel, Panels};
use crate::kernels::pixels::Pixels;
use crate::kernels::pool::Slide;
use crate::kernels::{Machine, Memory};
use crate::simd::Simd;
use crate::tensor::Tensor;
use crate::walk::Walk;

/// The most patches that a task takes.
pub const PATCHES: usize = 36;
/// Transforming the weights costs as much as multiplying this many more patches, and transforming a
/// patch as much as this many more columns.
const OVERHEADS: [usize; 2] = [4, 16];

/// A patch's image, and its first row and column in the output.
pub type Corner = [usize; 3];

/// The geometry of an input with contiguous channels, and of an output with the channels last.
pub struct Tiling {
    slides: [Slide; 2],
    /// The input's strides in bytes along the batch, the height and the width.
    strides: [isize; 3],
    pub channels: usize,
    /// How many words each point of a transformed patch has.
    words: usize,
    pub panels: Panels,
    pub epilogue: Epilogue,
    patches: usize,
    pub grid: Grid,
    pixels: Pixels,
}

fn count_patches(slides: [Slide; 2], images: usize) -> usize {
    images * slides[0].output.div_ceil(OUT) * slides[1].output.div_ceil(OUT)
}

impl Tiling {
    /// Whether a convolution is of this kind, and large enough to repay the transforms.
    pub fn pays(slides: [Slide; 2], images: usize, channels: usize, columns: usize) -> bool {
        let fits =
            slides.iter().all(|slide| [slide.taps, slide.stride, slide.dilation] == [3, 1, 1]);
        let direct = 9 * images * slides[0].output * slides[1].output;
        let transformed = IN * IN * (count_patches(slides, images) + OVERHEADS[0]);
        fits && channels.min(columns) >= 16 && 4 * transformed < 3 * direct
    }

    pub fn new(
        machine: &Machine,
        input: &Tensor,
        slides: [Slide; 2],
        panels: Panels,
        epilogue: Epilogue,
    ) -> Self {
        let (images, channels, size) = (input.shape[0], input.shape[1], input.dtype.size());
        let (patches, words) = (count_patches(slides, images), channels * size.max(2) / 4);
        // The transformed input stays in the second-level cache.
        let block = machine.cache * 3 / 5 / (4 * IN * IN * words);
        let job = Job {
            batch: 1,
            rows: patches,
            columns: panels.columns,
            depth: IN * IN * words,
            overheads: OVERHEADS,
            block: block.clamp(18, PATCHES),
            piece_panels: usize::MAX,
        };
        let pixels = images * slides[0].output * slides[1].output;
        Self {
            slides,
            strides: [0, 2, 3].map(|axis| input.strides[axis] * size as isize),
            channels,
            words,
            panels,
            epilogue,
            patches,
            grid: Grid::new(machine, job),
            pixels: Pixels::dense(pixels, panels.columns),
        }
    }

    pub fn name(&self) -> String {
        format!("winograd {}x{}x{}", self.patches, self.channels, self.panels.columns)
    }

    pub fn work(&self, task: usize) -> usize {
        let Piece { rows, panels, .. } = self.grid.piece(task);
        rows.len() * self.panels.columns_in(panels) * IN * IN * self.words / MULTIPLY_ADDS
    }

    pub fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        !self.epilogue.has_residual() && self.pixels.redirect(rows, width)
    }

    #[inline(always)]
    pub fn corner(&self, patch: usize) -> Corner {
        let [down, across] = self.slides.map(|slide| slide.output.div_ceil(OUT));
        [patch / across / down, patch / across % down * OUT, patch % across * OUT]
    }

    /// The 36 pixels that a patch reads. Those outside the image are `padding`.
    #[inline(always)]
    pub fn inputs<T>(
        &self,
        corner: Corner,
        padding: *const T,
        memory: &Memory,
    ) -> [*const T; IN * IN] {
        let ([image, y, x], [down, across], [a, b, c]) = (corner, self.slides, self.strides);
        array::from_fn(|at| {
            let (y, x) =
                ((y + at / IN).wrapping_sub(down.pad), (x + at % IN).wrapping_sub(across.pad));
            if y >= down.input || x >= across.input {
                return padding;
            }
            let offset = image as isize * a + y as isize * b + x as isize * c;
            memory.input::<T>(0).wrapping_byte_offset(offset)
        })
    }

    /// A bit for each of a patch's outputs that is inside the image.
    #[inline(always)]
    pub fn inside(&self, [_, y, x]: Corner) -> u16 {
        let [down, across] = self.slides.map(|slide| slide.output);
        let row = (1 << OUT.min(across - x)) - 1;
        (0..OUT.min(down - y)).fold(0, |bits, y| bits | (row << (y * OUT)))
    }

    /// Stores as much of a patch as is inside the output.
    ///
    /// # Safety
    /// `values` must hold the patch's 16 rows of this panel.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(
        &self,
        simd: S,
        (corner, panel): (Corner, Panel),
        (values, integers): (*const f32, Option<Integers>),
        memory: &Memory,
    ) {
        let ([image, y, x], [down, across]) = (corner, self.slides.map(|slide| slide.output));
        let (stride, step) = (panel.vectors * S::LANES, self.pixels.step());
        let (height, width) = (OUT.min(down - y), OUT.min(across - x));
        let mut targets = [[0; OUT]; OUT];
        for (row, targets) in targets[..height].iter_mut().enumerate() {
            let start = self.pixels.start((image * down + y + row) * across + x);
            *targets = array::from_fn(|x| start + x as isize * step);
        }
        let (runs, len) = if width == OUT { (1, height * OUT) } else { (height, width) };
        for first in (0..runs).map(|run| run * OUT) {
            let sums = Sums {
                values: values.wrapping_add(first * stride),
                stride,
                column: panel.column,
                width: panel.width,
                output: memory.output(0),
                origin: panel.column as isize,
                rows: &targets.as_flattened()[first..first + len],
                integers,
            };
            // SAFETY: these pixels of the patch are inside the output.
            unsafe { self.epilogue.store(simd, &sums, memory) };
        }
    }
}
