//! What every backend must get right, whichever computes it.

mod attention;
mod emitted;
mod extreme_values;
mod long_sums;
mod operator_tests;
mod zoo;
