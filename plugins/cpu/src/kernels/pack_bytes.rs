//! Packs 8-bit weights as i8 into [panels](super::pack) whose words hold four neighbours along the depth.
//!
//! Each panel ends with a [`Summary`] of its columns.

use tenon_plugin_api::{DType, Result};

use super::pack::{Format, Panel, Panels};
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::tensor::Tensor;
use crate::walk::{Loop, Walk, pieces, share};

/// The last rows of a panel, each with a word for each column.
#[derive(Clone, Copy)]
pub struct Summary {
    /// The sums of the weights as i32, which take the input's zero point out of the products.
    pub totals: *const f32,
    /// The largest magnitude that the first or the last two weights of a word add up to, as f32.
    largest_pairs: *const f32,
    /// As i32, for weights that have zero points of their own.
    pub zero_points: Option<*const f32>,
    width: usize,
}

impl Summary {
    #[inline(always)]
    pub fn of<S: Simd>(packed: *const f32, panels: Panels, panel: Panel) -> Self {
        let width = panel.vectors * S::LANES;
        let row = |index: usize| packed.wrapping_add(panel.offset + (panels.depth + index) * width);
        let zero_points =
            (panels.format == Format::Bytes { has_zero_points: true }).then(|| row(2));
        Self { totals: row(0), largest_pairs: row(1), zero_points, width }
    }

    /// Whether the weights suit [`Simd::dot_small_bytes`].
    ///
    /// # Safety
    /// The panel must have been packed.
    pub unsafe fn is_small(self) -> bool {
        // SAFETY: the caller's promise.
        (0..self.width).all(|at| unsafe { self.largest_pairs.add(at).read_unaligned() } <= 128.0)
    }
}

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
        let (pitch, ones) = (panel.vectors * S::LANES, simd.splat(f32::from_bits(0x0001_0001)));
        // SAFETY: the caller vouches for both matrices, and this is one panel of them.
        unsafe {
            let mut row = to.add(panel.offset);
            let summary = Summary::of::<S>(to, self.panels, panel);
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
            let zero = simd.splat(0.0);
            for lane in (0..pitch).step_by(S::LANES) {
                let (mut total, mut largest) = (zero, zero);
                for row in 0..self.panels.depth {
                    for pair in simd.load(to.add(panel.offset + row * pitch + lane)).split_bytes() {
                        let sum = simd.dot_shorts(zero, ones, pair);
                        total = total.integers_plus(sum);
                        largest = largest.at_least(sum.integers_minus(zero).abs());
                    }
                }
                total.store(summary.totals.cast_mut().add(lane));
                largest.store(summary.largest_pairs.cast_mut().add(lane));
            }
            let Some(zero_points) = summary.zero_points else { return };
            for column in 0..pitch {
                let at =
                    (matrix * self.panels.columns + panel.column + column) % self.zero_points.len();
                zero_points.cast_mut().add(column).cast::<i32>().write(self.zero_points[at]);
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
