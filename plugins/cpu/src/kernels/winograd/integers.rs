//! Winograd's method on 8-bit integers, whose sums it keeps exact.
//!
//! At the points 0, ±1, ±2 and infinity both transformed operands fit i16. Their sums may wrap, as
//! the output's transform gives 576 times each result modulo 2³². That tells any result below 2²⁵ in
//! magnitude, which one is if its input is centred and it has only [some channels](WORDS).

use std::array;
use std::ops::Range;

use tenon_plugin_api::Result;

use super::tiling::{PATCHES, Tiling};
use super::transforms::{IN, OUT, Points};
use crate::kernels::dot::Shorts;
use crate::kernels::epilogue::{Epilogue, Integers};
use crate::kernels::grid::Piece;
use crate::kernels::pack::{Format, Panel};
use crate::kernels::pack_bytes::Summary;
use crate::kernels::product::Left;
use crate::kernels::tile::{self, Span, Tile};
use crate::kernels::workspace::Workspace;
use crate::kernels::{Kernel, Machine, Memory};
use crate::simd::{Isa, MAX_LANES, Simd, Vector, dispatch, enter};
use crate::walk::{Walk, share};

/// What is taken from each u8 of the input.
const CENTER: i16 = 128;
/// The most words of four channels that are summed before a transform of the output: for weights
/// that are i8, and for those that reach 255 once their zero points are taken away.
const WORDS: [usize; 2] = [32, 28];
const _: () = assert!(WORDS[0] * 36 * 128 * 128 < 1 << 25 && WORDS[1] * 36 * 128 * 255 < 1 << 25);
/// The inverse of 9 modulo 2³².
const NINTH: i32 = 0x38e3_8e39;

/// Reads an image of u8, weights packed with the rows `[3, 3, C]`, and what its kind asks for.
pub struct IntegerWinograd {
    pub tiling: Tiling,
    pub kind: Left,
}

/// The memory that one panel's channels go through.
struct Areas {
    inputs: Points,
    products: Points,
    /// Nine taps for each pair of channels, and one row of their points.
    taps: *mut f32,
    weights: Points,
}

