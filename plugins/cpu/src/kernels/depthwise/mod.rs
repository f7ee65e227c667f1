//! Depthwise convolution, one panel of channels at a time, through a ring of padded rows.
//!
//! The rows are copied from the input, or computed by the product before the convolution. So the
//! widest tensor of an inverted residual block never exists.

mod ring;

use std::array;
use std::ops::Range;

use tenon_plugin_api::{DType, Result};

use self::ring::Ring;
use crate::kernels::epilogue::{Epilogue, Sums};
use crate::kernels::pack::{Panel, Panels};
use crate::kernels::pixels::Pixels;
use crate::kernels::pool::Slide;
use crate::kernels::product::Product;
use crate::kernels::workspace::Workspace;
use crate::kernels::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{Walk, share};

/// How many neighbouring pixels are summed in registers.
const PIXELS: usize = 7;

/// Where the input comes from.
pub enum Source {
    /// From the first input: f32, or bytes that the ring holds as floats less their zero point.
    Image {
        /// The strides along the batch, the height and the width.
        strides: [isize; 3],
        dtype: DType,
        zero_point: f32,
    },
    /// From a product of the first two inputs, with one row for each pixel.
    Product(Box<Product>),
}

impl Source {
    /// `image` is `[N, C, H, W]`, with contiguous channels.
    pub fn image(image: &Tensor, zero_point: i32) -> Self {
        let strides = [0, 2, 3].map(|axis| image.strides[axis]);
        Self::Image { strides, dtype: image.dtype, zero_point: zero_point as f32 }
    }
}

/// Reads the source's inputs and then the packed weights. Writes an output with the channels last.
pub struct Depthwise {
    source: Source,
    slides: [Slide; 2],
    images: usize,
    panels: Panels,
    epilogue: Epilogue,
    /// Into how many parts the rows of one panel of one image are cut.
    bands: usize,
    tasks: usize,
    pixels: Pixels,
    /// The offsets of the pixels in one row of the output from its first.
    targets: Vec<isize>,
}

impl Depthwise {
    pub fn new(
        machine: &Machine,
        source: Source,
        slides: [Slide; 2],
        images: usize,
        panels: Panels,
        epilogue: Epilogue,
    ) -> Self {
        let ([down, across], threads) = (slides, machine.host.threads());
        // Bands share no weights and recompute the rows at their edges, so a low image is cut by
        // panels alone.
        let bands = if down.output >= 14 * threads && images < 4 * threads {
            threads
        } else {
            machine.parts(images * panels.count(), down.output.div_ceil(4))
        };
        let pixels = Pixels::dense(images * down.output * across.output, panels.columns);
        let targets = row_offsets(&pixels, across.output);
        let tasks = (images * bands * panels.count()).min(8 * threads);
        Self { source, slides, images, panels, epilogue, bands, tasks, pixels, targets }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let ([down, across], count) = (self.slides, self.panels.count());
        let (outputs, width) =
            (across.output.next_multiple_of(PIXELS), S::PANEL_VECTORS * S::LANES);
        let mut ring = Ring::new(self.slides, outputs, width);
        let (_workspace, [rows, sums]) = Workspace::take([ring.floats(), outputs * width])?;
        (ring.start, ring.pixel) = (rows, 0);
        let mut lines = vec![std::ptr::null(); down.taps];
        for unit in share(self.images * self.bands * count, self.tasks, task) {
            let (part, panel) = (unit / count, self.panels.get::<S>(unit % count));
            let rows = share(down.output, self.bands, part % self.bands);
            let band = Band { image: part / self.bands, rows, panel, lines: &mut lines, sums };
            // With constant steps, the loops unroll and neighbouring windows share their loads.
            macro_rules! with {
                ($steps:expr, $pixel:expr) => {
                    enter!(simd, {
                        let mut ring = ring;
                        ring.pixel = $pixel;
                        self.convolve(simd, $steps, ring, band, memory)
                    })
                };
            }
            // SAFETY: the areas have the sizes above, and the band is inside the output.
            unsafe {
                if std::mem::replace(&mut ring.pixel, panel.vectors * S::LANES) != ring.pixel {
                    ring.clear(across);
                }
                let steps = [across.taps, across.stride, across.dilation];
                match (steps, panel.vectors == S::PANEL_VECTORS) {
                    ([3, 1, 1], true) => with!([3, 1, 1], S::PANEL_VECTORS * S::LANES),
                    ([3, 2, 1], true) => with!([3, 2, 1], S::PANEL_VECTORS * S::LANES),
                    ([5, 1, 1], true) => with!([5, 1, 1], S::PANEL_VECTORS * S::LANES),
                    ([5, 2, 1], true) => with!([5, 2, 1], S::PANEL_VECTORS * S::LANES),
                    ([7, 1, 1], true) => with!([7, 1, 1], S::PANEL_VECTORS * S::LANES),
                    ([3, 1, 1], false) => with!([3, 1, 1], ring.pixel),
                    _ => with!(steps, ring.pixel),
                }?;
            }
        }
        Ok(())
    }

