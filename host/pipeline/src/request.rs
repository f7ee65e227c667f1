//! What a caller asks the pipeline to do.

use std::path::{Path, PathBuf};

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

    /// Replace files in the export folder even if they were edited, or Tenon did not write them
    #[arg(long)]
    pub force: bool,
}

/// A pipeline file, and what is used in place of its own.
pub struct Request<'a> {
    pub file: &'a Path,
    pub text: &'a str,
    pub options: &'a Options,
}
