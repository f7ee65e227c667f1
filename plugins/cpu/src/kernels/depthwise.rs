//! Depthwise convolution, one panel of channels at a time, through a ring of padded rows.
//!
//! The rows are copied from the input, or computed by the product before the convolution. So the
//! widest tensor of an inverted residual block never exists.

use std::ops::Range;

use tenon_plugin_api::{DType, Result};

use super::epilogue::{Epilogue, Sums};
use super::pack::{Panel, Panels};
use super::pool::Slide;
use super::product::{BLOCK_ROWS, Block, Product};
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{pieces, share};

/// How many neighbouring pixels are summed in registers.
const PIXELS: usize = 7;
/// The ring is filled with about this many pixels at a time, to give a product whole tiles.
const FILL_PIXELS: usize = 56;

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

/// Reads the source's inputs and then the packed weights. Writes a dense output, channels last.
pub struct Depthwise {
    source: Source,
    slides: [Slide; 2],
    images: usize,
    panels: Panels,
    epilogue: Epilogue,
    /// How many tasks share the rows of one panel of one image.
    bands: usize,
    /// The offset of each pixel in a row of the output.
    targets: Vec<isize>,
}

/// The last few rows of one panel of the input, with zeros on both sides.
struct Ring {
    rows: *mut f32,
    capacity: usize,
    /// The floats in a pixel and in a row.
    pixel: usize,
    pitch: usize,
}

impl Ring {
    /// Where a row of the input starts, with its padding.
    #[inline(always)]
    fn offset(&self, row: usize) -> usize {
        (row & (self.capacity - 1)) * self.pitch
    }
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
        let threads = machine.host.threads();
        // Bands share no weights and recompute the rows at their edges, so a low image is cut by
        // panels alone.
        let by_panels = slides[0].output < 14 * threads && panels.count() >= 2 * threads;
        let bands = if by_panels || images >= 4 * threads {
            1
        } else {
            threads.min(slides[0].output.div_ceil(4))
        };
        let targets = (0..slides[1].output).map(|x| (x * panels.columns) as isize).collect();
        Self { source, slides, images, panels, epilogue, bands, targets }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let [down, across] = self.slides;
        let (part, panel) =
            (task / self.panels.count(), self.panels.get::<S>(task % self.panels.count()));
        let (image, band) = (part / self.bands, share(down.output, self.bands, part % self.bands));
        let (pixel, outputs) = (panel.vectors * S::LANES, across.output.next_multiple_of(PIXELS));
        let width = Slide { output: outputs, ..across }.covered().max(across.pad + across.input);
        let batch = FILL_PIXELS.div_ceil(across.input);
        let (capacity, pitch) = ((down.reach() + batch - 1).next_power_of_two(), width * pixel);
        let (_workspace, [rows, zeros, sums]) =
            Workspace::take([capacity * pitch, pitch, outputs.max(BLOCK_ROWS) * pixel])?;
        let ring = Ring { rows, capacity, pixel, pitch };
        let weights =
            memory.input::<f32>(if let Source::Image { .. } = self.source { 1 } else { 2 });
        let needed = |y: usize| {
            let inside = |row: usize| row.saturating_sub(down.pad).min(down.input);
            inside(y * down.stride)..inside(y * down.stride + down.reach())
        };
        let (mut filled, mut lines) = (0, vec![zeros.cast_const(); down.taps]);
        // SAFETY: the areas have the sizes above, and the band is inside the output.
        unsafe {
            zeros.write_bytes(0, pitch);
            for row in (0..capacity).map(|row| rows.add(row * pitch)) {
                let end = (across.pad + across.input) * pixel;
                row.write_bytes(0, across.pad * pixel);
                row.add(end).write_bytes(0, pitch - end);
            }
            for y in band.clone() {
                filled = filled.max(needed(y).start);
                while filled < needed(y).end {
                    let end = needed(band.end - 1).end.min(filled + batch);
                    self.fill(simd, &ring, (image, filled..end), panel, sums, memory);
                    filled = end;
                }
                for (tap, line) in lines.iter_mut().enumerate() {
                    let row = (y * down.stride + tap * down.dilation).wrapping_sub(down.pad);
                    *line = if row < down.input { rows.add(ring.offset(row)) } else { zeros };
                }
                convolve(simd, across, &lines, weights.add(panel.offset), pixel, sums);
                let row = (image * down.output + y) * across.output * self.panels.columns;
                let sums = Sums {
                    values: sums,
                    stride: pixel,
                    column: panel.column,
                    width: panel.width,
                    output: memory.output(0),
                    origin: (row + panel.column) as isize,
                    rows: &self.targets,
                    integers: None,
                };
                self.epilogue.store(simd, &sums, memory);
            }
        }
        Ok(())
    }

    /// Puts some rows of an image into the ring.
    #[inline(always)]
    unsafe fn fill<S: Simd>(
        &self,
        simd: S,
        ring: &Ring,
        (image, rows): (usize, Range<usize>),
        panel: Panel,
        sums: *mut f32,
        memory: &Memory,
    ) {
        let [down, across] = self.slides;
        let target = |y: usize, x: usize| ring.offset(y) + (across.pad + x) * ring.pixel;
        match &self.source {
            &Source::Image { strides, dtype, zero_point } => {
                let input = memory.input::<u8>(0);
                for (y, x) in rows.flat_map(|y| (0..across.input).map(move |x| (y, x))) {
                    let at = [image, y, x].map(|index| index as isize);
                    let at = at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
                    for first in (0..panel.width).step_by(S::LANES) {
                        // SAFETY: the channels are inside the pixel, and the ring's are padded.
                        unsafe {
                            let (at, count) =
                                (at + (panel.column + first) as isize, panel.width - first);
                            let values = if dtype == DType::F32 {
                                simd.load_some(input.cast::<f32>().offset(at), count)
                            } else {
                                simd.load_bytes(input.offset(at), count, dtype == DType::I8)
                                    - simd.splat(zero_point)
                            };
                            values.store(ring.rows.add(target(y, x) + first));
                        }
                    }
                }
            }
            Source::Product(product) => {
                let (mut sources, mut targets) = ([0; 2 * FILL_PIXELS], [0; 2 * FILL_PIXELS]);
                let (mut y, mut x) = (rows.start, 0);
                for pixels in
                    pieces(rows.start * across.input..rows.end * across.input, sources.len())
                {
                    let (sources, targets) =
                        (&mut sources[..pixels.len()], &mut targets[..pixels.len()]);
                    let first = image * down.input * across.input + pixels.start;
                    product.rows.tabulate(first, [sources, targets]);
                    for entry in targets.iter_mut() {
                        *entry = target(y, x) as isize;
                        (y, x) = if x + 1 == across.input { (y + 1, 0) } else { (y, x + 1) };
                    }
                    let block = Block {
                        left: memory.input(0),
                        sources,
                        packed: memory.input(1),
                        sums,
                        column: 0,
                        output: ring.rows.cast(),
                        origin: 0,
                        targets,
                        widened: std::ptr::null_mut(),
                        row_sums: &[],
                    };
                    // Whole vectors, so that no lane of the ring is left with a slow subnormal.
                    let own = product.panels.get::<S>(panel.column / (S::PANEL_VECTORS * S::LANES));
                    let panel = Panel { width: ring.pixel, ..own };
                    // SAFETY: the pixels are rows of the product, and the targets are in the ring.
                    unsafe { product.multiply(simd, &block, panel, memory) };
                }
            }
        }
    }
}

