//! Where the windows of an ONNX pool lie, for core operators that take only whole windows.
//!
//! ONNX's formulas can give a window that overhangs the padding, no window at all, or padding that
//! is negative. Where they are vague, this follows ONNX Runtime.

use super::attributes::{AutoPad, padded_window, same_reach};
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
    parts: Vec<std::ops::Range<usize>>,
}

impl PoolWindow {
    /// Reads the attributes of a pool over `x`.
    pub fn read(cx: &mut Lowering, x: ValueId) -> Result<Self> {
        let (kernel, ceil_mode) = (cx.required_attr("kernel_shape")?, cx.attr("ceil_mode", 0i64)?);
        let (whole, auto_pad) = padded_window(cx, x, kernel)?;
        let sizes = &cx.ty(x).shape[2..];
        let mut window = Self {
            declared_pads: whole.pads.clone(),
            whole,
            ceil_mode: ceil_mode != 0,
            parts: sizes.iter().map(|&size| 0..size).collect(),
        };
        for (axis, &size) in sizes.iter().enumerate() {
            match auto_pad.is_same() && size > 0 {
                true => window.center(axis, size, auto_pad),
                false => window.fit_last(axis, size),
            }
        }
        Ok(window)
    }

    /// With a stride longer than the window, `SAME` padding is negative, and cuts off the start.
    fn center(&mut self, axis: usize, size: usize, auto_pad: AutoPad) {
        let spare = size.saturating_sub(same_reach(&self.whole, axis, size));
        self.parts[axis].start = match auto_pad {
            AutoPad::SameUpper => spare / 2,
            _ => spare.saturating_sub(1) / 2,
        };
    }

    /// Makes room for a last window that overhangs the padding.
    ///
    /// The count of windows is `(padded - span) / stride + 1`. `ceil_mode` rounds the quotient up,
    /// and otherwise it is rounded towards zero, which for a window larger than the input is up too.
    fn fit_last(&mut self, axis: usize, size: usize) {
        let window = &mut self.whole;
        let (padded, span) = (size + window.padding(axis), window.span(axis));
        let stride = window.strides[axis];
        let excess = span.saturating_sub(padded);
        if excess >= stride {
            // The count is zero. One below zero is left for the core operator to refuse.
            if excess < 2 * stride {
                self.parts[axis] = 0..0;
            }
        } else if self.ceil_mode || (excess > 0 && size > 0) {
            let last_start = padded.saturating_sub(span).next_multiple_of(stride);
            // A window that would start in the padding at the end is dropped.
            if last_start < size + window.pads[axis] {
                window.pads[self.parts.len() + axis] += last_start + span - padded;
            }
        }
    }

    /// The part of `x` that is pooled, which is nearly always all of it.
    pub fn crop(&self, b: &mut Builder, mut x: ValueId) -> Result<ValueId> {
        for (axis, part) in (2..).zip(&self.parts) {
            x = b.narrow(x, axis, part.start, part.len())?;
        }
        Ok(x)
    }
}
