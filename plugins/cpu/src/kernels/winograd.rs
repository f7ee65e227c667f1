//! 3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//!
//! The weights are transformed as they are used. Stored transformed they would be four times as
//! large, and fetching that from memory costs more than the arithmetic.

use std::array;
use std::ops::Range;

use tenon_plugin_api::Result;

use super::epilogue::{Epilogue, Sums};
use super::pack::{Panel, Panels};
use super::pool::Slide;
use super::tile::{self, Span, Tile};
use super::workspace::Workspace;
use super::{Kernel, Machine, Memory};
use crate::simd::{Isa, Simd, Vector, dispatch, enter};
use crate::tensor::Tensor;
use crate::walk::{pieces, share};

/// The sides of a patch of the output, and of the input that it needs.
const OUT: usize = 4;
const IN: usize = 6;
/// The most patches that a task takes.
const PATCHES: usize = 36;
/// How many channels of the weights are transformed at a time.
const CHANNELS: usize = 64;
/// About how much transformed input stays in the second-level cache.
const INPUT_BYTES: usize = 600 << 10;

/// Reads an image with contiguous channels, and weights packed with the rows `[C, 3, 3]`.
/// Writes a dense output with the channels last.
pub struct Winograd {
    slides: [Slide; 2],
    /// The input's strides along the batch, the height and the width.
    strides: [isize; 3],
    channels: usize,
    panels: Panels,
    epilogue: Epilogue,
    patches: usize,
    patch_parts: usize,
    panel_parts: usize,
}

/// A patch's image, and its first row and column in the output.
type Corner = [usize; 3];

/// One matrix for each of the 36 points of a transformed patch, with a row for each patch.
#[derive(Clone, Copy)]
struct Points {
    start: *mut f32,
    /// The distances between points and between patches.
    point: usize,
    patch: usize,
}

impl Points {
    #[inline(always)]
    fn at(self, point: usize, patch: usize) -> *mut f32 {
        self.start.wrapping_add(point * self.point + patch * self.patch)
    }
}

impl Winograd {
    /// Whether a convolution is of this kind, and large enough to repay the transforms.
    pub fn pays(slides: [Slide; 2], images: usize, channels: usize, columns: usize) -> bool {
        let fits =
            slides.iter().all(|slide| [slide.taps, slide.stride, slide.dilation] == [3, 1, 1]);
        let patches = images * slides[0].output.div_ceil(OUT) * slides[1].output.div_ceil(OUT);
        // Transforming the weights costs as much as multiplying four more patches.
        let direct = 9 * images * slides[0].output * slides[1].output;
        fits && channels.min(columns) >= 16 && 4 * IN * IN * (patches + 4) < 3 * direct
    }

    pub fn new(
        machine: &Machine,
        input: &Tensor,
        slides: [Slide; 2],
        panels: Panels,
        epilogue: Epilogue,
    ) -> Self {
        let (channels, threads) = (input.shape[1], machine.host.threads());
        let patches =
            input.shape[0] * slides[0].output.div_ceil(OUT) * slides[1].output.div_ceil(OUT);
        let block = (INPUT_BYTES / (4 * IN * IN * channels)).clamp(16, PATCHES);
        let (mut patch_parts, mut panel_parts) = (patches.div_ceil(block), 1);
        if patch_parts < threads && panels.count() > 1 {
            panel_parts = threads.div_ceil(patch_parts).min(panels.count());
        } else {
            patch_parts = patch_parts.next_multiple_of(threads).min(patches);
        }
        let strides = [0, 2, 3].map(|axis| input.strides[axis]);
        Self { slides, strides, channels, panels, epilogue, patches, patch_parts, panel_parts }
    }

    fn corner(&self, patch: usize) -> Corner {
        let [down, across] = self.slides.map(|slide| slide.output.div_ceil(OUT));
        [patch / across / down, patch / across % down * OUT, patch % across * OUT]
    }

