//! Tenon imports an ONNX model, splits it between backends that are loaded as plugins, and runs it.

pub mod partition;
pub mod passes;
pub mod files;
pub mod onnx;
pub mod plugins;
