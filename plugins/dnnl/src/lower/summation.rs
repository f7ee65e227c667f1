//! Long sums, in blocks.
//!
//! oneDNN adds one term after another in f32, so its error grows with their number: its mean of a
//! million tenths is 0.101. Summing blocks, and then their sums, keeps every chain short.

use tenon_plugin_api::Layout;

use super::Builder;
use crate::program::{Algorithm, Eltwise, Primitive, Window};
use crate::tensor::{Desc, Tensor};

/// The most terms that are added one after another, as a pool adds its taps.
pub const LONGEST_CHAIN: usize = 256;
/// The most neighbours that one primitive sums. Each of eight or more lanes has its own chain.
pub const LONGEST_ROW: usize = 8 * LONGEST_CHAIN;

/// Windows along one axis, of which the first starts at its first element.
#[derive(Clone, Copy)]
pub struct Windows {
    pub count: usize,
    pub stride: usize,
    pub taps: usize,
    pub dilation: usize,
}

impl Windows {
    /// The one window that holds all of an axis.
    pub fn whole(size: usize) -> Self {
        Self { count: 1, stride: size, taps: size, dilation: 1 }
    }

    /// The distance from the first window's first tap to just past the last window's last.
    pub fn reach(self) -> usize {
        (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// Whether they follow each other with no gap and no overlap.
    fn are_tiles(self) -> bool {
        self.dilation == 1 && (self.count == 1 || self.stride == self.taps)
    }
}

impl Builder {
    /// The column of the sums of a plain matrix's rows.
    pub fn row_sums(&mut self, x: &Tensor) -> Tensor {
        let (rows, len) = (x.shape()[0], x.shape()[1]);
        let sums = self.window_sums(&x.view(Desc::plain(&[rows, len, 1])), Windows::whole(len));
        sums.view(Desc::plain(&[rows, 1]))
    }

    /// The column of the means of a plain matrix's rows.
    pub fn row_means(&mut self, x: &Tensor) -> Tensor {
        let (sums, len) = (self.row_sums(x), self.numbers(&[x.shape()[1] as f32]));
        self.binary(Algorithm::DIV, &sums, &len)
    }

    /// Sums windows along the middle axis of a plain tensor `[outer, size, inner]`.
    pub fn window_sums(&mut self, x: &Tensor, windows: Windows) -> Tensor {
        let Windows { count, stride, taps, dilation } = windows;
        let (outer, inner) = (x.shape()[0], x.shape()[2]);
        let block = if inner == 1 && windows.are_tiles() { LONGEST_ROW } else { LONGEST_CHAIN };
        if taps <= block {
            return self.short_sums(x, windows);
        }
        if count > 1 && windows.are_tiles() {
            let tiles = self.cut(x, 0, count * taps);
            let tiles = tiles.view(Desc::plain(&[outer * count, taps, inner]));
            let sums = self.window_sums(&tiles, Windows::whole(taps));
            return sums.view(Desc::plain(&[outer, count, inner]));
        }
        // A block starts at every position at which some window needs one.
        let span = block * dilation;
        let step = if count == 1 { span } else { greatest_common_divisor(stride, span) };
        let of_blocks =
            Windows { count, stride: stride / step, taps: taps / block, dilation: span / step };
        let blocks = Windows { count: of_blocks.reach(), stride: step, taps: block, dilation };
        let block_sums = self.short_sums(x, blocks);
        let sums = self.window_sums(&block_sums, of_blocks);
        if taps.is_multiple_of(block) {
            return sums;
        }
        let of_rest = Windows { taps: taps % block, ..windows };
        let rest = self.cut(x, of_blocks.taps * span, of_rest.reach());
        let rest_sums = self.short_sums(&rest, of_rest);
        self.binary(Algorithm::ADD, &sums, &rest_sums)
    }

    /// Like [`window_sums`](Self::window_sums), with one primitive that adds all taps.
    fn short_sums(&mut self, x: &Tensor, windows: Windows) -> Tensor {
        let Windows { count, taps, dilation, .. } = windows;
        let (outer, size, inner) = (x.shape()[0], x.shape()[1], x.shape()[2]);
        let result = Desc::plain(&[outer, count, inner]);
        if windows.are_tiles() && taps == 1 {
            return self.cut(x, 0, count);
        }
        if windows.are_tiles() && inner == 1 {
            let rows = self.cut(x, 0, count * taps).view(Desc::plain(&[outer * count, taps]));
            let sum = Primitive::Reduction(Algorithm::REDUCE_SUM);
            return self.call(sum, vec![rows], Desc::plain(&[outer * count, 1])).view(result);
        }
        // A pool takes every window that fits, so there must be no room for another.
        let stride = if count == 1 { size } else { windows.stride };
        let x = self.cut(x, 0, size.min(windows.reach() + stride - 1));
        let image = x.view(Desc::channels_last(&[outer, inner, x.shape()[1], 1]));
        let window = Window {
            strides: vec![stride as i64, 1],
            dilations: vec![dilation as i64 - 1, 0],
            pads_before: vec![0; 2],
            pads_after: vec![0; 2],
        };
        let algorithm = Algorithm::POOL_MEAN_WITH_PADDING;
        let pooling = Primitive::Pooling { algorithm, kernel: vec![taps, 1], window };
        let means = self.call(pooling, vec![image], Desc::channels_last(&[outer, inner, count, 1]));
        self.eltwise(Eltwise::scale(taps as f32), &means.view(result))
    }

    /// A plain tensor with `len` positions of the middle axis, from `start` on.
    fn cut(&mut self, x: &Tensor, start: usize, len: usize) -> Tensor {
        let part = x.sliced(&[0, start, 0], &[1; 3], &[x.shape()[0], len, x.shape()[2]]);
        if len == x.shape()[1] { part } else { self.copy(&part, &Layout::plain()) }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
