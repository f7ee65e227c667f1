//! Runs models: a [`Session`] plans each stage of a graph for the shapes that it is given, and for
//! all sizes once those change.

mod bound;
mod budget;
mod choices;
mod control;
mod dimensions;
mod error;
mod free_region;
mod inputs;
mod interpreter;
mod options;
mod peak;
mod plan;
mod plan_cache;
mod planner;
mod products;
mod progress;
mod reports;
mod schedule;
mod sequences;
mod session;
mod slow_path;
mod stacking;
mod template;
mod timing;
mod tune;

pub use bound::BoundOutput;
pub use choices::Choices;
pub use dimensions::{check_dimension, check_ranges};
pub use error::{Error, Result};
pub use inputs::order_inputs;
pub use interpreter::{Engine, Program};
pub use options::{SessionOptions, load_policy, names_reference};
pub use peak::peaks;
pub use plan::{Control, Plan};
pub use planner::Planner;
pub use progress::Progress;
pub use reports::Reports;
pub use session::Session;
pub use slow_path::SLOW_PATH;
pub use template::{Binding, Template};
pub use timing::Timing;
