//! Errors that name a file.

use std::path::{Path, PathBuf};

use tenon_plugin_api::Result;

/// Why a file could not be read or written.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// The cause, with the node or array that it concerns.
    pub reason: String,
}

/// Does `work`, and blames `path` if it fails.
pub fn in_file<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T, FileError> {
    work().map_err(|error| FileError { path: path.into(), reason: error.to_string() })
}
