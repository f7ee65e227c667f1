//! The partitioner: splits a graph in normal form into regions, each for one backend.
//!
//! Its passes work on one flat graph and keep their results in side tables. Only the last one
//! nests. `docs/placement.md` says how each decides.
//!
//! ```
//! use tenon::partition::{Bans, Policy, Report, partition};
//! use tenon::passes::PassContext;
//!
//! let graph = tenon_ir::text::parse(
//!     "tenon 1
//!      graph(x: f32[2]) { y: f32[2] = Relu(x); return y }",
//! )?;
//! let (policy, bans) = (Policy::default(), Bans::default());
//! let partitioned = partition(graph, &policy, &bans, &PassContext::default())?;
//! assert_eq!(Report::of(&partitioned).regions[0].backend, "reference");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod abi;
mod annotate;
mod axes;
mod bans;
mod contract;
mod decompose;
mod error;
mod flatten;
mod layout;
mod lift;
mod merge;
mod order;
mod patterns;
mod place;
mod planner;
mod policy;
mod report;
mod rule;
mod show;
mod tuned;

pub use abi::to_abi;
pub use annotate::Declined;
pub use bans::Bans;
pub use error::Error;
pub use planner::{PASSES, Partitioned, as_one_region, partition, run_passes};
pub use policy::{Policy, Tuning};
pub use report::{LayoutCopy, RegionReport, Report, TensorReport};
pub use rule::Rule;
pub use tuned::{Measurement, Tuned};

pub use crate::plugins::REFERENCE;

type Result<T, E = Error> = std::result::Result<T, E>;
