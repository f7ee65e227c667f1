//! `SVMClassifier`: a vote between each pair of classes, or without support vectors a linear score
//! for each class.

use std::ops::Range;

use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attrs, Result, bail, ensure, error};

use crate::attributes::{check_length, class_labels, list};
use crate::batch::{Batch, BatchShape};
use crate::blocks::Blocks;
use crate::matrix::Matrix;
use crate::prepared::Model;
use crate::svm_kernel::{SupportVectors, weighted_sum};
use crate::svm_probability::{PlattScaling, pairs};
use crate::transform::{BinaryScore, PostTransform, argmax};

pub struct SvmClassifier {
    labels: Vec<i64>,
    machine: Machine,
    transform: PostTransform,
}

enum Machine {
    OneVersusRest(OneVersusRest),
    OneVersusOne(OneVersusOne),
}

impl Model for SvmClassifier {
    fn parse(attrs: &Attrs) -> Result<Self> {
        let labels = class_labels(attrs, "classlabels_ints")?;
        let counts: Vec<usize> = attrs.require("vectors_per_class")?;
        let machine = if counts.iter().all(|&count| count == 0) {
            Machine::OneVersusRest(OneVersusRest::parse(attrs, labels.len())?)
        } else {
            check_length("vectors_per_class", &counts, labels.len(), "class")?;
            Machine::OneVersusOne(OneVersusOne::parse(attrs, &counts)?)
        };
        Ok(Self { labels, machine, transform: PostTransform::parse(attrs)? })
    }

    fn infer_outputs(&self, input: &Spec, outputs: &mut [Spec]) -> Result<()> {
        let (features, columns) = match &self.machine {
            Machine::OneVersusRest(machine) => (machine.coefficients.columns(), self.labels.len()),
            Machine::OneVersusOne(machine) => (machine.vectors.features(), machine.columns()),
        };
        BatchShape::with_features(input, features)?.infer_labels_and_scores(outputs, columns)
    }

    fn compute(&self, call: Call) -> Result<()> {
        let batch = Batch::of(&call.inputs[0])?;
        let columns = call.outputs[1].shape[1];
        let work = match &self.machine {
            Machine::OneVersusRest(machine) => machine.coefficients.elements(),
            Machine::OneVersusOne(machine) => machine.vectors.work_per_row(),
        };
        let blocks = Blocks::new(call.threads, batch.shape.rows, work);
        blocks.classify(call.outputs, |rows, labels, output| {
            let (mut buffer, mut scratch) = (Vec::new(), Scratch::default());
            for ((row, label), output) in rows.zip(labels).zip(output.chunks_mut(columns)) {
                let features = batch.row_as_f32(row, &mut buffer);
                let class = match &self.machine {
                    Machine::OneVersusRest(machine) => machine.classify(features, &mut scratch),
                    Machine::OneVersusOne(machine) => machine.classify(features, &mut scratch),
                };
                *label = self.labels[class];
                self.write_scores(&mut scratch.scores, output);
            }
        })
    }
}

impl SvmClassifier {
    fn write_scores(&self, scores: &mut [f64], output: &mut [f32]) {
        match (&*scores, output.len(), self.transform) {
            (&[score], 2, PostTransform::None) => {
                self.transform.write_pair(score, BinaryScore::Margin, output);
            }
            (&[score], 2, _) => self.transform.write_pair(score, BinaryScore::Probability, output),
            _ => self.transform.write(scores, output),
        }
    }
}

/// Memory that the rows of a block use in turn.
#[derive(Default)]
struct Scratch {
    kernels: Vec<f32>,
    votes: Vec<usize>,
    scores: Vec<f64>,
}

struct OneVersusRest {
    coefficients: Matrix,
    intercepts: Vec<f32>,
    /// Of two classes, ONNX Runtime picks the second whenever either score reaches this.
    second_class_from: Option<f64>,
}

