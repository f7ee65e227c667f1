//! Operators that make a tensor from a description of it.

mod fill;
mod measure;