    /// The input's pixel at a position of the padded image, unless that is padding.
    #[inline(always)]
    fn pixel(&self, [image, y, x]: Corner, memory: &Memory) -> Option<*const f32> {
        let (y, x) = (y.wrapping_sub(self.slides[0].pad), x.wrapping_sub(self.slides[1].pad));
        let [a, b, c] = self.strides;
        let inside = y < self.slides[0].input && x < self.slides[1].input;
        let at = || image as isize * a + y as isize * b + x as isize * c;
        inside.then(|| memory.input::<f32>(0).wrapping_offset(at()))
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let patches = share(self.patches, self.patch_parts, task / self.panel_parts);
        let (depth, width) =
            (self.channels.next_multiple_of(S::LANES), S::PANEL_VECTORS * S::LANES);
        // The extra line keeps the 36 points out of each other's cache sets.
        let point = [depth, width].map(|row| patches.len() * row + 16);
        let (_workspace, [inputs, products, weights, sums, zeros]) = Workspace::take([
            IN * IN * point[0],
            IN * IN * point[1],
            IN * (CHANNELS * width + 16),
            OUT * OUT * width,
            depth,
        ])?;
        let inputs = Points { start: inputs, point: point[0], patch: depth };
        // SAFETY: the areas have the sizes above, and the patches and panels are the kernel's own.
        unsafe {
            zeros.write_bytes(0, depth);
            for (row, patch) in patches.clone().enumerate() {
                let [image, y, x] = self.corner(patch);
                let pixel =
                    |at| self.pixel([image, y + at / IN, x + at % IN], memory).unwrap_or(zeros);
                let pixels = array::from_fn(pixel);
                enter!(simd, transform_input(simd, &pixels, self.channels, inputs, row));
            }
            for index in share(self.panels.count(), self.panel_parts, task % self.panel_parts) {
                let panel = self.panels.get::<S>(index);
                let products =
                    Points { start: products, point: point[1], patch: panel.vectors * S::LANES };
                let packed = memory.input::<f32>(1).add(panel.offset);
                for channels in pieces(0..self.channels, CHANNELS) {
                    multiply(simd, [inputs, products], patches.len(), channels, packed, weights);
                }
                for (row, corner) in patches.clone().map(|patch| self.corner(patch)).enumerate() {
                    if !enter!(simd, transform_output(simd, products, row, sums)) {
                        enter!(simd, self.sum_directly(simd, corner, panel, sums, memory));
                    }
                    self.store(simd, corner, panel, sums, memory);
                }
            }
        }
        Ok(())
    }

    /// Sums a patch without the transforms, which would spread a NaN or an infinity over all of it.
    #[inline(always)]
    unsafe fn sum_directly<S: Simd>(
        &self,
        simd: S,
        corner: Corner,
        panel: Panel,
        sums: *mut f32,
        memory: &Memory,
    ) {
        let ([image, y, x], width) = (corner, panel.vectors * S::LANES);
        for (at, lane) in
            (0..OUT * OUT).flat_map(|at| (0..width).step_by(S::LANES).map(move |lane| (at, lane)))
        {
            let mut sum = simd.splat(0.0);
            // SAFETY: the pixels are inside the input, and the weights inside the panel.
            unsafe {
                let weights = memory.input::<f32>(1).add(panel.offset + lane);
                for tap in 0..9 {
                    let position = [image, y + at / OUT + tap / 3, x + at % OUT + tap % 3];
                    let pixel = self.pixel(position, memory);
                    for channel in 0..self.channels {
                        let value = pixel.map_or(0.0, |pixel| pixel.add(channel).read_unaligned());
                        let weight = simd.load(weights.add((channel * 9 + tap) * width));
                        sum = simd.splat(value).mul_add(weight, sum);
                    }
                }
                sum.store(sums.add(at * width + lane));
            }
        }
    }

