//! Class probabilities from the decisions between each pair of classes.
//!
//! Platt scaling makes each decision a probability. The second method of Wu, Lin and Weng,
//! "Probability Estimates for Multi-class Classification by Pairwise Coupling", then finds the
//! distribution `p` that minimises a quadratic form `p Q p`. It stops where libsvm's does, which
//! shows in the third digit.

use tenon_plugin_api::{Attrs, Result};

use crate::attributes::list;
use crate::transform::logistic;

const MAX_SWEEPS: usize = 100;
const TOLERANCE: f64 = 0.005;

/// Keeps the diagonal of `Q` above zero.
const MIN_PROBABILITY: f64 = 1e-7;

/// The pairs of classes, in the order that the attributes list them.
pub fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// A sigmoid for each pair of classes.
pub struct PlattScaling {
    slopes: Vec<f32>,
    intercepts: Vec<f32>,
}

impl PlattScaling {
    /// Gives `None` for a model that was trained without probabilities.
    pub fn parse(attrs: &Attrs, pairs: usize) -> Result<Option<Self>> {
        let is_given = |name| attrs.require::<Vec<f32>>(name).map(|values| !values.is_empty());
        if !is_given("prob_a")? && !is_given("prob_b")? {
            return Ok(None);
        }
        let slopes = list(attrs, "prob_a", pairs, "pair of classes")?;
        let intercepts = list(attrs, "prob_b", pairs, "pair of classes")?;
        Ok(Some(Self { slopes, intercepts }))
    }

    pub fn probabilities(&self, decisions: &[f64], classes: usize) -> Vec<f64> {
        let mut form = vec![0.0; classes * classes];
        for (pair, (first, second)) in pairs(classes).enumerate() {
            let (slope, intercept) = (self.slopes[pair], self.intercepts[pair]);
            let logit = -(decisions[pair] * f64::from(slope) + f64::from(intercept));
            let first_wins = logistic(logit).clamp(MIN_PROBABILITY, 1.0 - MIN_PROBABILITY);
            let second_wins = 1.0 - first_wins;
            form[first * classes + first] += second_wins * second_wins;
            form[second * classes + second] += first_wins * first_wins;
            form[first * classes + second] = -first_wins * second_wins;
            form[second * classes + first] = -first_wins * second_wins;
        }
        minimise(&form, classes)
    }
}

/// Coordinate descent. Within a sweep the weights add up to `total`, and after it to one.
fn minimise(form: &[f64], classes: usize) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut weights = vec![1.0 / classes as f64; classes];
    for _ in 0..MAX_SWEEPS {
        let mut gradient = Vec::from_iter(form.chunks(classes).map(|row| dot(row, &weights)));
        let mut objective = dot(&gradient, &weights);
        if gradient.iter().all(|slope| (slope - objective).abs() < TOLERANCE / classes as f64) {
            break;
        }
        let mut total = 1.0;
        for (class, row) in form.chunks(classes).enumerate() {
            let step = (objective / total - gradient[class]) / row[class];
            objective += step * (2.0 * gradient[class] + step * row[class]);
            gradient.iter_mut().zip(row).for_each(|(slope, entry)| *slope += step * entry);
            weights[class] += step;
            total += step;
        }
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
    weights
}
