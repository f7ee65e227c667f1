//! Reads ONNX's window attributes, and turns automatic padding into explicit pads.

use super::geometry::{Window, image_shape};
use crate::framework::prelude::*;

/// The attribute `auto_pad`.
#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn read(cx: &mut Lowering) -> Result<Self> {
        Ok(match &*cx.attr("auto_pad", String::new())? {
            "" | "NOTSET" => Self::NotSet,
            "VALID" => Self::Valid,
            "SAME_UPPER" => Self::SameUpper,
            "SAME_LOWER" => Self::SameLower,
            other => bail!("auto_pad `{other}` is not NOTSET, VALID, SAME_UPPER or SAME_LOWER"),
        })
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Shares `total` between the two ends of an axis.
    pub fn spread(self, total: usize, axis: usize, window: &mut Window) {
        let start = if self == Self::SameUpper { total / 2 } else { total - total / 2 };
        window.pads[axis] = start;
        window.pads[window.kernel.len() + axis] = total - start;
    }
}

/// A list of sizes, in which an empty list means the default too.
pub fn list(cx: &mut Lowering, name: &str, default: Vec<usize>) -> Result<Vec<usize>> {
    Ok(cx.optional_attr(name)?.filter(|list: &Vec<usize>| !list.is_empty()).unwrap_or(default))
}

/// The window with this kernel, and the node's strides, dilations and explicit pads.
pub fn explicit_window(cx: &mut Lowering, kernel: Vec<usize>, rank: usize) -> Result<Window> {
    let window = Window {
        kernel,
        strides: list(cx, "strides", vec![1; rank])?,
        dilations: list(cx, "dilations", vec![1; rank])?,
        pads: list(cx, "pads", vec![0; 2 * rank])?,
    };
    window.check(rank)?;
    Ok(window)
}

/// The spatial axes of `[N, C, ...]`.
pub fn spatial_sizes(b: &Builder, x: ValueId) -> Result<Shape> {
    image_shape(b.hint(x))?;
    Ok(b.sizes(x).split_off(2))
}

/// The window over `x` with this kernel and whatever padding the node asks for, and how it asks.
pub fn padded_window(
    cx: &mut Lowering,
    x: ValueId,
    kernel: Vec<usize>,
) -> Result<(Window, AutoPad)> {
    let input = spatial_sizes(cx, x)?;
    let (mut window, auto_pad) = (explicit_window(cx, kernel, input.len())?, AutoPad::read(cx)?);
    if auto_pad != AutoPad::NotSet {
        window.pads.fill(0);
    }
    for (axis, size) in
        input.iter().enumerate().filter(|(_, n)| auto_pad.is_same() && n.at_least(1))
    {
        let total = (same_reach(&window, axis, size) - size).max(0);
        auto_pad.spread(total.pin() as usize, axis, &mut window);
    }
    window.check(input.len())?;
    Ok((window, auto_pad))
}

/// How many elements the windows of `SAME` padding reach over, on an axis that is not empty.
pub fn same_reach(window: &Window, axis: usize, size: &Size) -> Size {
    let last_start = (size - 1).div_floor(window.strides[axis]) * window.strides[axis];
    last_start + window.span(axis)
}

/// The [constant check](crate::check_constants) of a window, whose kernel is that of the operand
/// at `weights` if it has one.
pub fn check_window(cx: &mut Lowering, weights: Option<usize>) -> Result<()> {
    let kernel = match weights.map_or(Ok(None), |index| cx.optional(index))? {
        Some(weights) => kernel_of(cx, weights)?,
        None => list(cx, "kernel_shape", Vec::new())?,
    };
    AutoPad::read(cx)?;
    match kernel.len() {
        0 => Ok(()),
        rank => explicit_window(cx, kernel, rank).map(drop),
    }
}

/// The kernel of a convolution with these weights.
pub fn kernel_of(cx: &mut Lowering, weights: ValueId) -> Result<Vec<usize>> {
    let ty = cx.ty(weights).clone();
    ensure!(ty.rank() >= 3, "the weight {ty} must have three axes or more");
    let kernel = list(cx, "kernel_shape", ty.shape[2..].into())?;
    ensure!(kernel == ty.shape[2..], "kernel_shape {kernel:?} disagrees with the weight {ty}");
    Ok(kernel)
}
