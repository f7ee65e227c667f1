//! Passes over a graph, and the context that they run under.

mod context;
mod error;

pub use context::{Instrument, PassContext};
pub use error::{Error, Result};
