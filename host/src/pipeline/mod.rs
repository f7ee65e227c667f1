//! The pipeline: compresses a model, compiles it, measures each stage against the original, and
//! exports the result. `docs/pipeline.md` describes its file.
//!
//! ```no_run
//! use tenon::plugins::Registry;
//!
//! let report = tenon::pipeline::run("digits.toml".as_ref(), None, Registry::discover(&[])?)?;
//! println!("{report}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod dataset;
mod distil;
mod export;
mod job;
mod model;
mod plan;
mod prune;
mod quantise;
mod report;
mod score;
mod stages;
mod strategy;
mod target;
mod tool;
mod track;
mod workspace;

use std::path::Path;

pub use report::{Failure, Figures, Report, Stage, Status, Tracked};

use crate::files::{FileError, in_file, read_toml};
use crate::plugins::Registry;

/// Runs a pipeline file. The workspace is by default beside it, with the suffix `.workspace`.
///
/// A stage that fails is in the report. The error is for a file that cannot be read, or a
/// workspace that cannot be written.
pub fn run(file: &Path, workspace: Option<&Path>, registry: Registry) -> Result<Report, FileError> {
    let text = in_file(file, || Ok(read_toml(file)?))?;
    let folder = workspace.map_or_else(|| file.with_extension("workspace"), Path::to_owned);
    let workspace = in_file(&folder, || workspace::Workspace::open(&folder))?;
    let report = stages::run(file, &text, registry, &workspace);
    workspace.publish(&report)?;
    Ok(report)
}
