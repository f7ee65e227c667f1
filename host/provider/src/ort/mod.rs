//! The part of ONNX Runtime's C interface that a provider needs, and safe views of its objects.
#![allow(unsafe_code)]

pub mod api;
mod graph;
mod log;
pub mod tables;
mod value;

pub use graph::{AttributeValue, Graph, Node, TensorInfo, ValueInfo};
pub use log::Logger;
pub use value::{KernelContext, Value};
