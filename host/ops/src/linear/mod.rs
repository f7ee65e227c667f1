//! Matrix products and linear algebra.

mod gemm;
pub(crate) mod matmul;
pub(crate) mod product;
