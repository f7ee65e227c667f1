//! Passes over a graph, and the context that they run under.

mod algebra;
mod batch_norm;
mod constants;
mod context;
mod cse;
mod error;
mod fold;
mod fold_compact;
mod folder;
pub mod freedom;
mod fuse;
mod magnitude;
mod output_types;
mod pipeline;
mod prelude;
pub mod quant;
mod recognize;
mod rewrite;
pub mod signature;
mod site;
pub mod specialize;

pub use constants::{check_model, is_declared_scalar};
pub use context::{Instrument, Note, PassContext};
pub use error::{Error, Result};
pub use fold_compact::fold_compact;
pub use folder::Folder;
pub use fuse::{defuse_ops, fuse_ops};
pub use output_types::output_types;
pub use pipeline::{PASSES, Pass, simplify};
pub use prelude::{Prelude, split_prelude};
pub use quant::evaluate_constant;
pub use specialize::{specialize, specialize_freely};
