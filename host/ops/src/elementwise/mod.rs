//! Operators on single elements.

mod activation;
mod arithmetic;
mod bitwise;
mod cast;
mod clip;
mod comparison;
mod division;
mod dropout;
mod kernel;
mod piecewise;
mod power;
mod select;
mod unary;
