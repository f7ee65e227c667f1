//! Operator plugins: their manifests' tables, their libraries, and the operators that they define.

mod catalog;
mod decomposition;
mod instance;
mod native;
mod operator;
mod places;
mod spec;

pub use instance::Instance;
pub(crate) use native::{Entry, Native};
pub use operator::Operator;
pub(crate) use operator::{Bound, Functions};
pub(crate) use spec::operator_specs;
pub use spec::{Example, OperatorSpec};
