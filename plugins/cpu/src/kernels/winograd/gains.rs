//! Measures how much each filter can magnify the rounding of Winograd's transforms.

use tenon_plugin_api::Result;

use crate::kernels::halves::widen;
use crate::kernels::workspace::Workspace;
use crate::kernels::{Kernel, Machine, Memory};
use crate::simd::{Half, Isa, MAX_LANES, Simd, Vector, dispatch};
use crate::walk::share;

/// Weights count as whole if they are whole multiples of one over this, as a binomial filter's are.
const DENOMINATOR: f32 = 256.0;
/// How many terms of one sign round as much as a single term of their mean size, at the worst.
const TERMS_FOR_ONE: f32 = 256.0;

/// Reads plain weights, and writes a gain for each filter, padded with zeros to whole vectors.
///
/// A gain times a patch's largest input is about the largest number that the transforms round,
/// even where the channels cancel and leave no trace of it in the outputs. A filter of whole
/// numbers has an infinite gain: only a direct sum is exact for it, as its user expects.
pub struct Gains {
    filters: usize,
    len: usize,
    half: Option<Half>,
    tasks: usize,
}

impl Gains {
    pub fn new(machine: &Machine, filters: usize, len: usize, half: Option<Half>) -> Self {
        Self { filters, len, half, tasks: machine.tasks(filters * len).min(filters) }
    }

    /// The size of the result.
    pub fn words(&self) -> usize {
        self.filters.next_multiple_of(MAX_LANES)
    }
}

#[inline(always)]
unsafe fn gain<S: Simd>(simd: S, weights: *const f32, len: usize) -> f32 {
    let [mut largest, mut total, mut fraction] = [simd.splat(0.0); 3];
    for at in (0..len).step_by(S::LANES) {
        // SAFETY: the caller vouches for `len` floats.
        let size = unsafe { simd.load_some(weights.add(at), len - at) }.abs();
        let steps = size * simd.splat(DENOMINATOR);
        fraction = fraction.at_least((steps - steps.round()).abs());
        (largest, total) = (largest.at_least(size), total + size);
    }
    let largest = largest.largest();
    if largest > 0.0 && fraction.largest() == 0.0 {
        return f32::INFINITY;
    }
    (largest / 2.0).max(total.sum() / TERMS_FOR_ONE)
}

impl Kernel for Gains {
    fn name(&self) -> String {
        format!("gains {}x{}", self.filters, self.len)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let (_workspace, [widened]) = Workspace::take([self.len])?;
        dispatch!(isa, simd => for filter in share(self.words(), self.tasks, task) {
            let mut weights = memory.input::<f32>(0).wrapping_add(filter * self.len);
            let len = if filter < self.filters { self.len } else { 0 };
            // SAFETY: this is one filter's row, or nothing, and its place in the result.
            unsafe {
                if let Some(half) = self.half {
                    widen(simd, half, memory.input::<u16>(0).wrapping_add(filter * self.len), widened, len);
                    weights = widened;
                }
                memory.output::<f32>(0).add(filter).write(gain(simd, weights, len));
            }
        });
        Ok(())
    }
}
