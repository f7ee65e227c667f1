//! `Normalizer`: divides each row by its norm.

use tenon_plugin_api::kernel::{Call, Kernel, Spec};
use tenon_plugin_api::{Attrs, DType, Result};

use crate::attributes::choice;
use crate::batch::{Batch, BatchShape};

#[derive(Clone, Copy)]
pub enum Normalizer {
    /// The greatest value, and not the greatest magnitude.
    Max,
    L1,
    L2,
}

impl Kernel for Normalizer {
    fn new(attrs: &Attrs) -> Result<Self> {
        choice(attrs, "norm", &[("MAX", Self::Max), ("L1", Self::L1), ("L2", Self::L2)])
    }

    fn infer_outputs(&self, inputs: &[Spec], outputs: &mut [Spec]) -> Result<()> {
        BatchShape::of(&inputs[0])?;
        outputs[0].dtype = DType::F32;
        Ok(())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (batch, mut buffer) = (Batch::of(&call.inputs[0])?, Vec::new());
        let output = call.outputs[0].as_mut_slice::<f32>()?;
        for (row, output) in output.chunks_mut(batch.shape.features).enumerate() {
            let features = batch.row_as_f32(row, &mut buffer);
            let norm = self.norm(features);
            let divisor = if norm == 0.0 { 1.0 } else { norm };
            for (output, &value) in output.iter_mut().zip(features) {
                *output = (f64::from(value) / divisor) as f32;
            }
        }
        Ok(())
    }
}

impl Normalizer {
    fn norm(self, features: &[f32]) -> f64 {
        let values = features.iter().map(|&value| f64::from(value));
        match self {
            Self::Max => values.fold(f32::MIN.into(), f64::max),
            Self::L1 => values.map(f64::abs).sum(),
            Self::L2 => values.map(|value| value * value).sum::<f64>().sqrt(),
        }
    }
}
