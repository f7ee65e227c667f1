//! What users do with a model besides running it: explain, verify, emit and time it. And what
//! authors do with a plugin: start, build and check it.

mod author;
mod bench;
mod check;
mod compare;
mod emit;
mod explain;
mod page;
mod progress;
mod samples;
mod verify;

pub use author::{Language, Scaffold, build_plugin};
pub use bench::{Latency, Profile, ProfileRow, measure, profile};
pub use check::{CheckOptions, Conformance, Finding, check_plugin};
pub use compare::{Difference, compare};
pub use emit::{EmitError, build_project, emit, write_project};
pub use explain::explain;
pub(crate) use page::page;
pub(crate) use progress::Progress;
pub use samples::random_inputs;
pub use verify::{Culprit, Verdict, verify};
