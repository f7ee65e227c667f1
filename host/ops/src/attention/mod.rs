//! Attention and position embeddings.

mod dot_product;
mod mask;
mod multi_head;
