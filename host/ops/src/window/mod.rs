//! Operators that slide a window over spatial axes.

pub(crate) mod attributes;
pub(crate) mod conv;
mod conv_transpose;
pub(crate) mod geometry;
mod pool;
