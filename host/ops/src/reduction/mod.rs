//! Operators that combine or rank the elements along some axes.

mod cumulative;
mod fold;
pub(crate) mod ranking;
mod reduce;
