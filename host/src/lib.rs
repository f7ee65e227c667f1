//! Tenon imports an ONNX model, splits it between backends that are loaded as plugins, and runs it.
//!
//! ```
//! use tenon::{Choices, Session, Tensor};
//!
//! let model = "tenon 1 graph(x: f32[batch, 2]) opset 17 { y = Relu(x); return y }";
//! let mut choices = Choices::default();
//! choices.threads = 2;
//! let session = Session::load_bytes(model.into(), &choices)?; // or `Session::load(path, ..)`
//!
//! let outputs = session.run(&[("x", Tensor::new([1, 2], &[-1f32, 3.])?)])?;
//! assert_eq!(outputs[0].1.to_vec::<f32>()?, [0., 3.]);
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! The library names no backend. To link the built-in one, depend on `tenon-cpu` and write
//! `use tenon_cpu as _;`.
//!
//! What this page lists keeps working in later releases. The hidden modules serve the command, the
//! Python package and the tests, and may change.

// Each layer uses only those before it: `onnx` and `files`, `passes`, `plugins`, `partition`,
// `runtime`, `tools`, `pipeline`.
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod onnx;
#[doc(hidden)]
pub mod partition;
#[doc(hidden)]
pub mod passes;
#[doc(hidden)]
pub mod pipeline;
#[doc(hidden)]
pub mod plugins;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod tools;

#[doc(inline)]
pub use self::{
    files::{FileError, Metadata, Notes, read_npz, write_npz},
    partition::Rule,
    plugins::Device,
    runtime::{Choices, Error, Result, Session},
};
pub use tenon_ir::{DType, Dim, Element, Tensor, TensorType, Type};
#[doc(hidden)]
pub use {runtime::SessionOptions, tenon_ir::Graph};
