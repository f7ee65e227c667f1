//! Matrix products and linear algebra.

mod determinant;
mod einsum;
mod gemm;
pub(crate) mod matmul;
pub(crate) mod product;
