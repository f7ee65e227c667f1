//! The kernel function of a support vector machine, and its support vectors.

use tenon_plugin_api::{Attrs, Result};

use crate::attributes::{choice, list_or_zeros};
use crate::matrix::{Matrix, dot, squared_distance};

/// What an exponential or a power costs, in multiplications.
const FUNCTION_WORK: usize = 8;

#[derive(Clone, Copy)]
enum KernelType {
    Linear,
    Polynomial,
    RadialBasis,
    Sigmoid,
}

const KERNEL_TYPES: &[(&str, KernelType)] = &[
    ("LINEAR", KernelType::Linear),
    ("POLY", KernelType::Polynomial),
    ("RBF", KernelType::RadialBasis),
    ("SIGMOID", KernelType::Sigmoid),
];

pub struct SupportVectors {
    vectors: Matrix,
    kernel: KernelType,
    gamma: f32,
    coef0: f32,
    degree: f32,
}

impl SupportVectors {
    pub fn parse(attrs: &Attrs, count: usize) -> Result<Self> {
        let vectors = Matrix::parse(attrs, "support_vectors", count, "support vector")?;
        let kernel = choice(attrs, "kernel_type", KERNEL_TYPES)?;
        let params = list_or_zeros(attrs, "kernel_params", 3, "of gamma, coef0 and degree")?;
        Ok(Self { vectors, kernel, gamma: params[0], coef0: params[1], degree: params[2] })
    }

    pub fn features(&self) -> usize {
        self.vectors.columns()
    }

    pub fn work_per_row(&self) -> usize {
        self.vectors.elements() + self.vectors.rows().len() * FUNCTION_WORK
    }

    /// Replaces `kernels` with the kernel function of `features` and each support vector.
    pub fn evaluate(&self, features: &[f32], kernels: &mut Vec<f32>) {
        let affine = |vector| self.gamma * dot(vector, features) + self.coef0;
        kernels.clear();
        kernels.extend(self.vectors.rows().map(|vector| match self.kernel {
            KernelType::Linear => dot(vector, features),
            KernelType::Polynomial => affine(vector).powf(self.degree),
            KernelType::RadialBasis => (-self.gamma * squared_distance(vector, features)).exp(),
            KernelType::Sigmoid => affine(vector).tanh(),
        }));
    }
}

/// Sums in `f64`, because the terms are large and mostly cancel.
pub fn weighted_sum(coefficients: &[f32], kernels: &[f32]) -> f64 {
    coefficients.iter().zip(kernels).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