    /// Stores as much of a patch as is inside the output.
    #[inline(always)]
    unsafe fn store<S: Simd>(
        &self,
        simd: S,
        corner: Corner,
        panel: Panel,
        sums: *mut f32,
        memory: &Memory,
    ) {
        let ([image, y, x], [down, across]) = (corner, self.slides.map(|slide| slide.output));
        let (columns, stride) = (self.panels.columns, panel.vectors * S::LANES);
        let (height, width) = (OUT.min(down - y), OUT.min(across - x));
        let targets: [isize; OUT * OUT] =
            array::from_fn(|at| ((at / OUT * across + at % OUT) * columns) as isize);
        let (runs, len) = if width == OUT { (1, height * OUT) } else { (height, width) };
        for first in (0..runs).map(|run| run * OUT) {
            let sums = Sums {
                values: sums.wrapping_add(first * stride),
                stride,
                column: panel.column,
                width: panel.width,
                output: memory.output(0),
                origin: (((image * down + y) * across + x) * columns + panel.column) as isize,
                rows: &targets[first..first + len],
                integers: None,
            };
            // SAFETY: these pixels of the patch are inside the output.
            unsafe { self.epilogue.store(simd, &sums, memory) };
        }
    }
}

/// `Bᵀd` for the points 0, ±1, ±2 and infinity.
#[inline(always)]
fn spread_input<S: Simd>(simd: S, d: [S::Vector; IN]) -> [S::Vector; IN] {
    let (two, four) = (simd.splat(2.0), simd.splat(4.0));
    let (minus_two, minus_four) = (simd.splat(-2.0), simd.splat(-4.0));
    let (even, odd) = (d[2].mul_add(minus_four, d[4]), d[1].mul_add(minus_four, d[3]));
    let (near, slope) = (d[4] - d[2], d[3] - d[1]);
    let first = (d[0] - d[2]).mul_add(four, near);
    let last = slope.mul_add(minus_four, d[5] - d[3]);
    [first, even + odd, even - odd, slope.mul_add(two, near), slope.mul_add(minus_two, near), last]
}

/// `Gg`, without the factors in [`FACTORS`]: the polynomial `g` at the six points.
#[inline(always)]
fn spread_weights<S: Simd>(simd: S, g: [S::Vector; 3]) -> [S::Vector; IN] {
    let (ones, twos) = (g[0] + g[2], g[2].mul_add(simd.splat(4.0), g[0]));
    let (plus, minus) = (g[1].mul_add(simd.splat(2.0), twos), g[1].mul_add(simd.splat(-2.0), twos));
    [g[0], ones + g[1], ones - g[1], plus, minus, g[2]]
}

/// The factors of the rows of `G`. The input takes them, since it is the smaller where it matters.
const FACTORS: [f32; IN] = [1. / 4., -1. / 6., -1. / 6., 1. / 24., 1. / 24., 1.];

/// `Aᵀm`.
#[inline(always)]
fn gather_output<S: Simd>(simd: S, m: [S::Vector; IN]) -> [S::Vector; OUT] {
    let (sums, gaps) = ([m[1] + m[2], m[3] + m[4]], [m[1] - m[2], m[3] - m[4]]);
    [
        m[0] + sums[0] + sums[1],
        gaps[1].mul_add(simd.splat(2.0), gaps[0]),
        sums[1].mul_add(simd.splat(4.0), sums[0]),
        gaps[1].mul_add(simd.splat(8.0), gaps[0]) + m[5],
    ]
}

#[inline(always)]
unsafe fn transform_input<S: Simd>(
    simd: S,
    pixels: &[*const f32; IN * IN],
    channels: usize,
    to: Points,
    patch: usize,
) {
    for channel in (0..channels).step_by(S::LANES) {
        let mut rows = [[simd.splat(0.0); IN]; IN];
        // SAFETY: each pixel has all channels, and the points' rows are padded to whole vectors.
        unsafe {
            for y in 0..IN {
                let mut row = [simd.splat(0.0); IN];
                for x in 0..IN {
                    row[x] = simd.load_some(pixels[y * IN + x].add(channel), channels - channel);
                }
                rows[y] = spread_input(simd, row);
            }
            for x in 0..IN {
                let column = spread_input(
                    simd,
                    [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]],
                );
                for y in 0..IN {
                    let value = column[y] * simd.splat(FACTORS[y] * FACTORS[x]);
                    value.store(to.at(y * IN + x, patch).add(channel));
                }
            }
        }
    }
}

