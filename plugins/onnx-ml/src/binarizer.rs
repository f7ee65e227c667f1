//! `Binarizer`: one where an element is above a threshold, and zero elsewhere.

use tenon_plugin_api::kernel::{Call, Kernel};
use tenon_plugin_api::{Attrs, Result, bail};

use crate::number::{Number, with_type};

pub struct Binarizer {
    threshold: f32,
}

impl Kernel for Binarizer {
    fn new(attrs: &Attrs) -> Result<Self> {
        Ok(Self { threshold: attrs.require("threshold")? })
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (input, output) = (&call.inputs[0], &mut call.outputs[0]);
        with_type!(input.dtype, T => self.binarize::<T>(input.as_slice()?, output.as_mut_slice()?))
    }
}

impl Binarizer {
    fn binarize<T: Number>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        if let Some(position) = input.iter().position(|value| value.to_f64().is_nan()) {
            bail!("element {position} of the input is NaN");
        }
        let (zero, one) = (T::from_f64(0.0), T::from_f64(1.0));
        for (output, value) in output.iter_mut().zip(input) {
            *output = if value.to_f64() > self.threshold.into() { one } else { zero };
        }
        Ok(())
    }
}
