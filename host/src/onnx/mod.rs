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
mod order;
mod proto;
mod raise;
mod scope;
mod support;
mod tensors;
#[cfg(test)]
mod tests;
mod types;

pub use custom::Catalog;
pub(crate) use custom::{NoPlugins, bind};
pub use export::export;
pub use import::{ImportError, import, import_bytes};
pub(crate) use import::{external_files, import_file};
pub use metadata::Metadata;
pub(crate) use raise::raise;
pub use support::CONTROL_FLOW;
pub(crate) use support::check_support;
