//! Attention and position embeddings.

mod causal;
mod dot_product;
mod linear;
mod mask;
mod multi_head;
mod rotary;
