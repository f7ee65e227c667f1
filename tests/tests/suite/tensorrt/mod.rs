//! The backend for TensorRT, with the real builder and a simulated GPU.

mod editions;
mod planning;
mod ranges;
mod read_back;
mod running;