/// Sums one row of the output from the `lines` of the ring that its windows cover.
#[inline(never)]
unsafe fn convolve<S: Simd>(
    simd: S,
    across: Slide,
    lines: &[*const f32],
    weights: *const f32,
    pixel: usize,
    sums: *mut f32,
) {
    // With constant steps, the loops unroll and neighbouring windows share their loads.
    macro_rules! with {
        ($steps:expr) => {
            // SAFETY: the caller's promise.
            enter!(simd, unsafe { slide(simd, $steps, across.output, lines, weights, pixel, sums) })
        };
    }
    match [across.taps, across.stride, across.dilation] {
        [3, 1, 1] => with!([3, 1, 1]),
        [3, 2, 1] => with!([3, 2, 1]),
        [5, 1, 1] => with!([5, 1, 1]),
        [5, 2, 1] => with!([5, 2, 1]),
        [7, 1, 1] => with!([7, 1, 1]),
        steps => with!(steps),
    }
}

#[inline(always)]
unsafe fn slide<S: Simd>(
    simd: S,
    [taps, stride, dilation]: [usize; 3],
    outputs: usize,
    lines: &[*const f32],
    weights: *const f32,
    pixel: usize,
    stored: *mut f32,
) {
    for first in (0..outputs).step_by(PIXELS) {
        for lane in (0..pixel).step_by(S::LANES) {
            let mut sums = [simd.splat(0.0); PIXELS];
            // SAFETY: the lines and the sums are padded to a whole number of `PIXELS`.
            unsafe {
                for (row, line) in lines.iter().enumerate() {
                    let line = line.add(first * stride * pixel + lane);
                    for tap in 0..taps {
                        let weight = simd.load(weights.add((row * taps + tap) * pixel + lane));
                        for (x, sum) in sums.iter_mut().enumerate() {
                            let value = simd.load(line.add((x * stride + tap * dilation) * pixel));
                            *sum = value.mul_add(weight, *sum);
                        }
                    }
                }
                for (x, sum) in sums.iter().enumerate() {
                    sum.store(stored.add((first + x) * pixel + lane));
                }
            }
        }
    }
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
        self.images * self.bands * self.panels.count()
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.epilogue)
    }
}
