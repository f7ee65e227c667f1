//! Turns a row's raw scores into its output: the attribute `post_transform`, and the best class.

use std::f64::consts::PI;

use tenon_plugin_api::{Attrs, Result};

use crate::attributes::choice;
use crate::number::Number;

#[derive(Clone, Copy, PartialEq)]
pub enum PostTransform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which a score of zero stays zero.
    SoftmaxZero,
    Probit,
}

/// What a binary classifier's only score is, which decides the other class's.
#[derive(Clone, Copy, PartialEq)]
pub enum BinaryScore {
    /// The two add up to one.
    Probability,
    /// The two add up to zero.
    Margin,
}

impl PostTransform {
    /// In the order of the codes in `TreeEnsemble`'s schema. ONNX Runtime swaps 1 and 2.
    pub const CHOICES: &[(&str, Self)] = &[
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn parse(attrs: &Attrs) -> Result<Self> {
        choice(attrs, "post_transform", Self::CHOICES)
    }

    /// Transforms a row's scores in place, and copies them to `output`. As in ONNX Runtime, only
    /// the probit applies to a row of one score.
    pub fn write<T: Number>(self, scores: &mut [f64], output: &mut [T]) {
        match self {
            Self::Probit => scores.iter_mut().for_each(|score| *score = probit(*score)),
            _ if scores.len() == 1 => {}
            Self::None => {}
            Self::Logistic => scores.iter_mut().for_each(|score| *score = logistic(*score)),
            Self::Softmax => softmax(scores, |_| false),
            Self::SoftmaxZero => softmax(scores, |score| score.abs() <= 1e-7),
        }
        for (output, &score) in output.iter_mut().zip(&*scores) {
            *output = T::from_f64(score);
        }
    }

    /// Writes the scores of two classes from that of the second. As in ONNX Runtime, neither
    /// softmax applies.
    pub fn write_pair(self, score: f64, kind: BinaryScore, output: &mut [f32]) {
        let pair = match (self, kind) {
            (Self::Logistic, _) => [logistic(-score), logistic(score)],
            (Self::Probit, _) => [probit(1.0 - score), probit(score)],
            (_, BinaryScore::Probability) => [1.0 - score, score],
            (_, BinaryScore::Margin) => [-score, score],
        };
        output.copy_from_slice(&pair.map(|score| score as f32));
    }
}

/// The position of the first of the greatest scores.
pub fn argmax<T: PartialOrd>(scores: &[T]) -> usize {
    (1..scores.len()).fold(0, |best, next| if scores[next] > scores[best] { next } else { best })
}

pub fn logistic(score: f64) -> f64 {
    1.0 / (1.0 + (-score).exp())
}

fn softmax(scores: &mut [f64], is_left_out: impl Fn(f64) -> bool) {
    let counted = scores.iter().copied().filter(|&score| !is_left_out(score));
    let greatest = counted.fold(f64::MIN, f64::max);
    for score in scores.iter_mut() {
        *score = if is_left_out(*score) { 0.0 } else { (*score - greatest).exp() };
    }
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}

/// The normal distribution's quantile, by Winitzki's approximation of the inverse error function.
/// It is good to about three digits, and is the one that ONNX Runtime uses.
fn probit(probability: f64) -> f64 {
    const A: f64 = 0.147;
    let log = (4.0 * probability * (1.0 - probability)).ln();
    let middle = 2.0 / (PI * A) + log / 2.0;
    let square = (middle * middle - log / A).sqrt() - middle;
    (2.0 * square.abs()).sqrt().copysign(probability - 0.5)
}
