//! ONNX Runtime's own operators, which its optimisers, quantisers and model builder write.
//!
//! Each is lowered to core operators, and means what ONNX Runtime's kernel for the processor computes.

mod attention;
mod blocks;
mod embedding;
mod fused;
mod grouped;
mod linear_attention;
mod normalization;
mod quantized;
mod rotary;
mod windowed_cache;
