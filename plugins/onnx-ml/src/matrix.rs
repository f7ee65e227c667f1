//! A matrix of weights, and the sums over a row of features that linear models and kernels need.

use std::slice::ChunksExact;

use tenon_plugin_api::{Attrs, Result, ensure};

/// A row-major matrix that is not empty.
pub struct Matrix {
    values: Vec<f32>,
    columns: usize,
}

impl Matrix {
    /// Reads the list `name` as `rows` rows, one for each `unit`.
    pub fn parse(attrs: &Attrs, name: &str, rows: usize, unit: &str) -> Result<Self> {
        let values: Vec<f32> = attrs.require(name)?;
        let count = values.len();
        ensure!(
            count > 0 && count.is_multiple_of(rows),
            "`{name}` has {count} values, which do not make {rows} rows: one for each {unit}"
        );
        Ok(Self { values, columns: count / rows })
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn elements(&self) -> usize {
        self.values.len()
    }

    pub fn rows(&self) -> ChunksExact<'_, f32> {
        self.values.chunks_exact(self.columns)
    }

    /// Sets each score to its row's product with `features`, plus its intercept.
    pub fn affine(&self, features: &[f32], intercepts: &[f32], scores: &mut [f64]) {
        for ((score, row), intercept) in scores.iter_mut().zip(self.rows()).zip(intercepts) {
            *score = f64::from(dot(row, features) + intercept);
        }
    }
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_over_pairs(a, b, |a, b| a * b)
}

pub fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    sum_over_pairs(a, b, |a, b| (a - b) * (a - b))
}

/// Keeps eight partial sums, so that the loop vectorises.
fn sum_over_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + term(a[lane], b[lane]));
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    sums.iter().sum::<f32>() + rest
}
