//! Softmax and the normalisations, over the rows of a dense matrix.

use std::f32::consts::LOG2_E;

use tenon_plugin_api::Result;

use super::function::Binary;
use super::total::{STRETCH, Total};
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch, math};
use crate::walk::{pieces, share};

/// What is done to each row.
#[derive(Clone, Copy, Debug)]
pub enum Norm {
    Softmax,
    LogSoftmax,
    /// Divides by the root mean square, after taking the mean away if `centered`. Then multiplies
    /// by the second input and adds the third, as far as the kernel has that many `inputs`.
    Scale {
        centered: bool,
        epsilon: f32,
        inputs: usize,
    },
}

pub struct Normalize {
    norm: Norm,
    rows: usize,
    len: usize,
    tasks: usize,
}

/// Evaluates `$body` for each vector of a row, with the whole ones in a loop of their own.
macro_rules! for_vectors {
    ($at:ident, $count:ident in $range:expr, $body:block) => {{
        let std::ops::Range { start: mut $at, end } = $range;
        while $at + S::LANES <= end {
            let $count = S::LANES;
            $body
            $at += S::LANES;
        }
        if $at < end {
            let $count = end - $at;
            $body
        }
    }};
}

pub(super) use for_vectors;

/// Replaces the lanes from `count` on.
#[inline(always)]
pub fn masked<S: Simd>(simd: S, count: usize, x: S::Vector, filler: f32) -> S::Vector {
    if count < S::LANES { simd.keep_first(count, x, filler) } else { x }
}

/// The largest of `len` floats that is not NaN.
#[inline(always)]
unsafe fn largest<S: Simd>(simd: S, from: *const f32, len: usize) -> f32 {
    let mut largest = simd.splat(f32::NEG_INFINITY);
    for_vectors!(at, count in 0..len, {
        // SAFETY: the caller vouches for `len` floats.
        let x = unsafe { simd.load_some(from.add(at), count) };
        largest = largest.at_least(masked(simd, count, x, f32::NEG_INFINITY));
    });
    largest.largest()
}

/// Writes `e^(x - largest)` for `len` floats, perhaps in place, and returns the sum.
///
/// # Safety
/// They must be readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn exponentiate<S: Simd>(
    simd: S,
    from: *const f32,
    to: *mut f32,
    len: usize,
    largest: f32,
) -> f32 {
    let mut total = Total::new(simd, Binary::Add, 0.0);
    for stretch in pieces(0..len, STRETCH * S::LANES) {
        let mut sum = simd.splat(0.0);
        for_vectors!(at, count in stretch, {
            // SAFETY: the caller's promise.
            unsafe {
                let x = simd.load_some(from.add(at), count) - simd.splat(largest);
                let power = math::exp2(simd, x * simd.splat(LOG2_E));
                simd.store_some(to.add(at), count, power);
                sum = sum + masked(simd, count, power, 0.0);
            }
        });
        total.push(sum);
    }
    total.result().sum()
}

/// The logarithm of the sum of `len` powers, of which one is 1 and would round the others away.
#[inline(always)]
unsafe fn log_near_one<S: Simd>(simd: S, powers: *const f32, len: usize) -> f32 {
    let mut total = Total::new(simd, Binary::Add, 0.0);
    for at in (0..len).step_by(S::LANES) {
        // SAFETY: the caller vouches for `len` floats.
        let power = unsafe { simd.load_some(powers.add(at), len - at) };
        total.push(power.if_less(simd.splat(1.0), power, simd.splat(0.0)));
    }
    total.result().sum().ln_1p()
}

/// The mean of `x - center` over `len` floats, or of its square.
#[inline(always)]
unsafe fn moment<S: Simd>(
    simd: S,
    from: *const f32,
    len: usize,
    center: f32,
    squared: bool,
) -> f32 {
    let mut total = 0.0;
    // Two levels keep the rounding error of a long sum small.
    for stretch in pieces(0..len, STRETCH * S::LANES) {
        let mut sum = simd.splat(0.0);
        for_vectors!(at, count in stretch, {
            // SAFETY: the caller vouches for `len` floats.
            let x = unsafe { simd.load_some(from.add(at), count) };
            let x = masked(simd, count, x - simd.splat(center), 0.0);
            sum = sum + if squared { x * x } else { x };
        });
        total += f64::from(sum.sum());
    }
    (total / len as f64) as f32
}

impl Normalize {
    pub fn new(machine: &Machine, norm: Norm, rows: usize, len: usize) -> Self {
        Self { norm, rows, len, tasks: machine.tasks(2 * rows * len).min(rows) }
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(&self, simd: S, row: usize, memory: &Memory) {
        let len = self.len;
        // SAFETY: the row is inside the input and the output, and scale and bias are as long.
        unsafe {
            let (from, to) =
                (memory.input::<f32>(0).add(row * len), memory.output::<f32>(0).add(row * len));
            match self.norm {
                Norm::Softmax => {
                    let sum = exponentiate(simd, from, to, len, largest(simd, from, len));
                    for_vectors!(at, count in 0..len, {
                        let power = simd.load_some(to.add(at), count);
                        simd.store_some(to.add(at), count, power * simd.splat(1.0 / sum));
                    });
                }
                Norm::LogSoftmax => {
                    let largest = largest(simd, from, len);
                    let total = exponentiate(simd, from, to, len, largest);
                    let log = simd.splat(if total < 1.5 {
                        log_near_one(simd, to, len)
                    } else {
                        total.ln()
                    });
                    for_vectors!(at, count in 0..len, {
                        let x = simd.load_some(from.add(at), count);
                        simd.store_some(to.add(at), count, x - simd.splat(largest) - log);
                    });
                }
                Norm::Scale { centered, epsilon, inputs } => {
                    let mean = if centered { moment(simd, from, len, 0.0, false) } else { 0.0 };
                    let factor = 1.0 / (moment(simd, from, len, mean, true) + epsilon).sqrt();
                    let scale = (inputs > 1).then(|| memory.input::<f32>(1));
                    let bias = (inputs > 2).then(|| memory.input::<f32>(2));
                    for_vectors!(at, count in 0..len, {
                        let x = simd.load_some(from.add(at), count);
                        let mut y = (x - simd.splat(mean)) * simd.splat(factor);
                        if let Some(scale) = scale {
                            y = y * simd.load_some(scale.add(at), count);
                        }
                        if let Some(bias) = bias {
                            y = y + simd.load_some(bias.add(at), count);
                        }
                        simd.store_some(to.add(at), count, y);
                    });
                }
            }
        }
    }
}

impl Kernel for Normalize {
    fn name(&self) -> String {
        let name = if matches!(self.norm, Norm::Scale { .. }) { "normalize" } else { "softmax" };
        format!("{name} {}x{}", self.rows, self.len)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        dispatch!(isa, simd => for row in share(self.rows, self.tasks, task) {
            // SAFETY: the caller's promise.
            unsafe { self.row(simd, row, memory) };
        });
        Ok(())
    }
}
