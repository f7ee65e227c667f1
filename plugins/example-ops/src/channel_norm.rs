//! `ChannelNorm`: normalises each pixel across its channels. It has two outputs and a layout rule.

use tenon_plugin_api::kernel::{Call, Kernel, Spec};
use tenon_plugin_api::{Attrs, Layout, Result, ensure};

pub struct ChannelNorm {
    epsilon: f32,
    center: bool,
}

impl Kernel for ChannelNorm {
    fn new(attrs: &Attrs) -> Result<Self> {
        Ok(Self { epsilon: attrs.require("epsilon")?, center: attrs.require("center")? })
    }

    fn infer_outputs(&self, inputs: &[Spec], outputs: &mut [Spec]) -> Result<()> {
        let (x, scale) = (&inputs[0].shape, &inputs[1].shape);
        ensure!(x.len() == 4 && x[1] > 0, "`x` must be NCHW with some channels, but is {x:?}");
        ensure!(*scale == [x[1]], "`scale` must be [{}], but is {scale:?}", x[1]);
        outputs[1].shape[1] = 1;
        Ok(())
    }

    /// Keeps NHWC if the producer gives it. With one channel, `deviation` is the same either way.
    fn infer_layouts(&self, inputs: &mut [Spec], outputs: &mut [Spec]) -> Result<()> {
        if inputs[0].layout != Layout::channels_last(4) {
            inputs[0].layout = Layout::plain();
        }
        outputs[0].layout = inputs[0].layout.clone();
        Ok(())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (x, scale) = (call.inputs[0].as_slice::<f32>()?, call.inputs[1].as_slice::<f32>()?);
        let (y, deviation) = call.outputs.split_at_mut(1);
        let (y, deviation) = (y[0].as_mut_slice::<f32>()?, deviation[0].as_mut_slice::<f32>()?);
        // In both layouts, this many pixels lie between one channel and the next.
        let (step, channels) = (call.inputs[0].strides()[1], scale.len());
        for (pixel, deviation) in deviation.iter_mut().enumerate() {
            let first = pixel / step * step * channels + pixel % step;
            let places = || (0..channels).map(|channel| first + channel * step);
            let sum: f32 = if self.center { places().map(|at| x[at]).sum() } else { 0. };
            let mean = sum / channels as f32;
            let squares: f32 = places().map(|at| (x[at] - mean).powi(2)).sum();
            *deviation = (squares / channels as f32 + self.epsilon).sqrt();
            for (at, scale) in places().zip(scale) {
                y[at] = (x[at] - mean) / *deviation * scale;
            }
        }
        Ok(())
    }
}
