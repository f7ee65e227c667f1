//! Operators that slide a window over spatial axes.

pub(crate) mod attributes;
pub(crate) mod conv;
mod conv_transpose;
mod fold;
pub(crate) mod geometry;
pub(crate) mod pool;
mod pool_indices;
mod pool_window;
