//! The last few rows of one panel of a depthwise convolution's input, as f32 with zeros on both sides.

use std::ops::Range;

use tenon_plugin_api::{DType, Result};

use super::{Depthwise, Source};
use crate::kernels::Memory;
use crate::kernels::normalize::for_vectors;
use crate::kernels::pack::Panel;
use crate::kernels::pool::Slide;
use crate::kernels::product::{Block, Product};
use crate::simd::{Simd, Vector, enter};
use crate::walk::pieces;

/// The ring is filled with about this many pixels at a time, to give a product whole tiles.
const FILL_PIXELS: usize = 96;
/// The most pixels that a product gets at once.
const BLOCK_PIXELS: usize = 192;

#[derive(Clone, Copy)]
pub struct Ring {
    /// A row of zeros follows the others.
    pub start: *mut f32,
    capacity: usize,
    /// How many rows are filled at a time.
    pub batch: usize,
    /// The floats in a pixel, and the pixels in a row.
    pub pixel: usize,
    width: usize,
}

impl Ring {
    /// A ring that has no memory yet, and whose rows suit `outputs` windows.
    pub fn new([down, across]: [Slide; 2], outputs: usize, pixel: usize) -> Self {
        let batch = FILL_PIXELS.div_ceil(across.input).min(down.input);
        Self {
            start: std::ptr::null_mut(),
            capacity: (down.reach() + batch - 1).min(down.input).next_power_of_two(),
            batch,
            pixel,
            width: Slide { output: outputs, ..across }.covered().max(across.pad + across.input),
        }
    }

    pub fn floats(&self) -> usize {
        (self.capacity + 1) * self.width * self.pixel
    }

    /// Where a row of the input starts, with its padding.
    #[inline(always)]
    pub fn offset(&self, row: usize) -> usize {
        (row & (self.capacity - 1)) * self.width * self.pixel
    }

    #[inline(always)]
    pub fn zeros(&self) -> *mut f32 {
        self.start.wrapping_add(self.capacity * self.width * self.pixel)
    }

    /// Writes the zeros.
    ///
    /// # Safety
    /// The ring must have its memory.
    pub unsafe fn clear(&self, across: Slide) {
        let (pitch, end) = (self.width * self.pixel, (across.pad + across.input) * self.pixel);
        // SAFETY: the caller's promise.
        unsafe {
            self.zeros().write_bytes(0, pitch);
            for row in (0..self.capacity).map(|row| self.start.add(row * pitch)) {
                row.write_bytes(0, across.pad * self.pixel);
                row.add(end).write_bytes(0, pitch - end);
            }
        }
    }
}

impl Depthwise {
    /// Puts some rows of an image into the ring.
    #[inline(never)]
    pub(super) unsafe fn fill<S: Simd>(
        &self,
        simd: S,
        ring: &Ring,
        (image, rows): (usize, Range<usize>),
        panel: Panel,
        memory: &Memory,
    ) -> Result<()> {
        let across = self.slides[1];
        let (strides, dtype, zero_point) = match &self.source {
            &Source::Image { strides, dtype, zero_point } => (strides, dtype, zero_point),
            // SAFETY: the caller's promise.
            Source::Product(product) => unsafe {
                return self.multiply(simd, product, ring, (image, rows), panel, memory);
            },
        };
        let (input, step) = (memory.input::<u8>(0), strides[2]);
        // SAFETY: the channels are inside the pixels, and the ring's are padded.
        enter!(simd, unsafe {
            for y in rows {
                let line = image as isize * strides[0] + y as isize * strides[1];
                let to = ring.start.add(ring.offset(y) + across.pad * ring.pixel);
                for_vectors!(lane, count in 0..panel.width, {
                    let (first, to) = (line + (panel.column + lane) as isize, to.add(lane));
                    for x in 0..across.input {
                        let at = first + x as isize * step;
                        let values = if dtype == DType::F32 {
                            simd.load_some(input.cast::<f32>().offset(at), count)
                        } else {
                            simd.load_bytes(input.offset(at), count, dtype == DType::I8)
                                - simd.splat(zero_point)
                        };
                        values.store(to.add(x * ring.pixel));
                    }
                });
            }
        });
        Ok(())
    }

    #[inline(always)]
    unsafe fn multiply<S: Simd>(
        &self,
        simd: S,
        product: &Product,
        ring: &Ring,
        (image, rows): (usize, Range<usize>),
        panel: Panel,
        memory: &Memory,
    ) -> Result<()> {
        let [down, across] = self.slides;
        let (mut sources, mut targets) = ([0; BLOCK_PIXELS], [0; BLOCK_PIXELS]);
        let (mut y, mut x) = (rows.start, 0);
        for pixels in pieces(rows.start * across.input..rows.end * across.input, BLOCK_PIXELS) {
            let (sources, targets) = (&mut sources[..pixels.len()], &mut targets[..pixels.len()]);
            product.sources.tabulate(image * down.input * across.input + pixels.start, [sources]);
            let mut rest = &mut *targets;
            while !rest.is_empty() {
                let (run, mut target) = (rest.len().min(across.input - x), ring.offset(y));
                target += (across.pad + x) * ring.pixel;
                for entry in &mut rest[..run] {
                    (*entry, target) = (target as isize, target + ring.pixel);
                }
                (y, x) = if x + run == across.input { (y + 1, 0) } else { (y, x + run) };
                rest = &mut rest[run..];
            }
            let block = Block {
                left: memory.input(0),
                sources,
                packed: memory.input(1),
                column: 0,
                output: ring.start.cast(),
                origin: -(panel.column as isize),
                targets,
                groups: 1,
                // So no lane of the ring is left with a slow subnormal.
                has_whole_vectors: true,
            };
            let index = panel.column / (S::PANEL_VECTORS * S::LANES);
            // SAFETY: the pixels are rows of the product, and the targets are in the ring.
            unsafe { product.multiply(simd, &block, index..index + 1, memory) }?;
        }
        Ok(())
    }
}
