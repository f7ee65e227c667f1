//! Max and average pooling of images whose channels are contiguous.

use std::ops::Range;

use tenon_plugin_api::Result;

use super::function::Binary;
use super::pixels::Pixels;
use super::total::{STRETCH, Total};
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Walk, share};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input.
    pub pad: usize,
}

impl Slide {
    /// Along an axis of size one.
    pub const STILL: Self = Self { input: 1, output: 1, taps: 1, stride: 1, dilation: 1, pad: 0 };

    /// The distance from a window's first tap to just past its last.
    pub fn reach(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// How much of the padded input the windows cover.
    pub fn covered(self) -> usize {
        (self.output - 1) * self.stride + self.reach()
    }

    /// The positions in the input that the window for `position` reads, a dilation apart.
    #[inline(always)]
    fn inside(self, position: usize) -> Range<usize> {
        let start = position * self.stride;
        let end = (start + self.reach()).saturating_sub(self.pad).min(self.input);
        let skipped =
            if start < self.pad { (self.pad - start).next_multiple_of(self.dilation) } else { 0 };
        start + skipped - self.pad..end
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    Max,
    Average {
        count_padding: bool,
    },
    /// Of u8, or of i8 if `signed`.
    MaxBytes {
        signed: bool,
    },
}

/// Writes an output with the channels last.
pub struct Pool {
    pooling: Pooling,
    slides: [Slide; 3],
    /// The input's strides along the batch and the three spatial axes.
    strides: [isize; 4],
    channels: usize,
    rows: usize,
    pixels: Pixels,
    tasks: usize,
}

impl Pool {
    /// `input` is `[N, C, D, H, W]`.
    pub fn new(machine: &Machine, pooling: Pooling, slides: [Slide; 3], input: &Tensor) -> Self {
        let rows = input.shape[0] * slides[0].output * slides[1].output;
        Self {
            pooling,
            slides,
            strides: [0, 2, 3, 4].map(|axis| input.strides[axis]),
            channels: input.shape[1],
            rows,
            pixels: Pixels::dense(rows * slides[2].output, input.shape[1]),
            tasks: machine.tasks(input.elements()).min(rows),
        }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) {
        let [depth, height, width] = self.slides;
        let (mut lines, mut taps) = (Vec::new(), Vec::new());
        for row in share(self.rows, self.tasks, task) {
            let (plane, y) = (row / height.output, row % height.output);
            let image = (plane / depth.output) as isize * self.strides[0];
            lines.clear();
            for z in depth.inside(plane % depth.output).step_by(depth.dilation) {
                let plane = image + z as isize * self.strides[1];
                let ys = height.inside(y).step_by(height.dilation);
                lines.extend(ys.map(|y| plane + y as isize * self.strides[2]));
            }
            let (start, step) = (self.pixels.start(row * width.output), self.pixels.step());
            for x in 0..width.output {
                taps.clear();
                for x in width.inside(x).step_by(width.dilation) {
                    taps.extend(lines.iter().map(|line| line + x as isize * self.strides[3]));
                }
                let target = (start + x as isize * step) as usize;
                // SAFETY: the taps are inside the input, and the pixel is inside the output.
                unsafe {
                    match self.pooling {
                        Pooling::MaxBytes { signed } => {
                            self.largest_bytes(signed, &taps, target, memory)
                        }
                        _ => self.pixel(simd, &taps, target, memory),
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn largest_bytes(&self, signed: bool, taps: &[isize], target: usize, memory: &Memory) {
        let (input, output) = (memory.input::<u8>(0), memory.output::<u8>(0).wrapping_add(target));
        // Flipping the sign bit puts i8 into the order of u8.
        let (flip, mut channel) = (if signed { 0x80 } else { 0 }, 0);
        macro_rules! in_chunks_of {
            ($($len:literal)+) => {$(
                while self.channels - channel >= $len {
                    let mut largest = [0u8; $len];
                    // SAFETY: the caller vouches for all channels of the taps and the target.
                    unsafe {
                        for &tap in taps {
                            let bytes = input.offset(tap).add(channel).cast::<[u8; $len]>().read();
                            for at in 0..$len {
                                largest[at] = largest[at].max(bytes[at] ^ flip);
                            }
                        }
                        largest.iter_mut().for_each(|byte| *byte ^= flip);
                        output.add(channel).cast::<[u8; $len]>().write(largest);
                    }
                    channel += $len;
                }
            )+};
        }
        in_chunks_of!(64 16 1);
    }

    #[inline(always)]
    unsafe fn pixel<S: Simd>(&self, simd: S, taps: &[isize], target: usize, memory: &Memory) {
        let (input, output) = (memory.input::<f32>(0), memory.output::<f32>(0));
        for channel in (0..self.channels).step_by(S::LANES) {
            let count = self.channels - channel;
            // SAFETY: the caller vouches for all channels of the taps and the target.
            unsafe {
                let from = input.add(channel);
                let mut result;
                if let Pooling::Average { count_padding } = self.pooling {
                    let mut total = Total::new(simd, Binary::Add, 0.0);
                    for stretch in taps.chunks(STRETCH) {
                        let mut sum = simd.splat(0.0);
                        for &tap in stretch {
                            sum = sum + simd.load_some(from.offset(tap), count);
                        }
                        total.push(sum);
                    }
                    let whole = self.slides.iter().map(|slide| slide.taps as f32).product();
                    let divisor = if count_padding { whole } else { taps.len() as f32 };
                    result = total.result() / simd.splat(divisor);
                } else {
                    result = simd.splat(f32::NEG_INFINITY);
                    for &tap in taps {
                        result = result.max(simd.load_some(from.offset(tap), count));
                    }
                }
                simd.store_some(output.add(target + channel), count, result);
            }
        }
    }
}

impl Kernel for Pool {
    fn name(&self) -> String {
        format!("pool {}x{}x{}", self.rows, self.slides[2].output, self.channels)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) });
        Ok(())
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        self.pixels.redirect(rows, width)
    }
}
