//! The safe interface that backends are written against.

mod backend;
mod config;
mod device;
mod export;
mod free;
mod graph;
mod host;
mod layouts;
mod pattern;
mod rules;
mod run;

pub use backend::{Backend, Compiled, Executable, Project, SavedTemplate, Template};
pub use config::Config;
pub use device::Device;
pub use export::{create_backend, wrap_backend};
pub use free::{FreeGraph, FreeSizes};
pub use graph::{Group, Node, Region, Value, ValueId};
pub use host::Host;
pub use layouts::Layouts;
pub use pattern::Chain;
pub use rules::{OpRule, PatternRule, Registration, Rule, Rules};
pub use run::{Input, Output, Profiler, Run};

pub use crate::abi::{Blob, Fingerprint, KernelKind, Key, Level, Operand, Pattern, Symbol, Update};
pub use crate::abi::{DLDevice, Direction, Transfer};

/// The text of the same interface for C and C++, which includes
/// [that of operators](crate::kernel::ABI_HEADER).
pub const C_HEADER: &str = include_str!("../../include/tenon_backend.h");
/// The name that [`C_HEADER`] is included by.
pub const C_HEADER_NAME: &str = "tenon_backend.h";
