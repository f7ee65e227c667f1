//! Operators that make a tensor from a description of it.

mod fill;
mod mask;
mod measure;
pub(crate) mod random;
