//! Custom operators: one plain C interface, and a safe trait over it.
//!
//! - An author implements [`Kernel`] and calls [`export_operator!`](crate::export_operator), or
//!   writes C against [`ABI_HEADER`] and [`c_header`].
//! - A backend learns of such a node from [`Custom::of`].
//!
//! ```
//! use tenon_plugin_api::kernel::{Call, Kernel, Spec};
//! use tenon_plugin_api::{Attrs, Result, export_operator};
//!
//! struct Scale(f32);
//!
//! impl Kernel for Scale {
//!     fn new(attrs: &Attrs) -> Result<Self> {
//!         Ok(Self(attrs.require("factor")?))
//!     }
//!
//!     fn infer_outputs(&self, inputs: &[Spec], outputs: &mut [Spec]) -> Result<()> {
//!         outputs[0].shape = inputs[0].shape.clone();
//!         Ok(())
//!     }
//!
//!     fn compute(&self, call: Call) -> Result<()> {
//!         let (x, y) = (call.inputs[0].as_slice::<f32>()?, call.outputs[0].as_mut_slice()?);
//!         y.iter_mut().zip(x).for_each(|(y, x)| *y = x * self.0);
//!         Ok(())
//!     }
//! }
//!
//! export_operator!(acme_scale, Scale);
//! ```

mod custom;
mod declaration;
mod export;
mod header;
pub mod raw;
mod tensor_attr;
mod threads;
mod traits;

pub use custom::Custom;
pub use declaration::{AttrType, Declaration, Port, PortTraits, Scalar};
pub use export::{prepared_table, table};
pub use header::{ABI_HEADER, ABI_HEADER_NAME, c_header};
pub use tensor_attr::TensorAttr;
pub use threads::{ParallelFor, Threads};
pub use traits::{Call, Input, Kernel, Output, Prepare, Spec};
