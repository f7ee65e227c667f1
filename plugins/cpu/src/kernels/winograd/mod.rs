//! 3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//!
//! The weights are transformed as they are used. Stored transformed they would be four times as
//! large, and fetching that from memory costs more than the arithmetic. A patch for which
//! the transforms would be inaccurate is summed directly: see [`patch`].

mod gains;
mod patch;
mod transforms;

use std::array;
use std::ops::Range;

use tenon_plugin_api::Result;

pub use self::gains::Gains;
use self::patch::Patch;
use self::transforms::{IN, OUT, Points, transform_input, transform_output, transform_weights};
use super::epilogue::{Epilogue, Sums};
use super::pack::{Panel, Panels};
use super::pool::Slide;
use super::tile::{self, Span, Tile};
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{pieces, share};

/// The most patches that a task takes.
const PATCHES: usize = 36;
/// How many channels of the weights are transformed at a time.
const CHANNELS: usize = 64;
/// About how much transformed input stays in the second-level cache.
const INPUT_BYTES: usize = 600 << 10;

/// Reads an image with contiguous channels, weights packed with the rows `[C, 3, 3]`, and their
/// [`Gains`]. Writes a dense output with the channels last.
pub struct Winograd {
    slides: [Slide; 2],
    /// The input's strides along the batch, the height and the width.
    strides: [isize; 3],
    channels: usize,
    panels: Panels,
    epilogue: Epilogue,
    patches: usize,
    patch_parts: usize,
    panel_parts: usize,
}

/// A patch's image, and its first row and column in the output.
type Corner = [usize; 3];

impl Winograd {
    /// Whether a convolution is of this kind, and large enough to repay the transforms.
    pub fn pays(slides: [Slide; 2], images: usize, channels: usize, columns: usize) -> bool {
        let fits =
            slides.iter().all(|slide| [slide.taps, slide.stride, slide.dilation] == [3, 1, 1]);
        let patches = images * slides[0].output.div_ceil(OUT) * slides[1].output.div_ceil(OUT);
        // Transforming the weights costs as much as multiplying four more patches.
        let direct = 9 * images * slides[0].output * slides[1].output;
        fits && channels.min(columns) >= 16 && 4 * IN * IN * (patches + 4) < 3 * direct
    }

    pub fn new(
        machine: &Machine,
        input: &Tensor,
        slides: [Slide; 2],
        panels: Panels,
        epilogue: Epilogue,
    ) -> Self {
        let (channels, threads) = (input.shape[1], machine.host.threads());
        let patches =
            input.shape[0] * slides[0].output.div_ceil(OUT) * slides[1].output.div_ceil(OUT);
        let block = (INPUT_BYTES / (4 * IN * IN * channels)).clamp(16, PATCHES);
        let (mut patch_parts, mut panel_parts) = (patches.div_ceil(block), 1);
        if patch_parts < threads && panels.count() > 1 {
            panel_parts = threads.div_ceil(patch_parts).min(panels.count());
        } else {
            patch_parts = patch_parts.next_multiple_of(threads).min(patches);
        }
        let strides = [0, 2, 3].map(|axis| input.strides[axis]);
        Self { slides, strides, channels, panels, epilogue, patches, patch_parts, panel_parts }
    }

    fn corner(&self, patch: usize) -> Corner {
        let [down, across] = self.slides.map(|slide| slide.output.div_ceil(OUT));
        [patch / across / down, patch / across % down * OUT, patch % across * OUT]
    }

    /// The input's pixel at a position of the padded image, unless that is padding.
    #[inline(always)]
    fn pixel(&self, [image, y, x]: Corner, memory: &Memory) -> Option<*const f32> {
        let (y, x) = (y.wrapping_sub(self.slides[0].pad), x.wrapping_sub(self.slides[1].pad));
        let [a, b, c] = self.strides;
        let inside = y < self.slides[0].input && x < self.slides[1].input;
        let at = || image as isize * a + y as isize * b + x as isize * c;
        inside.then(|| memory.input::<f32>(0).wrapping_offset(at()))
    }

