//! Long sums, in blocks.
//!
//! oneDNN adds one term after another in f32, so its error grows with their number: its mean of a
//! million tenths is 0.101. Summing blocks, and then their sums, keeps every chain short.

use tenon_plugin_api::Layout;
use tenon_plugin_api::sizes::Size;

use super::Builder;
use crate::program::{Algorithm, Eltwise, Primitive, Window};
use crate::tensor::{Desc, Tensor, is_one, sizes};

/// The most terms that are added one after another, as a pool adds its taps.
pub const LONGEST_CHAIN: usize = 256;
/// The most neighbours that one primitive sums. Each of eight or more lanes has its own chain.
pub const LONGEST_ROW: usize = 8 * LONGEST_CHAIN;
/// The levels of blocks in which emitted code sums along a free axis.
const EMITTED_LEVELS: u32 = 3;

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
    fn whole(size: usize) -> Self {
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
        let (rows, len) = (&x.shape()[0], &x.shape()[1]);
        self.sums(&x.view(Desc::plain(&sizes![rows, len, 1]))).view(Desc::plain(&sizes![rows, 1]))
    }

    /// The column of the means of a plain matrix's rows.
    pub fn row_means(&mut self, x: &Tensor) -> Tensor {
        let (sums, len) = (self.row_sums(x), self.number(&x.shape()[1]));
        self.binary(Algorithm::DIV, &sums, &len)
    }

    /// Sums all of the middle axis of a plain tensor `[outer, size, inner]`.
    pub fn sums(&mut self, x: &Tensor) -> Tensor {
        let [outer, size, inner] = x.shape() else { unreachable!("it has three axes") };
        if let Some(size) = size.fixed() {
            return self.window_sums(x, Windows::whole(size as usize));
        }
        if is_one(inner) && self.is_short(size, LONGEST_ROW) {
            return self.reduce_rows(x, outer, size).view(Desc::plain(&sizes![outer, 1, 1]));
        }
        // Padding fills the last block of each level, so the steps are the same at every size.
        let fewest = if self.settings.emits { EMITTED_LEVELS } else { 1 };
        let capacity = |levels: u32| LONGEST_CHAIN.pow(levels);
        let levels = (fewest..).find(|&levels| size.at_most(capacity(levels))).expect("sizes end");
        (1..=levels).fold(x.clone(), |x, level| {
            let count = if level == levels { 1.into() } else { size.div_ceil(capacity(level)) };
            let padding = &count * LONGEST_CHAIN - &x.shape()[1];
            let blocks =
                Windows { count: 1, stride: LONGEST_CHAIN, taps: LONGEST_CHAIN, dilation: 1 };
            self.pooled_sums(&x, blocks, count, padding)
        })
    }

    /// Sums windows along the middle axis of such a tensor.
    pub fn window_sums(&mut self, x: &Tensor, windows: Windows) -> Tensor {
        let Windows { count, stride, taps, dilation } = windows;
        let (outer, inner) = (&x.shape()[0], &x.shape()[2]);
        let block = if is_one(inner) && windows.are_tiles() { LONGEST_ROW } else { LONGEST_CHAIN };
        if taps <= block {
            return self.short_sums(x, windows);
        }
        if count > 1 && windows.are_tiles() {
            let tiles = self.cut(x, 0, count * taps);
            let tiles = tiles.view(Desc::plain(&sizes![outer * count, taps, inner]));
            let sums = self.window_sums(&tiles, Windows::whole(taps));
            return sums.view(Desc::plain(&sizes![outer, count, inner]));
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
        let Windows { count, taps, .. } = windows;
        let (outer, size, inner) = (&x.shape()[0], x.shape()[1].pin() as usize, &x.shape()[2]);
        let result = Desc::plain(&sizes![outer, count, inner]);
        if windows.are_tiles() && taps == 1 {
            return self.cut(x, 0, count);
        }
        if windows.are_tiles() && is_one(inner) {
            let rows = self.cut(x, 0, count * taps);
            return self.reduce_rows(&rows, &(outer * count), &taps.into()).view(result);
        }
        // A pool takes every window that fits, so there must be no room for another.
        let stride = if count == 1 { size } else { windows.stride };
        let x = self.cut(x, 0, size.min(windows.reach() + stride - 1));
        self.pooled_sums(&x, Windows { stride, ..windows }, count.into(), 0.into())
    }

    /// The sums of `count` windows, whatever their own count, over an axis with `padding` after it.
    fn pooled_sums(&mut self, x: &Tensor, windows: Windows, count: Size, padding: Size) -> Tensor {
        let Windows { stride, taps, dilation, .. } = windows;
        let [outer, size, inner] = x.shape() else { unreachable!("it has three axes") };
        let image = x.view(Desc::channels_last(&sizes![outer, inner, size, 1]));
        let window = Window {
            strides: vec![stride as i64, 1],
            dilations: vec![dilation as i64 - 1, 0],
            pads_before: vec![0; 2],
            pads_after: sizes![padding, 0],
        };
        let algorithm = Algorithm::POOL_MEAN_WITH_PADDING;
        let pooling = Primitive::Pooling { algorithm, kernel: sizes![taps, 1], window };
        let means =
            self.call(pooling, vec![image], Desc::channels_last(&sizes![outer, inner, &count, 1]));
        self.eltwise(
            Eltwise::scale(taps as f32),
            &means.view(Desc::plain(&sizes![outer, count, inner])),
        )
    }

    /// The sums of a plain tensor's `rows` of `len` elements, by one primitive.
    fn reduce_rows(&mut self, x: &Tensor, rows: &Size, len: &Size) -> Tensor {
        let (sum, matrix) =
            (Primitive::Reduction(Algorithm::REDUCE_SUM), Desc::plain(&sizes![rows, len]));
        self.call(sum, vec![x.view(matrix)], Desc::plain(&sizes![rows, 1]))
    }

    /// A plain tensor with `len` positions of the middle axis, from `start` on.
    fn cut(&mut self, x: &Tensor, start: usize, len: usize) -> Tensor {
        let part =
            x.sliced(&sizes![0, start, 0], &[1; 3], &sizes![&x.shape()[0], len, &x.shape()[2]]);
        if x.shape()[1].equals(len) { part } else { self.copy(&part, &Layout::plain()) }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
