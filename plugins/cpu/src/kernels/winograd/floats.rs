//! Winograd's method in f32. A patch for which the transforms would be inaccurate is summed
//! directly: see [`patch`](super::patch).

use std::array;
use std::ops::Range;

use tenon_plugin_api::Result;

use super::few_patches::{self, FEW};
use super::float_transforms::{transform_input, transform_output};
use super::patch::Patch;
use super::points::{IN, OUT, Points, transform_weights};
use super::tiling::{PATCHES, Tiling};
use crate::kernels::dot::Floats;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::grid::Piece;
use crate::kernels::tile::{self, Span, Tile};
use crate::kernels::workspace::Workspace;
use crate::kernels::{Kernel, Memory};
use crate::simd::{Isa, Simd, dispatch, enter};
use crate::walk::{Walk, pieces};

/// How many channels of the weights are transformed at a time.
const CHANNELS: usize = 64;

/// Reads an image, weights packed with the rows `[C, 3, 3]`, and their [`Gains`](super::Gains).
pub struct Winograd(pub Tiling);

impl Winograd {
    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, simd: S, task: usize, memory: &Memory) -> Result<()> {
        let Self(tiling) = self;
        let Piece { rows: patches, panels, .. } = tiling.grid.piece(task);
        let (depth, width) =
            (tiling.channels.next_multiple_of(S::LANES), S::PANEL_VECTORS * S::LANES);
        let are_few = few_patches::suits::<S>(patches.len());
        let rows = if are_few { FEW } else { patches.len() };
        // The extra line keeps the 36 points out of each other's cache sets.
        let point = [depth, width].map(|row| rows * row + 16);
        let (_workspace, [inputs, products, weights, sums, zeros, widened]) = Workspace::take([
            IN * IN * point[0],
            IN * IN * point[1],
            IN * (CHANNELS * width + 16),
            OUT * OUT * width,
            depth,
            if tiling.panels.is_narrow() { tiling.panels.depth * width } else { 0 },
        ])?;
        let to @ (inputs, _) = match are_few {
            true => (few_patches::inputs::<S>(inputs), few_patches::SPREAD),
            false => (Points { start: inputs, point: point[0], patch: depth }, 1),
        };
        let (mut pixels, mut peaks) = ([[zeros.cast_const(); IN * IN]; PATCHES], [0.0; PATCHES]);
        // SAFETY: the areas have the sizes above, and the patches and panels are the kernel's own.
        unsafe {
            zeros.write_bytes(0, depth);
            for row in 0..rows {
                // The last patch fills any rows that are left.
                let corner = tiling.corner((patches.start + row).min(patches.end - 1));
                pixels[row] = tiling.inputs(corner, zeros, memory);
                peaks[row] =
                    enter!(simd, transform_input(simd, &pixels[row], tiling.channels, to, row));
            }
            for index in panels {
                let panel = tiling.panels.get::<S>(index);
                let products =
                    Points { start: products, point: point[1], patch: panel.vectors * S::LANES };
                let mut packed = memory.input::<f32>(1).add(panel.offset);
                if tiling.panels.is_narrow() {
                    tiling.panels.widen(simd, panel, packed, 0..tiling.panels.depth, widened);
                    packed = widened;
                }
                if are_few {
                    few_patches::multiply(simd, inputs.start, (packed, tiling.channels), products);
                } else {
                    for channels in pieces(0..tiling.channels, CHANNELS) {
                        multiply(simd, [inputs, products], rows, channels, packed, weights);
                    }
                }
                for (row, corner) in patches.clone().map(|patch| tiling.corner(patch)).enumerate() {
                    let patch = Patch {
                        pixels: &pixels[row],
                        channels: tiling.channels,
                        peak: peaks[row],
                        inside: tiling.inside(corner),
                        width: products.patch,
                        weights: packed,
                        gains: memory.input::<f32>(2).add(panel.column),
                        sums,
                    };
                    // The transforms spread a NaN or an infinity over the whole patch.
                    let is_finite = enter!(simd, transform_output(simd, products, row, sums));
                    if !(is_finite && enter!(simd, patch.is_accurate(simd))) {
                        enter!(simd, patch.sum_directly(simd));
                    }
                    tiling.store(simd, (corner, panel), (sums, None), memory);
                }
            }
        }
        Ok(())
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
    let pace = width.div_ceil(tile::count::<S>(patches, vectors));
    for y in 0..IN {
        // SAFETY: the channels are inside the panel, and `weights` holds that many.
        unsafe { transform_weights::<S, Floats>(simd, y, (packed, words), weights) };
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
            unsafe { tile.multiply::<S, Floats>(simd) };
        }
    }
}

impl Kernel for Winograd {
    fn name(&self) -> String {
        self.0.name()
    }

    fn tasks(&self) -> usize {
        self.0.grid.tasks()
    }

    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()> {
        // SAFETY: the caller's promise.
        dispatch!(isa, simd => unsafe { self.compute(simd, task, memory) })
    }

    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        Some(&mut self.0.epilogue)
    }

    fn redirect(&mut self, rows: &Walk<1>, width: usize) -> bool {
        self.0.redirect(rows, width)
    }

    fn work(&self, task: usize) -> Option<usize> {
        Some(self.0.work(task))
    }
}
