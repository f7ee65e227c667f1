//! `Scaler`: subtracts an offset from each feature, and multiplies it by a scale.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, DType, Result};

use crate::batch::check_per_feature;
use crate::number::{Number, with_type};
use crate::prepared::Model;

pub struct Scaler {
    offsets: Vec<f32>,
    scales: Vec<f32>,
}

impl Model for Scaler {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let read = |name, neutral| {
            let values = attrs.require::<Vec<f32>>(name);
            values.map(|values| if values.is_empty() { vec![neutral] } else { values })
        };
        Ok(Self { offsets: read("offset", 0.0)?, scales: read("scale", 1.0)? })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        check_per_feature("offset", &self.offsets, input)?;
        check_per_feature("scale", &self.scales, input)?;
        outputs[0].dtype = DType::F32;
        Ok(())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (input, output) = (&call.inputs[0], call.outputs[0].as_mut_slice()?);
        with_type!(input.dtype, T => input.as_slice::<T>().map(|input| self.scale(input, output)))
    }
}

impl Scaler {
    /// Rounds exactly as ONNX Runtime does, since a tree may compare the result with a threshold.
    fn scale<T: Number>(&self, input: &[T], output: &mut [f32]) {
        let terms = self.offsets.iter().cycle().zip(self.scales.iter().cycle());
        for ((output, value), (&offset, &scale)) in output.iter_mut().zip(input).zip(terms) {
            *output = if T::DTYPE == DType::F64 {
                ((value.to_f64() - f64::from(offset)) * f64::from(scale)) as f32
            } else {
                (value.to_f32() - offset) * scale
            };
        }
    }
}
