//! `TreeEnsembleRegressor`: each target's aggregated weights, plus its base value.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, DType, Result};

use crate::attributes::{check_length, choice, list_or_tensor};
use crate::batch::Batch;
use crate::forest::{Aggregate, Forest};
use crate::number::Number;
use crate::prepared::Model;
use crate::transform::PostTransform;
use crate::tree_graph::target_count;
use crate::tree_tables;

pub struct TreeRegressor {
    pub forest: Forest,
    /// One for each target.
    pub base_values: Vec<f64>,
    pub transform: PostTransform,
}

impl Model for TreeRegressor {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let targets = target_count(attrs, "target_ids")?;
        let mut base_values = list_or_tensor(attrs, "base_values")?;
        if base_values.is_empty() {
            base_values.resize(targets, 0.0);
        }
        check_length("base_values", &base_values, targets, "target")?;
        let aggregate = choice(attrs, "aggregate_function", Aggregate::CHOICES)?;
        let forest = Forest::new(&tree_tables::parse(attrs, "target", targets)?, aggregate)?;
        Ok(Self { forest, base_values, transform: PostTransform::parse(attrs)? })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        let shape = self.forest.check_input(input)?;
        shape.infer_scores(&mut outputs[0], DType::F32, self.forest.targets())
    }

    fn compute(&self, call: Call) -> Result<()> {
        self.predict::<f32>(call)
    }
}

impl TreeRegressor {
    /// Writes an output whose elements are `T`.
    pub fn predict<T: Number>(&self, call: Call) -> Result<()> {
        let (batch, targets) = (Batch::of(&call.inputs[0])?, self.forest.targets());
        let blocks = self.forest.blocks(call.threads, &batch);
        blocks.regress::<T>(&mut call.outputs[0], |rows, output| {
            let mut scores = vec![0.0; targets];
            self.forest.score(&batch, rows, |row, totals| {
                for ((score, total), base) in scores.iter_mut().zip(totals).zip(&self.base_values) {
                    *score = total.unwrap_or(0.0) + base;
                }
                self.transform.write(&mut scores, &mut output[row * targets..][..targets]);
            });
        })
    }
}
