//! Quantisation, the operators on quantised tensors, and what their rules are written against.

pub(crate) mod affine;
pub(crate) mod blocks;
mod dynamic;
mod integer;
mod lookup;
mod packed;
mod products;
pub(crate) mod rewriting;
pub(crate) mod rules;
mod stored;
pub(crate) mod types;
pub(crate) mod weights;
mod wrapped;
