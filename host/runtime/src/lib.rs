//! Runs models: a [`Session`] specialises a graph to each run's shapes, plans it once, and keeps
//! the plans.

mod choices;
mod control;
mod error;
mod inputs;
mod interpreter;
mod plan;
mod planner;
mod progress;
mod reports;
mod schedule;
mod session;
mod stacking;
mod tune;
mod work;

pub use choices::Choices;
pub use error::{Error, Result};
pub use inputs::order_inputs;
pub(crate) use interpreter::{Engine, Program};
pub(crate) use plan::Plan;
pub(crate) use planner::Planner;
pub(crate) use progress::Progress;
pub(crate) use reports::Reports;
pub use session::{Session, SessionOptions, Timing};
