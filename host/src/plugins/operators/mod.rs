//! Operator plugins: their manifests' tables, their libraries, and the operators that they define.

mod catalog;
mod decomposition;
mod instance;
mod native;
mod operator;
mod spec;

pub use instance::Instance;
pub use operator::{Functions, Operator};
pub use spec::OperatorSpec;
pub(super) use spec::operator_specs;
