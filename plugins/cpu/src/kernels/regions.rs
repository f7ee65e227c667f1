//! Pools bilinear samples from regions of images, for all the channels at once.

use tenon_plugin_api::ops::{self, RoiPooling};
use tenon_plugin_api::{Result, ensure};

use super::normalize::for_vectors;
use super::{Kernel, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};

/// The most samples along one side of a bin.
const MOST_SAMPLES: usize = 4096;

/// Reads images with contiguous channels, dense regions and their samples' indices. Writes a dense
/// output with the channels last. A task takes one region.
pub struct RoiAlign {
    pub op: ops::RoiAlign,
    pub regions: usize,
    /// The images' shape and strides.
    pub shape: [usize; 4],
    pub strides: [isize; 4],
}

/// The offsets of a sample's two neighbours along one axis, with their weights.
type Neighbours = [(isize, f32); 2];

impl RoiAlign {
    /// The samples of all the bins along an axis, and how many each bin has.
    fn side(&self, ends: [f32; 2], bins: usize, axis: usize) -> Result<(Vec<Neighbours>, usize)> {
        let (op, size, stride) = (&self.op, self.shape[axis], self.strides[axis]);
        let [start, end] =
            ends.map(|end| end * op.spatial_scale - if op.half_pixel { 0.5 } else { 0.0 });
        let bin = if op.half_pixel { end - start } else { (end - start).max(1.0) } / bins as f32;
        let samples = if op.sampling_ratio > 0 { op.sampling_ratio } else { bin.ceil() as usize };
        ensure!(
            samples <= MOST_SAMPLES,
            "a bin of the region {ends:?} takes more than {MOST_SAMPLES} samples"
        );
        let neighbours = |index: usize| {
            let within = ((index % samples) as f32 + 0.5) * bin / samples as f32;
            let at = start + (index / samples) as f32 * bin + within;
            if !(-1.0..=size as f32).contains(&at) {
                return [(0, 0.0); 2];
            }
            let at = at.clamp(0.0, (size - 1) as f32);
            let [low, high] =
                [0, 1].map(|next| (at as usize + next).min(size - 1) as isize * stride);
            [(low, 1.0 - at.fract()), (high, at.fract())]
        };
        Ok(((0..bins * samples).map(neighbours).collect(), samples))
    }

    /// Writes one bin, whose samples are each of `rows` with each of `columns`.
    #[inline(always)]
    unsafe fn bin<S: Simd>(
        &self,
        simd: S,
        image: *const f32,
        [rows, columns]: [&[Neighbours]; 2],
        to: *mut f32,
    ) {
        let samples = rows.len() * columns.len();
        let takes_largest = self.op.mode == RoiPooling::Max && samples > 0;
        for_vectors!(at, count in 0..self.shape[1], {
            let mut pooled = [simd.splat(if takes_largest { f32::NEG_INFINITY } else { 0.0 }); 2];
            for &(down, height) in rows.as_flattened() {
                for column in columns {
                    for (pooled, &(across, width)) in pooled.iter_mut().zip(column) {
                        // SAFETY: the neighbours are pixels of the image, which have all channels.
                        let x = unsafe { simd.load_some(image.offset(down + across).add(at), count) };
                        let term = x * simd.splat(height * width);
                        *pooled = if takes_largest { pooled.max(term) } else { *pooled + term };
                    }
                }
            }
            let [a, b] = pooled;
            let result = if takes_largest { a.max(b) } else { (a + b) / simd.splat(samples.max(1) as f32) };
            // SAFETY: the caller vouches for one float for each channel.
            unsafe { simd.store_some(to.add(at), count, result) };
        });
    }
}

impl Kernel for RoiAlign {
    fn name(&self) -> String {
        format!("roi align {}x{}", self.regions, self.shape[1])
    }

    fn tasks(&self) -> usize {
        self.regions
    }

    unsafe fn run(&self, isa: Isa, region: usize, memory: &Memory) -> Result<()> {
        let ([batch, channels, ..], height, width) =
            (self.shape, self.op.output_height, self.op.output_width);
        // SAFETY: the region is one of the inputs' and the output's, and its sample is checked.
        unsafe {
            let [left, top, right, bottom] =
                memory.input::<[f32; 4]>(1).add(region).read_unaligned();
            let sample = memory.input::<i64>(2).add(region).read_unaligned();
            ensure!(
                (0..batch as i64).contains(&sample),
                "batch index {sample} is out of range for {batch} samples"
            );
            let image = memory.input::<f32>(0).offset(sample as isize * self.strides[0]);
            let ((rows, down), (columns, across)) =
                (self.side([top, bottom], height, 2)?, self.side([left, right], width, 3)?);
            dispatch!(isa, simd => for bin in 0..height * width {
                let sides = [&rows[bin / width * down..][..down], &columns[bin % width * across..][..across]];
                let to = memory.output::<f32>(0).add((region * height * width + bin) * channels);
                self.bin(simd, image, sides, to);
            });
        }
        Ok(())
    }
}
