//! `SVMRegressor`: support vector regression, and the one-class machine that keeps only its sign.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, DType, Result, ensure};

use crate::attributes::list;
use crate::batch::{Batch, BatchShape};
use crate::blocks::Blocks;
use crate::prepared::Model;
use crate::svm_kernel::{SupportVectors, weighted_sum};
use crate::transform::PostTransform;

pub struct SvmRegressor {
    /// Without them, the coefficients weigh the features themselves.
    vectors: Option<SupportVectors>,
    coefficients: Vec<f32>,
    rho: f32,
    is_one_class: bool,
}

impl Model for SvmRegressor {
    fn parse(attrs: &Attrs) -> Result<Self> {
        // ONNX Runtime applies no transform to this operator, whichever is named.
        PostTransform::parse(attrs)?;
        let count = attrs.require("n_supports")?;
        let (vectors, coefficients) = if count == 0 {
            let has_vectors = !attrs.require::<Vec<f32>>("support_vectors")?.is_empty();
            ensure!(!has_vectors, "`support_vectors` is given, but `n_supports` is 0");
            (None, attrs.require("coefficients")?)
        } else {
            let vectors = SupportVectors::parse(attrs, count)?;
            (Some(vectors), list::<f32>(attrs, "coefficients", count, "support vector")?)
        };
        ensure!(!coefficients.is_empty(), "`coefficients` is empty");
        let rho = list(attrs, "rho", 1, "target")?[0];
        let is_one_class = attrs.require::<i64>("one_class")? != 0;
        Ok(Self { vectors, coefficients, rho, is_one_class })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        let features = self.vectors.as_ref().map_or(self.coefficients.len(), |it| it.features());
        BatchShape::with_features(input, features)?.infer_scores(&mut outputs[0], DType::F32, 1)
    }

    fn compute(&self, call: Call) -> Result<()> {
        let batch = Batch::of(&call.inputs[0])?;
        let work = self.vectors.as_ref().map_or(self.coefficients.len(), |it| it.work_per_row());
        let blocks = Blocks::new(call.threads, batch.shape.rows, work);
        blocks.regress(&mut call.outputs[0], |rows, output| {
            let (mut buffer, mut kernels) = (Vec::new(), Vec::new());
            for (row, output) in rows.zip(output) {
                *output = self.predict(batch.row_as_f32(row, &mut buffer), &mut kernels);
            }
        })
    }
}

impl SvmRegressor {
    fn predict(&self, features: &[f32], kernels: &mut Vec<f32>) -> f32 {
        let terms = match &self.vectors {
            Some(vectors) => {
                vectors.evaluate(features, kernels);
                kernels
            }
            None => features,
        };
        let score = weighted_sum(&self.coefficients, terms) + f64::from(self.rho);
        match self.is_one_class {
            true if score > 0.0 => 1.0,
            true => -1.0,
            false => score as f32,
        }
    }
}
