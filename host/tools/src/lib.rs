//! What users do with a model besides running it: explain, verify, emit and time it. And what
//! authors do with a plugin: start, build and check it.

mod author;
mod bench;
mod check;
mod compare;
mod compile;
mod dump;
mod emit;
mod explain;
mod free_axes;
mod info;
mod page;
mod samples;
mod values;
mod verify;

pub use author::{Language, Scaffold, build_plugin};
pub use bench::{Latency, Profile, ProfileRow, measure, profile, trace};
pub use check::{CheckOptions, Conformance, Finding, check_plugin};
pub use compare::{Difference, compare};
pub use compile::compile;
pub use dump::dump_regions;
pub use emit::{build_project, emit, with_metadata, write_project};
pub use explain::{explain, explain_html, explain_running};
pub use info::Info;
pub use page::page;
pub use samples::random_inputs;
pub use tenon_runtime::fix_sizes;
pub use verify::{Culprit, Judgement, Mismatch, OutputVerdict, Verdict, verify};
