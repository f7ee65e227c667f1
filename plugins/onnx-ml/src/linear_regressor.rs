//! `LinearRegressor`: an affine function for each target.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, DType, Result};

use crate::attributes::list_or_zeros;
use crate::batch::{Batch, BatchShape};
use crate::blocks::Blocks;
use crate::matrix::Matrix;
use crate::prepared::Model;
use crate::transform::PostTransform;

pub struct LinearRegressor {
    coefficients: Matrix,
    intercepts: Vec<f32>,
    transform: PostTransform,
}

impl Model for LinearRegressor {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let targets = attrs.require("targets")?;
        let coefficients = Matrix::parse(attrs, "coefficients", targets, "target")?;
        let intercepts = list_or_zeros(attrs, "intercepts", targets, "target")?;
        Ok(Self { coefficients, intercepts, transform: PostTransform::parse(attrs)? })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        let shape = BatchShape::with_features(input, self.coefficients.columns())?;
        shape.infer_scores(&mut outputs[0], DType::F32, self.intercepts.len())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let batch = Batch::of(&call.inputs[0])?;
        let blocks = Blocks::new(call.threads, batch.shape.rows, self.coefficients.elements());
        blocks.regress::<f32>(&mut call.outputs[0], |rows, output| {
            let (mut buffer, mut scores) = (Vec::new(), vec![0.0; self.intercepts.len()]);
            for (row, output) in rows.zip(output.chunks_mut(scores.len())) {
                let features = batch.row_as_f32(row, &mut buffer);
                self.coefficients.affine(features, &self.intercepts, &mut scores);
                self.transform.write(&mut scores, output);
            }
        })
    }
}
