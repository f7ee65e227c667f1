//! What can go wrong with a plugin.

use std::path::PathBuf;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to find, load or call a plugin. Each names the plugin or its manifest.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message shows what its fields are")]
pub enum Error {
    /// There is nowhere to keep plugins and runtimes.
    #[error("cannot find the user's data folder: set TENON_HOME")]
    NoHome,
    /// A folder that was asked for cannot be listed.
    #[error("cannot read the plugin folder {}: {reason}", path.display())]
    Folder { path: PathBuf, reason: String },
    /// A manifest cannot be read, or breaks the format.
    #[error("{manifest}{}: {reason}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Manifest { manifest: String, line: Option<usize>, reason: String },
    /// No manifest has this name.
    #[error("there is no plugin `{plugin}`: {hint}")]
    Unknown { plugin: String, hint: String },
    /// A `BACKEND.KEY=VALUE` does not fit the backend's manifest.
    #[error("option `{option}`: {reason}")]
    Option { option: String, reason: String },
    /// The plugin's library is missing, or is not a plugin for this host.
    #[error("plugin `{plugin}` cannot be loaded: {reason}")]
    Load { plugin: String, reason: String },
    /// The backend loads, but cannot run models on this machine.
    #[error("backend `{plugin}` cannot run here: {reason}")]
    Unavailable { plugin: String, reason: String },
    /// A call into the plugin failed, panicked, or gave an answer that makes no sense.
    #[error("backend `{plugin}` failed in `{call}`: {reason}")]
    Call { plugin: String, call: &'static str, reason: String },
    /// A pack cannot be written, read or installed.
    #[error(transparent)]
    Pack(#[from] crate::files::FileError),
    /// The plugin cannot be removed.
    #[error("cannot remove `{plugin}`: {reason}")]
    Remove { plugin: String, reason: String },
    /// The plugin's runtime could not be installed.
    #[error("cannot set up `{plugin}`: {reason}")]
    Setup { plugin: String, reason: String },
}