/// Adds some channels' share to the products of one panel, one row of points at a time.
#[inline(always)]
unsafe fn multiply<S: Simd>(
    simd: S,
    [inputs, products]: [Points; 2],
    patches: usize,
    channels: Range<usize>,
    packed: *const f32,
    weights: *mut f32,
) {
    let (width, words) = (products.patch, channels.len());
    let weights = Points { start: weights, point: CHANNELS * width + 16, patch: width };
    let rows: [isize; PATCHES] = array::from_fn(|patch| (4 * patch * inputs.patch) as isize);
    let packed = packed.wrapping_add(channels.start * 9 * width);
    let (next, vectors) = (packed.wrapping_add(words * 9 * width).cast::<u8>(), width / S::LANES);
    let pace = width.div_ceil(tile::heights::<S>(patches, vectors).len());
    for y in 0..IN {
        macro_rules! row {
            ($($y:literal)+) => {
                match y {
                    // SAFETY: the channels are inside the panel, and `weights` holds that many.
                    $($y => enter!(simd, unsafe { transform_weights::<S, $y>(simd, packed, words, weights) }),)+
                    _ => unreachable!(),
                }
            };
        }
        row!(0 1 2 3 4 5);
        for (x, point) in (y * IN..(y + 1) * IN).enumerate() {
            let tile = Tile {
                left: inputs.at(point, 0).cast(),
                rows: &rows[..patches],
                spans: &[Span { offset: 4 * channels.start as isize, words }],
                panel: weights.at(x, 0),
                vectors,
                sums: products.at(point, 0),
                stride: width,
                resume: channels.start > 0,
                upcoming: (next.wrapping_add(point * words * width), pace),
            };
            // SAFETY: the caller vouches for the points of that many patches.
            unsafe { tile.multiply_all(simd) };
        }
    }
}

/// Writes row `Y` of the transformed weights, with a row for each channel.
#[inline(always)]
unsafe fn transform_weights<S: Simd, const Y: usize>(
    simd: S,
    packed: *const f32,
    channels: usize,
    to: Points,
) {
    let width = to.patch;
    for channel in 0..channels {
        for lane in (0..width).step_by(S::LANES) {
            let mut row = [simd.splat(0.0); 3];
            // SAFETY: the caller vouches for nine taps and six points of each channel.
            unsafe {
                for (x, value) in row.iter_mut().enumerate() {
                    let top = packed.add((channel * 9 + x) * width + lane);
                    let column = [
                        simd.load(top),
                        simd.load(top.add(3 * width)),
                        simd.load(top.add(6 * width)),
                    ];
                    *value = spread_weights(simd, column)[Y];
                }
                for (x, value) in spread_weights(simd, row).into_iter().enumerate() {
                    value.store(to.at(x, channel).add(lane));
                }
            }
        }
    }
}

/// Writes the 16 pixels of a patch, and says whether all are finite.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn transform_output<S: Simd>(simd: S, from: Points, patch: usize, sums: *mut f32) -> bool {
    let (width, mut total) = (from.patch, simd.splat(0.0));
    for lane in (0..width).step_by(S::LANES) {
        let mut rows = [[simd.splat(0.0); OUT]; IN];
        // SAFETY: the caller vouches for 36 points and 16 pixels of this width.
        unsafe {
            for y in 0..IN {
                let mut row = [simd.splat(0.0); IN];
                for x in 0..IN {
                    row[x] = simd.load(from.at(y * IN + x, patch).add(lane));
                }
                rows[y] = gather_output(simd, row);
            }
            for x in 0..OUT {
                let column = gather_output(
                    simd,
                    [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]],
                );
                for y in 0..OUT {
                    column[y].store(sums.add((y * OUT + x) * width + lane));
                }
                total = total + ((column[0] + column[1]) + (column[2] + column[3]));
            }
        }
    }
    total.sum().is_finite()
}

impl Kernel for Winograd {
    fn name(&self) -> String {
        format!("winograd {}x{}x{}", self.patches, self.channels, self.panels.columns)
    }

    fn tasks(&self) -> usize {
        self.patch_parts * self.panel_parts
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.epilogue)
    }
}
