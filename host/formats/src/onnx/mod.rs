//! Reads and writes ONNX files.
//!
//! Import gives the general form: the model's own nodes at its own opset, in an order that can be
//! run, with functions inlined and weights left in the mapped file. `docs/formats.md` lists what is
//! accepted, and the limits.

mod attributes;
mod custom;
mod encode;
mod export;
mod external;
mod functions;
mod import;
mod metadata;
mod narrow_gather;
mod order;
mod outline;
#[allow(missing_docs, reason = "`onnx.proto` describes them")]
pub mod proto;
mod raise;
mod scope;
mod support;
mod tensors;
#[cfg(test)]
mod tests;
mod types;
mod upgrade;

pub use custom::{Catalog, NoPlugins, bind};
pub use export::{export, weights_file};
pub(crate) use external::Location;
pub use import::import_decoded;
pub(crate) use import::{Imported, check_size, import};
pub(crate) use outline::outline;
pub use raise::raise;
pub use support::{CONTROL_FLOW, check_support};
pub(crate) use tensors::read_tensor;
pub use upgrade::{UPGRADED_OPSET, upgrade, upgrade_for_blocks};
