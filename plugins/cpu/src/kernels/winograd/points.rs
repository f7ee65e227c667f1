//! The loops over a patch's 36 points that are the same for floats and for integers.

use crate::simd::{Simd, Vector, enter};

/// The sides of a patch of the output, and of the input that it needs.
pub const OUT: usize = 4;
pub const IN: usize = 6;

/// One matrix for each of the 36 points of a transformed patch, with a row for each patch.
#[derive(Clone, Copy)]
pub struct Points {
    pub start: *mut f32,
    /// The distances between points and between patches.
    pub point: usize,
    pub patch: usize,
}

impl Points {
    #[inline(always)]
    pub fn at(self, point: usize, patch: usize) -> *mut f32 {
        self.start.wrapping_add(point * self.point + patch * self.patch)
    }
}

/// The transforms along one axis, in one kind of number.
pub trait Transforms {
    /// `Gg` without its factors: the polynomial `g` at the six points.
    fn spread_weights<S: Simd>(simd: S, g: [S::Vector; 3]) -> [S::Vector; IN];

    /// `Aᵀm`, or a multiple of it.
    fn gather_output<S: Simd>(simd: S, m: [S::Vector; IN]) -> [S::Vector; OUT];
}

/// Writes row `y` of the transformed weights, with a row for each of `words`.
///
/// # Safety
/// Each word must have nine rows in `taps`, and one in each of six points.
#[inline(always)]
pub unsafe fn transform_weights<S: Simd, T: Transforms>(
    simd: S,
    y: usize,
    (taps, words): (*const f32, usize),
    to: Points,
) {
    // With a constant row, the arithmetic of the other five is not compiled.
    macro_rules! rows {
        ($($y:literal)+) => {
            match y {
                // SAFETY: the caller's promise.
                $($y => enter!(simd, unsafe { store_row::<S, T, $y>(simd, taps, words, to) }),)+
                _ => unreachable!("a patch has no row {y}"),
            }
        };
    }
    rows!(0 1 2 3 4 5);
}

#[inline(always)]
unsafe fn store_row<S: Simd, T: Transforms, const Y: usize>(
    simd: S,
    taps: *const f32,
    words: usize,
    to: Points,
) {
    let width = to.patch;
    for word in 0..words {
        for lane in (0..width).step_by(S::LANES) {
            // SAFETY: the caller vouches for nine taps and six points of each word.
            unsafe {
                let row = row_of_weights::<S, T, Y>(simd, taps.add(9 * word * width + lane), width);
                for (x, value) in row.into_iter().enumerate() {
                    value.store(to.at(x, word).add(lane));
                }
            }
        }
    }
}

/// Row `Y` of the transform of nine vectors of taps.
///
/// # Safety
/// They must lie `width` floats apart.
#[inline(always)]
pub unsafe fn row_of_weights<S: Simd, T: Transforms, const Y: usize>(
    simd: S,
    taps: *const f32,
    width: usize,
) -> [S::Vector; IN] {
    let mut row = [simd.splat(0.0); 3];
    for (x, value) in row.iter_mut().enumerate() {
        let [top, middle, bottom] = [x, x + 3, x + 6].map(|tap| taps.wrapping_add(tap * width));
        // SAFETY: the caller's promise.
        let column = unsafe { [simd.load(top), simd.load(middle), simd.load(bottom)] };
        *value = T::spread_weights(simd, column)[Y];
    }
    T::spread_weights(simd, row)
}

/// Transforms one vector of each of a patch's products along the rows, and gives the four columns.
///
/// # Safety
/// All 36 points must have this vector.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
pub unsafe fn gather_rows<S: Simd, T: Transforms>(
    simd: S,
    from: Points,
    patch: usize,
    lane: usize,
) -> [[S::Vector; IN]; OUT] {
    let mut columns = [[simd.splat(0.0); IN]; OUT];
    for y in 0..IN {
        let mut row = [simd.splat(0.0); IN];
        for x in 0..IN {
            // SAFETY: the caller's promise.
            row[x] = unsafe { simd.load(from.at(y * IN + x, patch).add(lane)) };
        }
        let row = T::gather_output(simd, row);
        for x in 0..OUT {
            columns[x][y] = row[x];
        }
    }
    columns
}
