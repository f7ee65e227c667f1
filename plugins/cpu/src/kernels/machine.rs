//! The processor that kernels are made for, and how much work is worth one of its threads.

use tenon_plugin_api::sdk::Host;

use crate::caches;
use crate::simd::Isa;

/// The least work that a task should have.
const WORTH_A_TASK: usize = 8192;
/// How many multiply-adds of a product take as long as one element of a simple loop.
pub const MULTIPLY_ADDS: usize = 16;

#[derive(Clone)]
pub struct Machine {
    pub isa: Isa,
    pub host: Host,
    /// The bytes of the second-level cache.
    pub cache: usize,
    /// Whether bytes are multiplied as they are, with no widening.
    pub has_vnni: bool,
}

impl Machine {
    pub fn new(isa: Isa, host: Host) -> Self {
        Self { isa, host, cache: caches::second_level(), has_vnni: isa.has_vnni() }
    }

    /// How many tasks to cut some work into, given in elements that pass through a simple loop.
    /// Several for each thread let a fast one relieve a slow one.
    pub fn tasks(&self, work: usize) -> usize {
        let threads = self.host.threads();
        // The more threads there are, the more time is lost while they wait.
        match work * threads.clamp(8, 32) / (8 * WORTH_A_TASK) {
            _ if threads == 1 => 1,
            most if most < threads => most.max(1),
            most => (most / threads).min(4) * threads,
        }
    }

    /// Into how many parts, up to `most`, to cut each of some equal units so that all threads are
    /// busy. A part has costs of its own, so more of them must even out the threads' loads clearly.
    pub fn parts(&self, units: usize, most: usize) -> usize {
        let threads = self.host.threads();
        let load = |parts: usize| (units * parts).div_ceil(threads) as f32 / parts as f32;
        (2..=most.min(threads))
            .fold(1, |best, parts| if load(parts) < 0.9 * load(best) { parts } else { best })
    }
}
