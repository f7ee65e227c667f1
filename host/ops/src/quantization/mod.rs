//! Quantisation, and products of quantised integers.

pub(crate) mod affine;
mod dynamic;
mod integer;
mod packed;