impl IntegerWinograd {
    /// VNNI multiplies bytes twice as fast as i16, which leaves the method no gain.
    pub fn suits(machine: &Machine, channels: usize) -> bool {
        !machine.has_vnni && channels.is_multiple_of(4) && channels >= 2 * machine.isa.lanes()
    }

    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let Self { tiling, kind } = self;
        let Piece { rows: patches, panels, .. } = tiling.grid.piece(task);
        let (words, width) = (tiling.channels / 4, S::PANEL_VECTORS * S::LANES);
        let has_zero_points = tiling.panels.format == Format::Bytes { has_zero_points: true };
        let parts = words.div_ceil(WORDS[usize::from(has_zero_points)]);
        let (depth, pairs) = ((2 * words).next_multiple_of(S::LANES), 2 * words.div_ceil(parts));
        // The extra line keeps the 36 points out of each other's cache sets.
        let point = [patches.len() * depth, patches.len() * width, pairs * width].map(|it| it + 16);
        let (_workspace, [inputs, products, taps, weights, sums, padding]) = Workspace::take([
            IN * IN * point[0],
            IN * IN * point[1],
            9 * pairs * width,
            IN * point[2],
            patches.len() * OUT * OUT * width,
            words,
        ])?;
        let inputs = Points { start: inputs, point: point[0], patch: depth };
        // SAFETY: the areas have the sizes above, and the patches and panels are the kernel's own.
        unsafe {
            let (zero_point, scale) = kind.scaling(memory).expect("the input is of bytes");
            padding.write_bytes(zero_point as u8, words);
            for (row, patch) in patches.clone().enumerate() {
                let pixels = tiling.inputs(tiling.corner(patch), padding.cast(), memory);
                enter!(simd, transform_input(simd, &pixels, tiling.channels, inputs, row));
            }
            for panel in panels.map(|index| tiling.panels.get::<S>(index)) {
                let (patch, mut totals) = (panel.vectors * S::LANES, [0.0; 4 * MAX_LANES]);
                let areas = Areas {
                    inputs,
                    products: Points { start: products, point: point[1], patch },
                    taps,
                    weights: Points { start: weights, point: point[2], patch },
                };
                self.centered_totals(simd, panel, totals.as_mut_ptr(), memory);
                let integers = Integers {
                    totals: totals.as_ptr(),
                    zero_point,
                    scale,
                    lowering: CENTER.into(),
                };
                for part in 0..parts {
                    let (words, rows) = (share(words, parts, part), patches.len());
                    self.multiply(simd, &areas, rows, (panel, words), memory);
                    for (row, index) in patches.clone().enumerate() {
                        let own = sums.add(if parts > 1 { row * OUT * OUT * patch } else { 0 });
                        enter!(simd, transform_output(simd, areas.products, row, own, part > 0));
                        if part + 1 == parts {
                            let place = (tiling.corner(index), panel);
                            tiling.store(simd, place, (own, Some(integers)), memory);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Writes the sums of a panel's weights, less their zero points.
    #[inline(always)]
    unsafe fn centered_totals<S: Simd>(
        &self,
        simd: S,
        panel: Panel,
        to: *mut f32,
        memory: &Memory,
    ) {
        let summary = Summary::of::<S>(memory.input(1), self.tiling.panels, panel);
        for lane in (0..panel.vectors).map(|vector| vector * S::LANES) {
            // SAFETY: the lanes are inside the panel, and the caller vouches for `to`.
            unsafe {
                let (total, taps) = (simd.load(summary.totals.add(lane)), 9 * self.tiling.channels);
                let zero_points = zero_points(simd, summary, lane);
                total.integers_plus(zero_points.integers_times(-(taps as i32))).store(to.add(lane));
            }
        }
    }

    /// Leaves the products of some words of one panel, one row of points at a time.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(
        &self,
        simd: S,
        &Areas { inputs, products, taps, weights }: &Areas,
        patches: usize,
        (panel, words): (Panel, Range<usize>),
        memory: &Memory,
    ) {
        let summary = Summary::of::<S>(memory.input(1), self.tiling.panels, panel);
        let (width, tap) = (products.patch, self.tiling.channels / 4 * products.patch);
        let packed = memory.input::<f32>(1).wrapping_add(panel.offset + words.start * width);
        let rows: [isize; PATCHES] = array::from_fn(|patch| (2 * patch * inputs.patch) as isize);
        // The next words of this panel, or else the first of the next.
        let next = match words.end * width < tap {
            true => packed.wrapping_add(words.len() * width),
            false => summary.totals,
        };
        let pace = width.div_ceil(tile::count::<S>(patches, panel.vectors));
        // SAFETY: the words are inside the panel, and the areas have room for that many.
        unsafe {
            enter!(simd, widen_taps(simd, (packed, tap), summary, words.len(), (taps, width)));
            for y in 0..IN {
                macro_rules! row {
                    ($($y:literal)+) => {
                        match y {
                            $($y => enter!(simd, transform_weights::<S, $y>(simd, taps, 2 * words.len(), weights)),)+
                            _ => unreachable!(),
                        }
                    };
                }
                row!(0 1 2 3 4 5);
                for (x, point) in (y * IN..(y + 1) * IN).enumerate() {
                    let upcoming = point / 4 * tap + point % 4 * words.len() * width / 4;
                    let tile = Tile {
                        left: inputs.at(point, 0).cast(),
                        rows: &rows[..patches],
                        spans: &[Span { offset: 4 * words.start as isize, words: words.len() }],
                        panel: weights.at(x, 0),
                        vectors: panel.vectors,
                        sums: products.at(point, 0),
                        stride: width,
                        resume: false,
                        upcoming: (next.wrapping_add(upcoming).cast(), pace),
                    };
                    tile.multiply::<S, Shorts>(simd);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn zero_points<S: Simd>(simd: S, summary: Summary, lane: usize) -> S::Vector {
    match summary.zero_points {
        // SAFETY: the caller vouches for the lane.
        Some(row) => unsafe { simd.load(row.add(lane)) },
        None => simd.splat(0.0),
    }
}

/// `Bᵀd`.
#[inline(always)]
fn spread_input<V: Vector>(d: [V; IN]) -> [V; IN] {
    let (even_near, odd_near) = (d[2].shorts_mul_add(-4, d[4]), d[1].shorts_mul_add(-4, d[3]));
    let (even_far, odd_far) = (d[2].shorts_mul_add(-1, d[4]), d[1].shorts_mul_add(-1, d[3]));
    [
        d[2].shorts_mul_add(-1, d[0]).shorts_mul_add(4, even_far),
        odd_near.shorts_mul_add(1, even_near),
        odd_near.shorts_mul_add(-1, even_near),
        odd_far.shorts_mul_add(2, even_far),
        odd_far.shorts_mul_add(-2, even_far),
        odd_far.shorts_mul_add(-4, d[3].shorts_mul_add(-1, d[5])),
    ]
}

/// The polynomial `g` at the six points.
#[inline(always)]
fn spread_weights<V: Vector>(g: [V; 3]) -> [V; IN] {
    let (near, far) = (g[2].shorts_mul_add(1, g[0]), g[2].shorts_mul_add(4, g[0]));
    let at = |point: i16, even: V| g[1].shorts_mul_add(point, even);
    [g[0], at(1, near), at(-1, near), at(2, far), at(-2, far), g[2]]
}

/// `24 Aᵀm`, with the factors that `G` would have.
#[inline(always)]
fn gather_output<V: Vector>(m: [V; IN]) -> [V; OUT] {
    let mul_add = |x: V, factor: i32, addend: V| x.integers_times(factor).integers_plus(addend);
    let (near_sum, far_sum) = (m[1].integers_plus(m[2]), m[3].integers_plus(m[4]));
    let (near_gap, far_gap) = (mul_add(m[2], -1, m[1]), mul_add(m[4], -1, m[3]));
    // Shifts and sums are faster than a product of i32.
    let (first, last) = (mul_add(m[0], 2, m[0]), mul_add(m[5], 2, m[5]));
    [
        mul_add(first, 2, mul_add(near_sum, -4, far_sum)),
        mul_add(near_gap, -2, far_gap).integers_times(2),
        mul_add(near_sum, -1, far_sum).integers_times(4),
        mul_add(near_gap, -4, last.integers_plus(far_gap).integers_times(8)),
    ]
}

/// Writes the points of a patch, as if [`CENTER`] were taken from its pixels.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn transform_input<S: Simd>(
    simd: S,
    pixels: &[*const u8; IN * IN],
    channels: usize,
    to: Points,
    patch: usize,
) {
    let centers = simd.splat(bytemuck::cast([CENTER; 2]));
    // The last vector may overlap the one before.
    for channel in (0..channels).step_by(2 * S::LANES).map(|it| it.min(channels - 2 * S::LANES)) {
        let mut rows = [[simd.splat(0.0); IN]; IN];
        // SAFETY: each pixel has all channels, and so has each point's row.
        unsafe {
            for y in 0..IN {
                for x in 0..IN {
                    rows[y][x] = simd.load_shorts(pixels[y * IN + x].add(channel));
                }
                rows[y] = spread_input(rows[y]);
            }
            for x in 0..IN {
                let column =
                    [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]];
                let mut column = spread_input(column);
                // A constant image is zero at every point but this.
                if x == 1 {
                    column[1] = centers.shorts_mul_add(-36, column[1]);
                }
                for y in 0..IN {
                    column[y].store(to.at(y * IN + x, patch).add(channel / 2));
                }
            }
        }
    }
}

/// Writes the nine taps of each pair of channels as i16, less their zero points. In the panel they
/// are `tap` words apart.
#[inline(always)]
unsafe fn widen_taps<S: Simd>(
    simd: S,
    (packed, tap): (*const f32, usize),
    summary: Summary,
    words: usize,
    (to, width): (*mut f32, usize),
) {
    for lane in (0..width).step_by(S::LANES) {
        // SAFETY: the caller vouches for the words of each tap, and for room for twice as many.
        unsafe {
            let zeros =
                zero_points(simd, summary, lane).bit_field(0, 0xffff).integers_times(0x1_0001);
            for word in 0..words {
                for index in 0..9 {
                    let pairs =
                        simd.load(packed.add(index * tap + word * width + lane)).split_bytes();
                    let to = to.add((18 * word + index) * width + lane);
                    zeros.shorts_mul_add(-1, pairs[0]).store(to);
                    zeros.shorts_mul_add(-1, pairs[1]).store(to.add(9 * width));
                }
            }
        }
    }
}

/// Writes row `Y` of the transformed weights, with a row for each pair of channels.
#[inline(always)]
unsafe fn transform_weights<S: Simd, const Y: usize>(
    simd: S,
    taps: *const f32,
    pairs: usize,
    to: Points,
) {
    let width = to.patch;
    for pair in 0..pairs {
        for lane in (0..width).step_by(S::LANES) {
            let mut row = [simd.splat(0.0); 3];
            // SAFETY: the caller vouches for nine taps and six points of each pair.
            unsafe {
                for (x, value) in row.iter_mut().enumerate() {
                    let top = taps.add((pair * 9 + x) * width + lane);
                    let (middle, bottom) = (top.add(3 * width), top.add(6 * width));
                    *value =
                        spread_weights([simd.load(top), simd.load(middle), simd.load(bottom)])[Y];
                }
                for (x, value) in spread_weights(row).into_iter().enumerate() {
                    value.store(to.at(x, pair).add(lane));
                }
            }
        }
    }
}

/// Writes the 16 sums of a patch, or adds to them.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn transform_output<S: Simd>(
    simd: S,
    from: Points,
    patch: usize,
    sums: *mut f32,
    adds: bool,
) {
    let width = from.patch;
    for lane in (0..width).step_by(S::LANES) {
        let mut rows = [[simd.splat(0.0); OUT]; IN];
        // SAFETY: the caller vouches for 36 points and 16 pixels of this width.
        unsafe {
            for y in 0..IN {
                let mut row = [simd.splat(0.0); IN];
                for x in 0..IN {
                    row[x] = simd.load(from.at(y * IN + x, patch).add(lane));
                }
                rows[y] = gather_output(row);
            }
            for x in 0..OUT {
                let column =
                    [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]];
                for (y, scaled) in gather_output(column).into_iter().enumerate() {
                    let sum = scaled.integers_times(NINTH).integers_shifted(6);
                    let to = sums.add((y * OUT + x) * width + lane);
                    if adds { sum.integers_plus(simd.load(to)) } else { sum }.store(to);
                }
            }
        }
    }
}

impl Kernel for IntegerWinograd {
    fn name(&self) -> String {
        format!("int8 {}", self.tiling.name())
    }

    fn tasks(&self) -> usize {
        self.tiling.grid.tasks()
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.tiling.epilogue)
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        self.tiling.redirect(rows, width)
    }

    fn work(&self, task: usize) -> Option<usize> {
        Some(self.tiling.work(task))
    }
}
