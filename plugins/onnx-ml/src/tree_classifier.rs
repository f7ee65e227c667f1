//! `TreeEnsembleClassifier`: each class's summed weights, and the label that they choose.

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, Result};

use crate::attributes::{check_length, class_labels, list_or_tensor};
use crate::batch::Batch;
use crate::forest::{Aggregate, Forest};
use crate::prepared::Model;
use crate::transform::{BinaryScore, PostTransform};
use crate::tree_tables;

pub struct TreeClassifier {
    forest: Forest,
    labels: Vec<i64>,
    /// None, one for each class, or one for two classes.
    base_values: Vec<f64>,
    /// What the weights add up to, if all are for the same class.
    only_score: Option<BinaryScore>,
    transform: PostTransform,
}

impl Model for TreeClassifier {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let labels = class_labels(attrs, "classlabels_int64s")?;
        let base_values = list_or_tensor(attrs, "base_values")?;
        if !matches!((base_values.len(), labels.len()), (0, _) | (1, 2)) {
            check_length("base_values", &base_values, labels.len(), "class")?;
        }
        let graph = tree_tables::parse(attrs, "class", labels.len())?;
        let is_one_class = graph.weights.windows(2).all(|pair| pair[0].target == pair[1].target);
        let is_signed = graph.weights.iter().any(|weight| weight.value < 0.0);
        let kind = if is_signed { BinaryScore::Margin } else { BinaryScore::Probability };
        Ok(Self {
            forest: Forest::new(&graph, Aggregate::Sum)?,
            labels,
            base_values,
            only_score: is_one_class.then_some(kind),
            transform: PostTransform::parse(attrs)?,
        })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        self.forest.check_input(input)?.infer_labels_and_scores(outputs, self.labels.len())
    }

    fn compute(&self, call: Call) -> Result<()> {
        let (batch, classes) = (Batch::of(&call.inputs[0])?, self.labels.len());
        self.forest.blocks(call.threads, &batch).classify(call.outputs, |rows, labels, output| {
            let mut scores = vec![0.0; classes];
            self.forest.score(&batch, rows, |row, totals| {
                let output = &mut output[row * classes..][..classes];
                labels[row] = match *totals {
                    [first, second] => self.classify_binary(first, second, output),
                    _ => self.classify(totals, &mut scores, output),
                };
            });
        })
    }
}

/// Labels are chosen on scores that are rounded to `f32`, so that a tied vote is a tie although
/// weights such as 0.1 are inexact.
impl TreeClassifier {
    /// Writes a row's scores, and returns its label. A class with neither a weight nor a base value
    /// cannot win.
    fn classify(&self, totals: &[Option<f64>], scores: &mut [f64], output: &mut [f32]) -> i64 {
        let mut best: Option<(usize, f32)> = None;
        for (class, (score, total)) in scores.iter_mut().zip(totals).enumerate() {
            let base = self.base_values.get(class);
            *score = total.unwrap_or(0.0) + base.unwrap_or(&0.0);
            let is_better = best.is_none_or(|(_, best)| *score as f32 > best);
            if is_better && (total.is_some() || base.is_some()) {
                best = Some((class, *score as f32));
            }
        }
        let label = match *scores {
            // With one class, ONNX Runtime says whether the row belongs to it.
            [score] => i64::from(score > 0.0),
            _ => self.labels[best.map_or(0, |(class, _)| class)],
        };
        self.transform.write(scores, output);
        label
    }

    /// The same for two classes, by ONNX Runtime's rules. Converters give weights to the first
    /// class alone, and mean them as the score of the second.
    fn classify_binary(&self, first: Option<f64>, second: Option<f64>, output: &mut [f32]) -> i64 {
        let (first_total, first_base) = (first.unwrap_or(0.0), self.base_values.first());
        let based = first_total + first_base.unwrap_or(&0.0);
        let deciding = match (second, self.base_values.get(1)) {
            (None, None) => {
                let kind = self.only_score.unwrap_or(BinaryScore::Margin);
                self.transform.write_pair(based, kind, output);
                first.map_or(0.0, |_| based)
            }
            (None, Some(_)) => {
                let score = first.map_or(0.0, |_| based);
                self.transform.write(&mut [score, 0.0], output);
                score
            }
            (Some(score), None) => {
                self.transform.write(&mut [first.map_or(0.0, |_| based), score], output);
                score
            }
            (Some(_), Some(second_base)) => {
                let score = first_total + second_base;
                self.transform.write(&mut [first.map_or(0.0, |_| -score), score], output);
                score
            }
        } as f32;
        match self.only_score {
            Some(BinaryScore::Probability) => self.labels[usize::from(deciding > 0.5)],
            Some(BinaryScore::Margin) => self.labels[usize::from(deciding > 0.0)],
            // With weights for both classes, ONNX Runtime gives 0 or 1 whatever the labels are.
            None => i64::from(deciding > 0.0),
        }
    }
}
