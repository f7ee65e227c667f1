//! Operators that move elements to or from places which an operand gives.

mod gather;
mod mean;
mod places;
mod reverse;
mod scatter;
