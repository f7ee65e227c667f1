//! Bindings to the C API of oneDNN 3, loaded at run time.
#![allow(unsafe_code)]

mod api;
mod engine;
mod format;
mod kernel;
mod signature;
mod threadpool;

pub use engine::{Engine, Stream};
pub use format::Format;
pub use kernel::{Arguments, Kernel};
pub use signature::Signature;
