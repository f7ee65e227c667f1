//! Tenon imports an ONNX model, splits it between backends that are loaded as plugins, and runs it.
//!
//! ```
//! use tenon::plugins::{Need, Registry, Services};
//! use tenon::{Session, SessionOptions, Tensor};
//!
//! let model = tenon_ir::text::parse(
//!     "tenon 1
//!      graph(x: f32[batch, 2]) opset 17 {
//!        y = Relu(x)
//!        return y
//!      }",
//! )?;
//! let mut options = SessionOptions::default();
//! options.policy.backends = Registry::discover(&[])?.backends(None, &[], &Services::new(2), Need::Run)?;
//! let session = Session::new(model, options)?; // or `Session::open("model.onnx", options)`
//!
//! let x = Tensor::new([1, 2], &[-1f32, 3.]).expect("two elements");
//! let outputs = session.run(&[("x", x)])?;
//! assert_eq!(outputs[0].1.to_vec::<f32>(), Ok(vec![0., 3.]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each module uses only those before it: [`onnx`] and [`files`], [`passes`], [`plugins`],
//! [`partition`], [`runtime`], [`tools`], [`pipeline`].

pub mod files;
pub mod onnx;
pub mod partition;
pub mod passes;
pub mod pipeline;
pub mod plugins;
pub mod runtime;
pub mod tools;

pub use runtime::{Error, Result, Session, SessionOptions};
pub use tenon_ir::{DType, Graph, Tensor, TensorType};
