//! The backend for TensorRT, with the real builder and a simulated GPU.

mod planning;
mod read_back;
mod running;
