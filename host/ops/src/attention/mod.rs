//! Attention and position embeddings.

pub(crate) mod cache;
mod causal;
pub(crate) mod dot_product;
mod grouped;
mod linear;
mod mask;
pub(crate) mod multi_head;
pub(crate) mod rotary;
