//! Winograd's method on 8-bit integers, whose sums it keeps exact.
//!
//! At the points 0, ±1, ±2 and infinity both transformed operands fit i16. Their sums may wrap, as
//! the output's transform gives 576 times each result modulo 2³². That tells any result below 2²⁵ in
//! magnitude, which one is if its input is centred and it has only [some channels](WORDS).

use std::array;
use std::ops::Range;

use tenon_plugin_api::Result;

use super::integer_transforms::{
    CENTER, transform_input, transform_output, widen_taps, zero_points,
};
use super::points::{IN, OUT, Points, transform_weights};
use super::tiling::{PATCHES, Tiling};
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

/// The most words of four channels that are summed before a transform of the output: for weights
/// that are i8, and for those that reach 255 once their zero points are taken away.
const WORDS: [usize; 2] = [32, 28];
const _: () = assert!(WORDS[0] * 36 * 128 * 128 < 1 << 25 && WORDS[1] * 36 * 128 * 255 < 1 << 25);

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
                transform_weights::<S, Shorts>(simd, y, (taps, 2 * words.len()), weights);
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
