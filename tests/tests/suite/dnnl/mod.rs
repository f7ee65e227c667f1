//! The backend for oneDNN.

mod emit;
mod operators;
mod random;
mod session;
