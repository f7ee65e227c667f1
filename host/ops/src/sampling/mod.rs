//! Operators that read a tensor at positions between its elements.

mod deform;
mod grid;
mod regions;
mod resize;
mod resize_onnx;
mod suppression;