impl OneVersusRest {
    fn parse(attrs: &Attrs, classes: usize) -> Result<Self> {
        let has_vectors = !attrs.require::<Vec<f32>>("support_vectors")?.is_empty();
        ensure!(!has_vectors, "`support_vectors` is given, but `vectors_per_class` counts none");
        let coefficients = Matrix::parse(attrs, "coefficients", classes, "class")?;
        // ONNX Runtime gives every class the first intercept.
        let Some(&rho) = attrs.require::<Vec<f32>>("rho")?.first() else { bail!("`rho` is empty") };
        let is_positive = coefficients.rows().flatten().all(|&value| value >= 0.0);
        let least = if is_positive { 0.5 } else { f64::MIN_POSITIVE };
        let is_biased = classes == 2 && attrs.require::<Vec<f32>>("prob_a")?.is_empty();
        let second_class_from = is_biased.then_some(least);
        Ok(Self { coefficients, intercepts: vec![rho; classes], second_class_from })
    }

    /// Returns a row's class, and leaves its scores in `scratch`.
    fn classify(&self, features: &[f32], Scratch { scores, .. }: &mut Scratch) -> usize {
        scores.resize(self.intercepts.len(), 0.0);
        self.coefficients.affine(features, &self.intercepts, scores);
        let best = argmax(scores);
        if self.second_class_from.is_some_and(|least| scores[best] >= least) { 1 } else { best }
    }
}

struct OneVersusOne {
    vectors: SupportVectors,
    /// The support vectors of each class.
    ranges: Vec<Range<usize>>,
    /// A column for each support vector, and a row for each class other than the vector's own.
    coefficients: Vec<f32>,
    /// The intercept of each pair of classes.
    rho: Vec<f32>,
    scaling: Option<PlattScaling>,
}

impl OneVersusOne {
    fn parse(attrs: &Attrs, counts: &[usize]) -> Result<Self> {
        let classes = counts.len();
        ensure!(classes > 1, "support vectors need two classes, and there is one");
        let too_many = || error!("`vectors_per_class` counts too many vectors or classes");
        let (mut ranges, mut total) = (Vec::new(), 0_usize);
        for &count in counts {
            let end = total.checked_add(count).ok_or_else(too_many)?;
            ranges.push(total..end);
            total = end;
        }
        let pairs = classes.checked_mul(classes - 1).ok_or_else(too_many)? / 2;
        let size = total.checked_mul(classes - 1).ok_or_else(too_many)?;
        Ok(Self {
            vectors: SupportVectors::parse(attrs, total)?,
            ranges,
            coefficients: list(attrs, "coefficients", size, "support vector and other class")?,
            rho: list(attrs, "rho", pairs, "pair of classes")?,
            scaling: PlattScaling::parse(attrs, pairs)?,
        })
    }

    /// The scores of a row: each class's probability, or else each pair's decision.
    fn columns(&self) -> usize {
        if self.scaling.is_some() { self.ranges.len() } else { self.rho.len().max(2) }
    }

    /// Returns a row's class, and leaves its scores in `scratch`.
    fn classify(&self, features: &[f32], scratch: &mut Scratch) -> usize {
        let Scratch { kernels, votes, scores } = scratch;
        let classes = self.ranges.len();
        self.vectors.evaluate(features, kernels);
        let contribution = |class: usize, row: usize| {
            let (range, row) = (&self.ranges[class], &self.coefficients[row * kernels.len()..]);
            weighted_sum(&row[range.clone()], &kernels[range.clone()])
        };
        scores.clear();
        votes.clear();
        votes.resize(classes, 0);
        for ((first, second), &rho) in pairs(classes).zip(&self.rho) {
            let sum = contribution(first, second - 1) + contribution(second, first);
            let decision = sum + f64::from(rho);
            votes[if decision > 0.0 { first } else { second }] += 1;
            scores.push(decision);
        }
        if let Some(scaling) = &self.scaling {
            *scores = scaling.probabilities(scores, classes);
        }
        argmax(votes)
    }
}
