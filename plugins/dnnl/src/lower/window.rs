//! Translates the attributes of a sliding window.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, ensure};

use crate::program::Window;

/// A window in ONNX's terms.
pub struct Sliding<'a> {
    pub kernel: &'a [usize],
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
            pads_after: convert(&self.pads[axes..], 0)?,
        })
    }

    /// The window of a node that slides it over its input, without padding that it never reaches.
    pub fn over_input(&self, node: Node) -> Result<Window> {
        let mut window = self.as_written()?;
        let (input, output) = (&node.input(0).shape()[2..], &node.output(0).shape()[2..]);
        for axis in 0..self.kernel.len() {
            let (taps, dilation) = (self.kernel[axis], self.dilations[axis]);
            let (stride, pad, size) = (self.strides[axis], self.pads[axis], input[axis]);
            let touches_input = |position: usize| {
                let start = position * stride;
                let tap = pad.saturating_sub(start).div_ceil(dilation);
                tap < taps && start + tap * dilation < pad + size
            };
            ensure!((0..output[axis]).all(touches_input), "a window lies wholly in the padding");
            let reach = (output[axis] - 1) * stride + (taps - 1) * dilation + 1;
            window.pads_after[axis] = reach.saturating_sub(pad + size) as i64;
        }
        Ok(window)
    }
}
