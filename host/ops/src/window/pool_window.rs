//! Where the windows of an ONNX pool lie, for core operators that take only whole windows.
//!
//! ONNX's formulas can give a window that overhangs the padding, no window at all, or padding that
//! is negative. Where they are vague, this follows ONNX Runtime.

use super::attributes::{AutoPad, padded_window, same_reach, spatial_sizes};
use super::geometry::Window;
use crate::framework::prelude::*;

/// The windows of one node.
pub struct PoolWindow {
    /// The window, with pads at the ends that are long enough for the last one to be whole.
    pub whole: Window,
    /// The pads that the node asks for. What `whole` has beyond them is the *overhang*.
    pub declared_pads: Vec<usize>,
    /// The attribute `ceil_mode`.
    pub ceil_mode: bool,
    /// The part of each spatial axis that is pooled.
    parts: Vec<std::ops::Range<Size>>,
}

impl PoolWindow {
    /// Reads the attributes of a pool over `x`.
    pub fn read(cx: &mut Lowering, x: ValueId) -> Result<Self> {
        let (kernel, ceil_mode) = (cx.required_attr("kernel_shape")?, cx.attr("ceil_mode", 0i64)?);
        let (whole, auto_pad) = padded_window(cx, x, kernel)?;
        let sizes = spatial_sizes(cx, x)?;
        let mut window = Self {
            declared_pads: whole.pads.clone(),
            whole,
            ceil_mode: ceil_mode != 0,
            parts: sizes.iter().map(|size| 0.into()..size.clone()).collect(),
        };
        for (axis, size) in sizes.iter().enumerate() {
            match auto_pad.is_same() && size.at_least(1) {
                true => window.center(axis, size, auto_pad),
                false => window.fit_last(axis, size),
            }
        }
        Ok(window)
    }

    /// With a stride longer than the window, `SAME` padding is negative, and cuts off the start.
    fn center(&mut self, axis: usize, size: &Size, auto_pad: AutoPad) {
        let spare = (size - same_reach(&self.whole, axis, size)).max(0);
        self.parts[axis].start = match auto_pad {
            AutoPad::SameUpper => spare.div_floor(2),
            _ => (spare - 1).max(0).div_floor(2),
        };
    }

    /// Makes room for a last window that overhangs the padding.
    ///
    /// The count of windows is `(padded - span) / stride + 1`. `ceil_mode` rounds the quotient up,
    /// and otherwise it is rounded towards zero, which for a window larger than the input is up too.
    fn fit_last(&mut self, axis: usize, size: &Size) {
        let window = &mut self.whole;
        let (padded, span) = (size + window.padding(axis), window.span(axis));
        let stride = window.strides[axis];
        let excess = Size::from(0).max(Size::from(span) - &padded);
        if excess.at_least(stride) {
            // The count is zero. One below zero is left for the core operator to refuse.
            if excess.is_below(2 * stride) {
                self.parts[axis] = 0.into()..0.into();
            }
        } else if self.ceil_mode || (excess.at_least(1) && size.at_least(1)) {
            let last_start = (&padded - span).max(0).div_ceil(stride) * stride;
            // A window that would start in the padding at the end is dropped.
            if last_start.is_below(size + window.pads[axis]) {
                window.pads[self.parts.len() + axis] += (last_start + span - padded).pin() as usize;
            }
        }
    }

    /// The part of `x` that is pooled, which is nearly always all of it.
    pub fn crop(&self, b: &mut Builder, mut x: ValueId) -> Result<ValueId> {
        for (axis, part) in (2..).zip(&self.parts) {
            x = b.narrow(x, axis, &part.start, &part.end - &part.start)?;
        }
        Ok(x)
    }
}
