//! The partitioner: splits a graph in normal form into regions, each for one backend.
//!
//! Each pass is a function that takes one flat graph and returns side tables, which `driver` hands
//! to the next. Only the last pass nests the graph. `docs/placement.md` says how each decides.
//!
//! ```
//! use tenon_partition::{Bans, Policy, Report, partition};
//! use tenon_passes::PassContext;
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
mod answers;
mod axes;
mod bans;
mod contract;
mod decompose;
mod driver;
mod error;
mod flatten;
mod free_report;
mod layout;
mod lift;
mod merge;
mod order;
mod patterns;
mod pin;
mod place;
mod policy;
mod report;
mod report_text;
mod rewrites;
mod rule;
mod show;
mod transfers;
mod tuned;
mod unit;

pub use abi::{to_abi, to_free_abi};
pub use annotate::{Declined, DeclinedPattern};
pub use answers::Answers;
pub use bans::Bans;
pub use driver::{PASSES, Partitioned, as_one_region, partition, run_passes};
pub use error::Error;
pub use flatten::drop_layouts;
pub use free_report::FreeReport;
pub use policy::{Policy, Tuning};
pub use report::{InnerCopy, LayoutCopy, RegionReport, Report, TensorReport, Transfer, work};
pub use report_text::{count, tally};
pub use rule::Rule;
pub use tenon_manager::REFERENCE;
pub use tuned::{Measurement, Tuned};
