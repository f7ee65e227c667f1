//! Translates the attributes of a sliding window.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Result, ensure};

use crate::program::Window;

/// A window in ONNX's terms.
pub struct Sliding<'a> {
    pub kernel: &'a [Size],
    pub strides: &'a [usize],
    pub dilations: &'a [usize],
    pub pads: &'a [usize],
}

impl Sliding<'_> {
    /// The window as it is written.
    pub fn as_written(&self) -> Result<Window> {
        let axes = self.kernel.len();
        ensure!((1..=3).contains(&axes), "oneDNN takes 1 to 3 spatial axes, not {axes}");
        let convert = |values: &[usize], less: i64| -> Result<Vec<i64>> {
            let small = values.iter().all(|&value| i32::try_from(value).is_ok());
            ensure!(small, "{values:?} is too large for a window of oneDNN");
            Ok(values.iter().map(|&value| value as i64 - less).collect())
        };
        Ok(Window {
            strides: convert(self.strides, 0)?,
            dilations: convert(self.dilations, 1)?,
            pads_before: convert(&self.pads[..axes], 0)?,
            pads_after: convert(&self.pads[axes..], 0)?.into_iter().map(Size::from).collect(),
        })
    }

    /// The window of a node that slides it over its input. Along a fixed axis, it has no padding
    /// that it never reaches.
    pub fn over_input(&self, node: Node) -> Result<Window> {
        let (mut window, axes) = (self.as_written()?, self.kernel.len());
        for axis in 0..axes {
            let (taps, dilation) = (self.kernel[axis].pin() as usize, self.dilations[axis]);
            let (stride, pad) = (self.strides[axis], self.pads[axis]);
            let size = node.input(0).size(2 + axis);
            let overlaps = pad.max(self.pads[axes + axis]) <= (taps - 1) * dilation;
            if size.fixed().is_none() && overlaps && size.at_least(dilation) {
                continue;
            }
            let (size, count) = (size.pin() as usize, node.output(0).pin(2 + axis));
            let touches_input = |position: usize| {
                let start = position * stride;
                let tap = pad.saturating_sub(start).div_ceil(dilation);
                tap < taps && start + tap * dilation < pad + size
            };
            ensure!((0..count).all(touches_input), "a window lies wholly in the padding");
            let reach = (count - 1) * stride + (taps - 1) * dilation + 1;
            window.pads_after[axis] = reach.saturating_sub(pad + size).into();
        }
        Ok(window)
    }
}
