//! The manual is true.

mod manual;
mod operator_table;
