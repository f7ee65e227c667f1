//! The pipeline: compresses a model, compiles it, measures each stage against the original, and
//! exports the result. `docs/pipeline.md` describes its file.

mod config;
mod dataset;
mod distil;
mod embedding;
mod export;
mod golden;
mod job;
mod journal;
mod language;
mod model;
mod parallel;
mod plan;
mod prune;
mod quantise;
mod report;
mod request;
mod score;
mod sharing;
mod stages;
mod strategy;
mod target;
mod tool;
mod track;
mod validate;
mod watch;
mod workspace;

use std::path::Path;

pub use report::{Failure, Figures, Report, Stage, Status, Tracked};
pub use request::Options;
use request::Request;
use tenon_formats::{FileError, in_file, read_toml};
use tenon_manager::Registry;

/// Runs a pipeline file.
///
/// A stage that fails is in the report. The error is for a file that cannot be read, or a
/// workspace that cannot be written.
pub fn run(file: &Path, options: &Options, registry: Registry) -> Result<Report, FileError> {
    let text = in_file(file, || Ok(read_toml(file)?))?;
    let folder = options.workspace.clone().unwrap_or_else(|| file.with_extension("workspace"));
    let workspace = in_file(&folder, || workspace::Workspace::open(&folder))?;
    let report = stages::run(&Request { file, text: &text, options }, registry, &workspace);
    workspace.publish(&report)?;
    Ok(report)
}
