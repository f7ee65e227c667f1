//! Conversions between f32 and 8-bit integers.

use tenon_plugin_api::ops::{Affine, Rounding};
use tenon_plugin_api::{DType, Result};

use super::normalize::for_vectors;
use super::{Kernel, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::walk::share;

/// Converts `len` stored bytes to the real numbers that they stand for.
///
/// # Safety
/// That many must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn dequantize<S: Simd>(
    simd: S,
    affine: Affine,
    signed: bool,
    from: *const u8,
    to: *mut f32,
    len: usize,
) {
    let (zero_point, scale) = (simd.splat(affine.zero_point as f32), simd.splat(affine.scale));
    for_vectors!(at, count in 0..len, {
        // SAFETY: the caller's promise.
        unsafe {
            let stored = simd.load_bytes(from.add(at), count, signed);
            simd.store_some(to.add(at), count, (stored - zero_point) * scale);
        }
    });
}

/// Converts `len` real numbers to stored bytes. NaN becomes 0.
///
/// # Safety
/// That many must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn quantize<S: Simd>(
    simd: S,
    rounding: Rounding,
    from: *const f32,
    to: *mut u8,
    len: usize,
) {
    let (min, max) = (simd.splat(rounding.min as f32), simd.splat(rounding.max as f32));
    let (zero_point, scale) = (simd.splat(rounding.zero_point as f32), simd.splat(rounding.scale));
    for_vectors!(at, count in 0..len, {
        // SAFETY: the caller's promise.
        unsafe {
            let steps = (simd.load_some(from.add(at), count) / scale).round();
            (steps + zero_point).at_least(min).at_most(max).store_bytes(to.add(at), count);
        }
    });
}

/// Finds the range of each task's share of a dense tensor, zero included. Writes `[tasks, 2]`.
#[derive(Clone, Copy)]
pub struct Ranges {
    pub elements: usize,
    pub tasks: usize,
}

impl Kernel for Ranges {
    fn name(&self) -> String {
        format!("range {}", self.elements)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        #[inline(always)]
        unsafe fn range<S: Simd>(simd: S, from: *const f32, len: usize) -> [f32; 2] {
            let [mut low, mut high, mut nan] = [simd.splat(0.0); 3];
            for_vectors!(at, count in 0..len, {
                // SAFETY: the caller vouches for `len` floats.
                let x = unsafe { simd.load_some(from.add(at), count) };
                (low, high, nan) = (low.at_most(x), high.at_least(x), x.if_nan(x, nan));
            });
            [nan.sum() - (simd.splat(0.0) - low).largest(), nan.sum() + high.largest()]
        }
        let own = share(self.elements, self.tasks, task);
        // SAFETY: the share is inside the input, and each task has its own pair in the output.
        unsafe {
            let from = memory.input::<f32>(0).add(own.start);
            let found = dispatch!(isa, simd => range(simd, from, own.len()));
            memory.output::<[f32; 2]>(0).add(task).write(found);
        }
        Ok(())
    }
}

/// Reads a tensor and its [`Ranges`], and writes it as u8, and the scale and the zero point.
pub struct QuantizeToRange(pub Ranges);

impl Kernel for QuantizeToRange {
    fn name(&self) -> String {
        format!("quantize {}", self.0.elements)
    }

    fn tasks(&self) -> usize {
        self.0.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let (Ranges { elements, tasks }, mut low, mut high) = (self.0, 0f32, 0f32);
        // SAFETY: the second input holds a pair for each task.
        for range in unsafe { std::slice::from_raw_parts(memory.input::<[f32; 2]>(1), tasks) } {
            low = if range[0].is_nan() || range[0] < low { range[0] } else { low };
            high = high.max(range[1]);
        }
        let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
        let zero_point = (-low / scale).round_ties_even() as u8;
        let rounding = Rounding::new(DType::U8, Affine { scale, zero_point: zero_point.into() });
        let own = share(elements, tasks, task);
        // SAFETY: the share is inside the input and the first output; one task writes the others.
        unsafe {
            let (from, to) =
                (memory.input::<f32>(0).add(own.start), memory.output::<u8>(0).add(own.start));
            dispatch!(isa, simd => quantize(simd, rounding, from, to, own.len()));
            if task == 0 {
                memory.output::<f32>(1).write(scale);
                memory.output::<u8>(2).write(zero_point);
            }
        }
        Ok(())
    }
}

/// Reads dense bytes and a table of 256 elements, and writes the element for each byte.
pub struct Lookup {
    pub elements: usize,
    /// The size of the table's elements: 1 or 4.
    pub element: usize,
    pub tasks: usize,
}

impl Kernel for Lookup {
    fn name(&self) -> String {
        format!("lookup {}", self.elements)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, _: Isa, task: usize, memory: &Memory) -> Result<()> {
        unsafe fn look_up<T>(elements: std::ops::Range<usize>, memory: &Memory) {
            let (from, table, to) =
                (memory.input::<u8>(0), memory.input::<T>(1), memory.output::<T>(0));
            for at in elements {
                // SAFETY: the element is inside both tensors, and the table has one for each byte.
                unsafe { to.add(at).write(table.add(from.add(at).read().into()).read_unaligned()) };
            }
        }
        let own = share(self.elements, self.tasks, task);
        // SAFETY: the caller's promise.
        unsafe {
            if self.element == 1 { look_up::<u8>(own, memory) } else { look_up::<u32>(own, memory) }
        };
        Ok(())
    }
}
