//! Packs 8-bit weights as i8 into [panels](super::pack) whose words hold four neighbours along the depth.
//!
//! Each panel has one more row: the sum of each column, which takes the input's zero point out of
//! the products. Weights that have zero points of their own end with a row of those, as i32.

use tenon_plugin_api::{DType, Result};

use super::pack::{Format, Panels};
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Loop, Walk, pieces, share};

#[derive(Debug)]
pub struct PackBytes {
    pub panels: Panels,
    batch: Walk<1>,
    taps: Walk<1>,
    /// The last axis of the depth, which is padded with zeros to whole words.
    channels: Loop<1>,
    column_stride: isize,
    /// What turns a stored byte into an i8.
    flip: u8,
    /// The zero point of each column in each matrix after that, or none if all are zero.
    zero_points: Vec<i32>,
    tasks: usize,
}

impl PackBytes {
    /// The axes of `source` are `batch_rank` for the batch, some for the depth, and the columns.
    /// `zero_points` has one for all the columns, one for each, or one for each in each matrix.
    pub fn new(machine: &Machine, source: &Tensor, batch_rank: usize, zero_points: &[i32]) -> Self {
        let flip = if source.dtype == DType::U8 { 128 } else { 0 };
        let has_zero_points = zero_points.iter().any(|&point| point != i32::from(flip));
        let zero_points =
            zero_points.iter().filter(|_| has_zero_points).map(|it| it - i32::from(flip)).collect();
        let last = source.rank() - 1;
        let walk = |axes: std::ops::Range<usize>| {
            Walk::new(axes.map(|at| (source.shape[at], [source.strides[at]])))
        };
        let (batch, taps) = (walk(0..batch_rank), walk(batch_rank..last - 1));
        let channels = Loop { size: source.shape[last - 1], strides: [source.strides[last - 1]] };
        let depth = taps.len() * channels.size.div_ceil(4);
        let panels = Panels::new(machine.isa, depth, source.shape[last])
            .in_format(Format::Bytes { has_zero_points });
        let tasks = machine.tasks(source.elements()).min(batch.len() * panels.count());
        Self {
            panels,
            batch,
            taps,
            channels,
            column_stride: source.strides[last],
            flip,
            zero_points,
            tasks,
        }
    }

    /// The size of the result.
    pub fn words(&self) -> usize {
        self.batch.len() * self.panels.words()
    }

    /// What the result depends on, besides the weights and the panels.
    pub fn variant(&self) -> Vec<u8> {
        let flip = Some(self.flip).filter(|&flip| flip != 0);
        flip.into_iter().chain(self.zero_points.iter().map(|&point| point as u8)).collect()
    }

    #[inline(always)]
    unsafe fn panel<S: Simd>(
        &self,
        simd: S,
        [matrix, index]: [usize; 2],
        from: *const u8,
        to: *mut f32,
    ) {
        let (panel, [step]) = (self.panels.get::<S>(index), self.channels.strides);
        let (pitch, ones) = (panel.vectors * S::LANES, simd.splat(f32::from_bits(0x01010101)));
        // SAFETY: the caller vouches for both matrices, and this is one panel of them.
        unsafe {
            let mut row = to.add(panel.offset);
            let totals = row.add(self.panels.depth * pitch);
            for [tap] in (0..self.taps.len()).map(|tap| self.taps.at(tap)) {
                for channels in pieces(0..self.channels.size, 4) {
                    let start = tap + channels.start as isize * step;
                    for column in 0..panel.width {
                        let first = from
                            .offset(start + (panel.column + column) as isize * self.column_stride);
                        let byte = |at: usize| {
                            if at < channels.len() {
                                *first.offset(at as isize * step) ^ self.flip
                            } else {
                                0
                            }
                        };
                        let word = match (step, channels.len()) {
                            (1, 4) => first.cast::<[u8; 4]>().read().map(|byte| byte ^ self.flip),
                            _ => [byte(0), byte(1), byte(2), byte(3)],
                        };
                        row.add(column).cast::<[u8; 4]>().write(word);
                    }
                    row.add(panel.width).write_bytes(0, pitch - panel.width);
                    row = row.add(pitch);
                }
            }
            for lane in (0..pitch).step_by(S::LANES) {
                let mut total = simd.splat(0.0);
                for row in 0..self.panels.depth {
                    total = simd.dot_bytes(
                        total,
                        ones,
                        simd.load(to.add(panel.offset + row * pitch + lane)),
                    );
                }
                total.store(totals.add(lane));
            }
            for column in (0..pitch).filter(|_| !self.zero_points.is_empty()) {
                let at =
                    (matrix * self.panels.columns + panel.column + column) % self.zero_points.len();
                totals.add(pitch + column).cast::<i32>().write(self.zero_points[at]);
            }
        }
    }
}

impl Kernel for PackBytes {
    fn name(&self) -> String {
        format!("pack bytes {}x{}", 4 * self.panels.depth, self.panels.columns)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let count = self.panels.count();
        for index in share(self.batch.len() * count, self.tasks, task) {
            let from = memory.input::<u8>(0).wrapping_offset(self.batch.at(index / count)[0]);
            let to = memory.output::<f32>(0).wrapping_add(index / count * self.panels.words());
            // SAFETY: these are one matrix of the batch and its place in the result.
            dispatch!(isa, simd => unsafe { self.panel(simd, [index / count, index % count], from, to) });
        }
        Ok(())
    }
}
