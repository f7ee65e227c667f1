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
//! What this page lists keeps working in later releases.

mod session;

pub use session::Session;
pub use tenon_formats::{FileError, Metadata, Notes, read_npz, write_npz};
pub use tenon_ir::{DType, Dim, Element, Tensor, TensorType, Type};
pub use tenon_manager::Device;
pub use tenon_partition::Rule;
pub use tenon_plugin_api::abi::DLDevice;
pub use tenon_runtime::{BoundOutput, Choices, DeviceMemory, Error, Result, SLOW_PATH};
