//! The mean and the deviation of groups of channels, in an image whose channels are contiguous.

use tenon_plugin_api::Result;

use super::total::STRETCH;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch};
use crate::walk::{pieces, share};

/// Reads a dense `[images, pixels, channels]` and a scale for each channel. For each image and
/// channel it writes the group's mean, and the scale over the group's deviation.
pub struct Moments {
    shape: [usize; 3],
    groups: usize,
    epsilon: f32,
    /// How many tasks share an image.
    parts: usize,
}

impl Moments {
    pub fn new(machine: &Machine, shape: [usize; 3], groups: usize, epsilon: f32) -> Self {
        let parts = machine.tasks(shape.iter().product()).div_ceil(shape[0]).min(stretches(shape));
        Self { shape, groups, epsilon, parts }
    }

    /// Where the mean of each channel in a stretch of pixels is, and then the sum of its squared
    /// deviations from that.
    fn partial(&self, image: usize, stretch: usize, memory: &Memory) -> *mut f32 {
        memory.partials.at((image * stretches(self.shape) + stretch) * 2 * self.shape[2])
    }

    #[inline(always)]
    unsafe fn measure<S: Simd>(&self, simd: S, image: usize, stretch: usize, memory: &Memory) {
        let [_, pixels, channels] = self.shape;
        let (len, to) =
            (STRETCH.min(pixels - stretch * STRETCH), self.partial(image, stretch, memory));
        let from =
            memory.input::<f32>(0).wrapping_add((image * pixels + stretch * STRETCH) * channels);
        // SAFETY: the pixels are inside the image, and the stretch has its own floats.
        unsafe {
            for lanes in pieces(0..channels, S::LANES) {
                let (from, count) = (from.add(lanes.start), lanes.len());
                let mean = sum(simd, (from, channels), [len, count], None) / simd.splat(len as f32);
                let squares = sum(simd, (from, channels), [len, count], Some(mean));
                simd.store_some(to.add(lanes.start), count, mean);
                simd.store_some(to.add(channels + lanes.start), count, squares);
            }
        }
    }

    unsafe fn combine(&self, image: usize, memory: &Memory) {
        let [_, pixels, channels] = self.shape;
        for group in pieces(0..channels, channels / self.groups) {
            let parts = || {
                pieces(0..pixels, STRETCH).enumerate().flat_map(|(index, stretch)| {
                    let (from, len) = (self.partial(image, index, memory), stretch.len() as f64);
                    // SAFETY: every stretch has been measured.
                    let read = move |at: usize| f64::from(unsafe { from.add(at).read() });
                    group.clone().map(move |at| [len, read(at), read(channels + at)])
                })
            };
            let count = (pixels * group.len()) as f64;
            let mean = parts().map(|[len, mean, _]| len * mean).sum::<f64>() / count;
            let squares = parts().map(|[len, own, squares]| squares + len * (own - mean).powi(2));
            let deviation = (squares.sum::<f64>() / count + f64::from(self.epsilon)).sqrt();
            for channel in group.clone() {
                // SAFETY: the channel is inside the scale and both outputs.
                unsafe {
                    let scale = f64::from(memory.input::<f32>(1).add(channel).read_unaligned());
                    let at = image * channels + channel;
                    memory.output::<f32>(0).add(at).write(mean as f32);
                    memory.output::<f32>(1).add(at).write((scale / deviation) as f32);
                }
            }
        }
    }
}

fn stretches([_, pixels, _]: [usize; 3]) -> usize {
    pixels.div_ceil(STRETCH)
}

/// Sums `count` lanes of `len` pixels, or their squared distances from a center.
#[inline(always)]
unsafe fn sum<S: Simd>(
    simd: S,
    (from, pitch): (*const f32, usize),
    [len, count]: [usize; 2],
    center: Option<S::Vector>,
) -> S::Vector {
    let mut sums = [simd.splat(0.0); 4];
    for first in (0..len).step_by(4) {
        for (pixel, sum) in (first..len).zip(&mut sums) {
            // SAFETY: the caller vouches for the pixels.
            let x = unsafe { simd.load_some(from.add(pixel * pitch), count) };
            *sum = match center {
                Some(center) => (x - center).mul_add(x - center, *sum),
                None => *sum + x,
            };
        }
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

impl Kernel for Moments {
    fn name(&self) -> String {
        let [images, pixels, channels] = self.shape;
        format!("moments {images}x{pixels}x{channels}")
    }

    fn tasks(&self) -> usize {
        self.shape[0] * self.parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        let image = task / self.parts;
        // SAFETY: the caller's promise.
        unsafe {
            for stretch in share(stretches(self.shape), self.parts, task % self.parts) {
                dispatch!(isa, simd => self.measure(simd, image, stretch, memory));
            }
            if memory.partials.completes(image, self.parts) {
                self.combine(image, memory);
            }
        }
        Ok(())
    }

    fn partials(&self) -> [usize; 2] {
        [self.shape[0] * stretches(self.shape) * 2 * self.shape[2], self.shape[0]]
    }
}
