//! Operators on single elements.

mod arithmetic;
mod kernel;
