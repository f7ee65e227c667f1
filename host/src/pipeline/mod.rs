//! The pipeline: compresses a model, compiles it, measures each stage against the original, and
//! exports the result. `docs/pipeline.md` describes its file.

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

use std::path::{Path, PathBuf};

pub use report::{Failure, Figures, Report, Stage, Status, Tracked};

use crate::files::{FileError, in_file, read_toml};
use crate::plugins::Registry;

/// What one run uses in place of the file's own.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// Keep the cache, the plans and the report here [default: FILE.workspace]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,

    /// Use this in place of the file's `model`
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,

    /// Use this in place of the file's `dataset.path`
    #[arg(long, value_name = "PATH")]
    pub dataset: Option<PathBuf>,

    /// Use this in place of the file's `dataset.validation`
    #[arg(long, value_name = "PATH")]
    pub validation: Option<PathBuf>,
}

/// A pipeline file, and what is used in place of its own.
struct Request<'a> {
    file: &'a Path,
    text: &'a str,
    options: &'a Options,
}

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
