//! Operator plugins: their manifests' tables, their libraries, and the operators that they define.

mod catalog;
mod decomposition;
mod instance;
mod native;
mod operator;
mod spec;

pub use instance::Instance;
pub(super) use native::{Entry, Native};
pub(super) use operator::Functions;
pub use operator::Operator;
pub(super) use spec::operator_specs;
pub use spec::{Example, OperatorSpec};