    /// A bit for each of a patch's outputs that is inside the image.
    fn inside(&self, [_, y, x]: Corner) -> u16 {
        let [down, across] = self.slides.map(|slide| slide.output);
        let row = (1 << OUT.min(across - x)) - 1;
        (0..OUT.min(down - y)).fold(0, |bits, y| bits | (row << (y * OUT)))
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let patches = share(self.patches, self.patch_parts, task / self.panel_parts);
        let (depth, width) =
            (self.channels.next_multiple_of(S::LANES), S::PANEL_VECTORS * S::LANES);
        // The extra line keeps the 36 points out of each other's cache sets.
        let point = [depth, width].map(|row| patches.len() * row + 16);
        let (_workspace, [inputs, products, weights, sums, zeros, widened]) = Workspace::take([
            IN * IN * point[0],
            IN * IN * point[1],
            IN * (CHANNELS * width + 16),
            OUT * OUT * width,
            depth,
            if self.panels.is_narrow() { self.panels.depth * width } else { 0 },
        ])?;
        let inputs = Points { start: inputs, point: point[0], patch: depth };
        let (mut pixels, mut peaks) = ([[zeros.cast_const(); IN * IN]; PATCHES], [0.0; PATCHES]);
        // SAFETY: the areas have the sizes above, and the patches and panels are the kernel's own.
        unsafe {
            zeros.write_bytes(0, depth);
            for (row, patch) in patches.clone().enumerate() {
                let [image, y, x] = self.corner(patch);
                let pixel =
                    |at| self.pixel([image, y + at / IN, x + at % IN], memory).unwrap_or(zeros);
                pixels[row] = array::from_fn(pixel);
                peaks[row] =
                    enter!(simd, transform_input(simd, &pixels[row], self.channels, inputs, row));
            }
            for index in share(self.panels.count(), self.panel_parts, task % self.panel_parts) {
                let panel = self.panels.get::<S>(index);
                let products =
                    Points { start: products, point: point[1], patch: panel.vectors * S::LANES };
                let mut packed = memory.input::<f32>(1).add(panel.offset);
                if self.panels.is_narrow() {
                    self.panels.widen(simd, panel, packed, 0..self.panels.depth, widened);
                    packed = widened;
                }
                for channels in pieces(0..self.channels, CHANNELS) {
                    multiply(simd, [inputs, products], patches.len(), channels, packed, weights);
                }
                for (row, corner) in patches.clone().map(|patch| self.corner(patch)).enumerate() {
                    let patch = Patch {
                        pixels: &pixels[row],
                        channels: self.channels,
                        peak: peaks[row],
                        inside: self.inside(corner),
                        width: products.patch,
                        weights: packed,
                        gains: memory.input::<f32>(2).add(panel.column),
                        sums,
                    };
                    // The transforms spread a NaN or an infinity over the whole patch.
                    let is_finite = enter!(simd, transform_output(simd, products, row, sums));
                    if !(is_finite && enter!(simd, patch.is_accurate(simd))) {
                        enter!(simd, patch.sum_directly(simd));
                    }
                    self.store(simd, corner, panel, sums, memory);
                }
            }
        }
        Ok(())
    }

    /// Stores as much of a patch as is inside the output.
    #[inline(always)]
    unsafe fn store<S: Simd>(
        &self,
        simd: S,
        corner: Corner,
        panel: Panel,
        sums: *mut f32,
        memory: &Memory,
    ) {
        let ([image, y, x], [down, across]) = (corner, self.slides.map(|slide| slide.output));
        let (columns, stride) = (self.panels.columns, panel.vectors * S::LANES);
        let (height, width) = (OUT.min(down - y), OUT.min(across - x));
        let targets: [isize; OUT * OUT] =
            array::from_fn(|at| ((at / OUT * across + at % OUT) * columns) as isize);
        let (runs, len) = if width == OUT { (1, height * OUT) } else { (height, width) };
        for first in (0..runs).map(|run| run * OUT) {
            let sums = Sums {
                values: sums.wrapping_add(first * stride),
                stride,
                column: panel.column,
                width: panel.width,
                output: memory.output(0),
                origin: (((image * down + y) * across + x) * columns + panel.column) as isize,
                rows: &targets[first..first + len],
                integers: None,
            };
            // SAFETY: these pixels of the patch are inside the output.
            unsafe { self.epilogue.store(simd, &sums, memory) };
        }
    }
}

/// Adds some channels' share to the products of one panel, one row of points at a time.
#[inline(always)]
unsafe fn multiply<S: Simd>(
    simd: S,
    [inputs, products]: [Points; 2],
    patches: usize,
    channels: Range<usize>,
    packed: *const f32,
    weights: *mut f32,
) {
    let (width, words) = (products.patch, channels.len());
    let weights = Points { start: weights, point: CHANNELS * width + 16, patch: width };
    let rows: [isize; PATCHES] = array::from_fn(|patch| (4 * patch * inputs.patch) as isize);
    let packed = packed.wrapping_add(channels.start * 9 * width);
    let (next, vectors) = (packed.wrapping_add(words * 9 * width).cast::<u8>(), width / S::LANES);
    let pace = width.div_ceil(tile::heights::<S>(patches, vectors).len());
    for y in 0..IN {
        macro_rules! row {
            ($($y:literal)+) => {
                match y {
                    // SAFETY: the channels are inside the panel, and `weights` holds that many.
                    $($y => enter!(simd, unsafe { transform_weights::<S, $y>(simd, packed, words, weights) }),)+
                    _ => unreachable!(),
                }
            };
        }
        row!(0 1 2 3 4 5);
        for (x, point) in (y * IN..(y + 1) * IN).enumerate() {
            let tile = Tile {
                left: inputs.at(point, 0).cast(),
                rows: &rows[..patches],
                spans: &[Span { offset: 4 * channels.start as isize, words }],
                panel: weights.at(x, 0),
                vectors,
                sums: products.at(point, 0),
                stride: width,
                resume: channels.start > 0,
                upcoming: (next.wrapping_add(point * words * width), pace),
            };
            // SAFETY: the caller vouches for the points of that many patches.
            unsafe { tile.multiply_all(simd) };
        }
    }
}

impl Kernel for Winograd {
    fn name(&self) -> String {
        format!("winograd {}x{}x{}", self.patches, self.channels, self.panels.columns)
    }

    fn tasks(&self) -> usize {
        self.patch_parts * self.panel_parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.epilogue)
    }
}
