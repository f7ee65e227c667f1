//! `LinearClassifier`: an affine score for each class, or one score that separates two.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, Result};

use crate::attributes::{check_length, class_labels};
use crate::batch::{Batch, BatchShape};
use crate::blocks::Blocks;
use crate::matrix::Matrix;
use crate::prepared::Model;
use crate::transform::{BinaryScore, PostTransform, argmax};

pub struct LinearClassifier {
    labels: Vec<i64>,
    coefficients: Matrix,
    intercepts: Vec<f32>,
    transform: PostTransform,
}

impl Model for LinearClassifier {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let labels = class_labels(attrs, "classlabels_ints")?;
        let mut intercepts: Vec<f32> = attrs.require("intercepts")?;
        if intercepts.is_empty() {
            intercepts.resize(labels.len(), 0.0);
        }
        if (intercepts.len(), labels.len()) != (1, 2) {
            check_length("intercepts", &intercepts, labels.len(), "class")?;
        }
        let coefficients = Matrix::parse(attrs, "coefficients", intercepts.len(), "intercept")?;
        Ok(Self { labels, coefficients, intercepts, transform: PostTransform::parse(attrs)? })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        let shape = BatchShape::with_features(input, self.coefficients.columns())?;
        shape.infer_labels_and_scores(outputs, self.labels.len())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let batch = Batch::of(&call.inputs[0])?;
        let blocks = Blocks::new(call.threads, batch.shape.rows, self.coefficients.elements());
        blocks.classify(call.outputs, |rows, labels, output| {
            let (mut buffer, mut scores) = (Vec::new(), vec![0.0; self.intercepts.len()]);
            for ((row, label), output) in rows.zip(labels).zip(output.chunks_mut(self.labels.len()))
            {
                let features = batch.row_as_f32(row, &mut buffer);
                self.coefficients.affine(features, &self.intercepts, &mut scores);
                *label = self.classify(&mut scores, output);
            }
        })
    }
}

impl LinearClassifier {
    /// Writes a row's scores, and returns its label.
    fn classify(&self, scores: &mut [f64], output: &mut [f32]) -> i64 {
        let label = match (&*scores, &self.labels[..]) {
            (&[score], &[negative, positive]) => {
                self.transform.write_pair(score, BinaryScore::Probability, output);
                return if score > 0.0 { positive } else { negative };
            }
            // With one class, ONNX Runtime says whether the row belongs to it.
            (&[score], _) => i64::from(score > 0.0),
            (scores, labels) => labels[argmax(scores)],
        };
        self.transform.write(scores, output);
        label
    }
}
