//! The loop over time of a recurrent layer. A task takes one direction of a few samples.

use std::ops::Range;

use tenon_plugin_api::{Result, ensure};

use super::gates::Activation;
use super::normalize::for_vectors;
use super::pack::Panels;
use super::tile::multiply_part;
use super::workspace::Workspace;
use super::{Kernel, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};

/// The most samples that a task takes.
const SAMPLES: usize = 6;

/// What one step computes.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Plain,
    Gated { linear_before_reset: bool },
    Memory { input_forget: bool, has_peepholes: bool },
}

/// The inputs are dense: the input's share of each gate `[T, N, D, G, H]`, the state's weights as
/// `D * G` packed matrices, and then ONNX's bias, lengths, initial states and peepholes. The outputs are ONNX's.
pub struct Recurrent {
    pub cell: Cell,
    /// For each direction, whether it is the reverse one.
    pub directions: &'static [bool],
    /// The functions of each direction in turn.
    pub activations: Vec<Activation>,
    pub clip: f32,
    pub steps: usize,
    pub batch: usize,
    pub panels: Panels,
}

/// One task's states and sums. A sample has `pitch` floats in each state, and in each gate's sums.
#[derive(Clone, Copy)]
struct Work {
    direction: usize,
    pitch: usize,
    state: *mut f32,
    /// The cell of an LSTM, or the state after the reset gate of a GRU.
    extra: *mut f32,
    sums: *mut f32,
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gated { .. } => 3,
            Self::Memory { .. } => 4,
        }
    }
}

