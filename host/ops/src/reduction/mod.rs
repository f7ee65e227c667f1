//! Operators that combine or rank the elements along some axes.

mod cumulative;
mod fold;
mod ranking;
mod reduce;