    /// `steps` are the taps, the stride and the dilation across the image.
    #[inline(always)]
    unsafe fn convolve<S: Simd>(
        &self,
        simd: S,
        steps: [usize; 3],
        ring: Ring,
        Band { image, rows, panel, lines, sums }: Band,
        memory: &Memory,
    ) -> Result<()> {
        let ([down, across], step) = (self.slides, self.pixels.step());
        let input = if let Source::Image { .. } = self.source { 1 } else { 2 };
        let weights = memory.input::<f32>(input).wrapping_add(panel.offset);
        let needed = |y: usize| {
            let inside = |row: usize| row.saturating_sub(down.pad).min(down.input);
            inside(y * down.stride)..inside(y * down.stride + down.reach())
        };
        let results = Sums {
            values: sums,
            stride: ring.pixel,
            column: panel.column,
            width: panel.width,
            output: memory.output(0),
            origin: panel.column as isize,
            rows: &self.targets,
            integers: None,
        };
        let in_registers =
            self.epilogue.is_light(true) && panel.width == ring.pixel && across.output >= PIXELS;
        let mut filled = 0;
        // SAFETY: the caller vouches for the ring and the band.
        unsafe {
            for y in rows.clone() {
                filled = filled.max(needed(y).start);
                while filled < needed(y).end {
                    let end = needed(rows.end - 1).end.min(filled + ring.batch);
                    self.fill(simd, &{ ring }, (image, filled..end), panel, memory)?;
                    filled = end;
                }
                for (tap, line) in lines.iter_mut().enumerate() {
                    let row = (y * down.stride + tap * down.dilation).wrapping_sub(down.pad);
                    *line = if row < down.input {
                        ring.start.add(ring.offset(row))
                    } else {
                        ring.zeros()
                    };
                }
                let start = self.pixels.start((image * down.output + y) * across.output);
                let results = Sums { origin: results.origin + start, ..results };
                for lane in (0..ring.pixel).step_by(S::LANES) {
                    let finisher = self.epilogue.finisher::<S, 1>(simd, (&results, lane), memory);
                    for mut first in (0..across.output).step_by(PIXELS) {
                        if in_registers {
                            // The last pixels overlap those before.
                            first = first.min(across.output - PIXELS);
                        }
                        let at = first * steps[1] * ring.pixel + lane;
                        let found = slide(simd, steps, (lines, at), weights.add(lane), ring.pixel);
                        if in_registers {
                            let targets = array::from_fn(|x| (first + x) as isize * step);
                            finisher.store(simd, found, [false, true], &targets);
                        } else {
                            for (x, [sum]) in found.into_iter().enumerate() {
                                sum.store(sums.add((first + x) * ring.pixel + lane));
                            }
                        }
                    }
                }
                if !in_registers {
                    self.epilogue.store(simd, &results, memory);
                }
            }
        }
        Ok(())
    }
}

/// Some rows of one panel of the output, with room for the lines that one covers and for its sums.
struct Band<'a> {
    image: usize,
    rows: Range<usize>,
    panel: Panel,
    lines: &'a mut [*const f32],
    sums: *mut f32,
}

fn row_offsets(pixels: &Pixels, len: usize) -> Vec<isize> {
    (0..len as isize).map(|x| x * pixels.step()).collect()
}

/// Sums a vector of channels for neighbouring pixels, whose first window starts `at` floats into the
/// lines of the ring that it covers.
#[inline(always)]
unsafe fn slide<S: Simd>(
    simd: S,
    [taps, stride, dilation]: [usize; 3],
    (lines, at): (&[*const f32], usize),
    weights: *const f32,
    pixel: usize,
) -> [[S::Vector; 1]; PIXELS] {
    let mut sums = [[simd.splat(0.0)]; PIXELS];
    for (row, line) in lines.iter().enumerate() {
        for tap in 0..taps {
            // SAFETY: the lines are padded to a whole number of `PIXELS`.
            unsafe {
                let weight = simd.load(weights.add((row * taps + tap) * pixel));
                for (x, [sum]) in sums.iter_mut().enumerate() {
                    let value = simd.load(line.add(at + (x * stride + tap * dilation) * pixel));
                    *sum = value.mul_add(weight, *sum);
                }
            }
        }
    }
    sums
}

impl Kernel for Depthwise {
    fn name(&self) -> String {
        let ([down, across], channels) = (self.slides, self.panels.columns);
        let own = format!(
            "depthwise {}x{}x{channels}",
            self.images * down.output * across.output,
            self.panels.depth
        );
        match &self.source {
            Source::Image { .. } => own,
            Source::Product(product) => format!("{} + {own}", product.name()),
        }
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.epilogue)
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        let possible = !self.epilogue.has_residual() && self.pixels.redirect(rows, width);
        self.targets = row_offsets(&self.pixels, self.targets.len());
        possible
    }
}