impl Recurrent {
    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let (count, hidden, gates) =
            (self.directions.len(), self.panels.columns, self.cell.gates());
        let (direction, first) = (task % count, task / count * SAMPLES);
        let (samples, pitch) =
            (first..self.batch.min(first + SAMPLES), hidden.next_multiple_of(S::LANES));
        let (_workspace, [state, extra, sums]) =
            Workspace::take([1, 1, gates].map(|rows| SAMPLES * rows * pitch))?;
        let work = Work { direction, pitch, state, extra, sums };
        let states =
            &[state, extra][..if matches!(self.cell, Cell::Memory { .. }) { 2 } else { 1 }];
        let place = |sample: usize| (direction * self.batch + sample) * hidden;
        let mut lengths = [0; SAMPLES];
        // SAFETY: the samples and the direction are inside every operand, and the areas above.
        unsafe {
            for (row, sample) in samples.clone().enumerate() {
                let (length, steps) =
                    (memory.input::<i32>(3).add(sample).read_unaligned(), self.steps);
                lengths[row] = usize::try_from(length).unwrap_or(usize::MAX);
                ensure!(
                    lengths[row] <= steps,
                    "sequence length {length} is out of range for {steps} steps"
                );
                for (index, state) in states.iter().map(|state| state.add(row * pitch)).enumerate()
                {
                    let initial = memory.input::<f32>(4 + index).add(place(sample));
                    // A sample with no steps ends in zeros.
                    state.write_bytes(0, pitch);
                    state
                        .cast::<u8>()
                        .copy_from(initial.cast(), if length > 0 { 4 * hidden } else { 0 });
                }
            }
            for step in 0..self.steps {
                let time = if self.directions[direction] { self.steps - 1 - step } else { step };
                self.sum_gates(simd, work, time, samples.clone(), memory);
                for (row, sample) in samples.clone().enumerate() {
                    let to = memory
                        .output::<f32>(0)
                        .add(time * count * self.batch * hidden + place(sample));
                    if time < lengths[row] {
                        self.advance(
                            simd,
                            work,
                            row,
                            self.terms(direction, time, sample, memory),
                            memory,
                        );
                        to.copy_from(state.add(row * pitch), hidden);
                    } else {
                        to.write_bytes(0, hidden);
                    }
                }
            }
            for (row, sample) in samples.enumerate() {
                for (index, state) in states.iter().enumerate() {
                    memory
                        .output::<f32>(1 + index)
                        .add(place(sample))
                        .copy_from(state.add(row * pitch), hidden);
                }
            }
        }
        Ok(())
    }

    /// The input's share of a sample's gates, and the biases of the input and of the state.
    #[inline(always)]
    fn terms(
        &self,
        direction: usize,
        time: usize,
        sample: usize,
        memory: &Memory,
    ) -> [*const f32; 3] {
        let width = self.cell.gates() * self.panels.columns;
        let row = (time * self.batch + sample) * self.directions.len() + direction;
        let bias = memory.input::<f32>(2).wrapping_add(2 * direction * width);
        [memory.input::<f32>(0).wrapping_add(row * width), bias, bias.wrapping_add(width)]
    }

    /// Multiplies the states by each gate's weights.
    #[inline(always)]
    unsafe fn sum_gates<S: Simd>(
        &self,
        simd: S,
        work: Work,
        time: usize,
        samples: Range<usize>,
        memory: &Memory,
    ) {
        let (gates, pitch) = (self.cell.gates(), work.pitch);
        for gate in 0..gates {
            let resets = gate == 2 && self.cell == Cell::Gated { linear_before_reset: false };
            // SAFETY: the caller vouches for the samples, and the areas are padded.
            unsafe {
                for (row, sample) in samples.clone().enumerate().filter(|_| resets) {
                    let terms = self.terms(work.direction, time, sample, memory);
                    for_vectors!(at, count in 0..self.panels.columns, {
                        let [input, state] = self.shares(simd, work, terms, [row, 1, at, count]);
                        let kept = simd.load(work.state.add(row * pitch + at)) * self.gate(simd, work, 0, input + state);
                        kept.store(work.extra.add(row * pitch + at));
                    });
                }
                let packed = memory
                    .input::<f32>(1)
                    .add((work.direction * gates + gate) * self.panels.words());
                let left = (if resets { work.extra } else { work.state }.cast_const(), pitch);
                let (sums, all) =
                    ((work.sums.add(gate * pitch), gates * pitch), 0..self.panels.columns);
                multiply_part(
                    simd,
                    samples.len(),
                    left,
                    (packed, self.panels),
                    sums,
                    [all.clone(), all],
                );
            }
        }
    }

    /// The input's and the state's share of one vector of a gate, each with its bias.
    #[inline(always)]
    unsafe fn shares<S: Simd>(
        &self,
        simd: S,
        work: Work,
        terms: [*const f32; 3],
        [row, gate, at, count]: [usize; 4],
    ) -> [S::Vector; 2] {
        let own = gate * self.panels.columns + at;
        // SAFETY: the caller vouches for the row, the gate and `count` columns.
        unsafe {
            let sum = simd.load(work.sums.add((row * self.cell.gates() + gate) * work.pitch + at));
            let input =
                simd.load_some(terms[0].add(own), count) + simd.load_some(terms[1].add(own), count);
            [input, sum + simd.load_some(terms[2].add(own), count)]
        }
    }

    /// One of the direction's functions.
    #[inline(always)]
    fn activation(&self, work: Work, index: usize) -> Activation {
        // There are two directions at most.
        self.activations[work.direction * self.activations.len() / 2 + index]
    }

    /// That function of a gate's sum, which is clipped first.
    #[inline(always)]
    fn gate<S: Simd>(&self, simd: S, work: Work, index: usize, sum: S::Vector) -> S::Vector {
        let clipped = sum.at_least(simd.splat(-self.clip)).at_most(simd.splat(self.clip));
        self.activation(work, index).of(simd, clipped)
    }

    /// Takes one sample a step further.
    #[inline(always)]
    unsafe fn advance<S: Simd>(
        &self,
        simd: S,
        work: Work,
        row: usize,
        terms: [*const f32; 3],
        memory: &Memory,
    ) {
        let hidden = self.panels.columns;
        for at in (0..self.panels.columns).step_by(S::LANES) {
            let mut shares = [[simd.splat(0.0); 2]; 4];
            // SAFETY: the caller vouches for the row, and the areas are padded.
            unsafe {
                for (gate, shares) in shares[..self.cell.gates()].iter_mut().enumerate() {
                    *shares =
                        self.shares(simd, work, terms, [row, gate, at, self.panels.columns - at]);
                }
                let [state, cell] =
                    [work.state, work.extra].map(|area| area.add(row * work.pitch + at));
                let sums = [shares[0][0] + shares[0][1], shares[1][0] + shares[1][1]];
                let next = match self.cell {
                    Cell::Plain => self.gate(simd, work, 0, sums[0]),
                    Cell::Gated { linear_before_reset } => {
                        let [input, mut own] = shares[2];
                        if linear_before_reset {
                            own = own * self.gate(simd, work, 0, sums[1]);
                        }
                        let (update, new) = (
                            self.gate(simd, work, 0, sums[0]),
                            self.gate(simd, work, 1, input + own),
                        );
                        (simd.splat(1.0) - update).mul_add(new, update * simd.load(state))
                    }
                    Cell::Memory { input_forget, has_peepholes } => {
                        let (earlier, mut weights) = (simd.load(cell), [simd.splat(0.0); 3]);
                        let mut sums = [sums[0], sums[1], shares[2][0] + shares[2][1]];
                        if has_peepholes {
                            for (gate, weights) in weights.iter_mut().enumerate() {
                                let from = memory
                                    .input::<f32>(6)
                                    .add((3 * work.direction + gate) * hidden + at);
                                *weights = simd.load_some(from, hidden - at);
                            }
                            (sums[0], sums[2]) = (
                                earlier.mul_add(weights[0], sums[0]),
                                earlier.mul_add(weights[2], sums[2]),
                            );
                        }
                        let input = self.gate(simd, work, 0, sums[0]);
                        let forget = if input_forget {
                            simd.splat(1.0) - input
                        } else {
                            self.gate(simd, work, 0, sums[2])
                        };
                        let kept = forget.mul_add(
                            earlier,
                            input * self.gate(simd, work, 1, shares[3][0] + shares[3][1]),
                        );
                        kept.store(cell);
                        let output =
                            if has_peepholes { kept.mul_add(weights[1], sums[1]) } else { sums[1] };
                        self.gate(simd, work, 0, output) * self.activation(work, 2).of(simd, kept)
                    }
                };
                next.store(state);
            }
        }
    }
}

impl Kernel for Recurrent {
    fn name(&self) -> String {
        format!("recurrent {}x{}x{}", self.steps, self.batch, self.panels.columns)
    }

    fn tasks(&self) -> usize {
        self.directions.len() * self.batch.div_ceil(SAMPLES)
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }
}
