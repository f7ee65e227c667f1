//! What users do with a model besides running it: explain, verify, emit and time it.

mod bench;
mod compare;
mod emit;
mod explain;
mod samples;
mod verify;

pub use bench::{Latency, Profile, ProfileRow, measure, profile};
pub use compare::{Difference, compare};
pub use emit::{EmitError, build_project, emit, write_project};
pub use explain::explain;
pub use samples::random_inputs;
pub use verify::{Culprit, Verdict, verify};
