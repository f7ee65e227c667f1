//! What the backends that write Python share, so that each is a [`Framework`] and its rules.
//!
//! Rules write into a [`Script`]. One script serves both uses: `emit` gives it to the user, and
//! `compile` gives it to a [worker](crate::worker).

mod assemble;
mod backend;
mod dimensions;
mod framework;
mod members;
pub mod movement;
mod operators;
mod resize;
pub mod rules;
mod script;
mod syntax;
mod types;
mod variables;

pub use backend::PythonBackend;
pub use framework::{Constant, Framework};
pub use operators::{CustomSupport, Definition, attribute};
pub use resize::ImageResize;
pub use script::Script;
pub use syntax::{list, literal, pad_pairs, scalar, tuple};
pub use types::{Types, type_name};
