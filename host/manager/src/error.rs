//! What can go wrong with a plugin.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tenon_transport::Crash;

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
    Pack(#[from] tenon_formats::FileError),
    /// The plugin cannot be removed.
    #[error("cannot remove `{plugin}`: {reason}")]
    Remove { plugin: String, reason: String },
    /// The plugin's runtime could not be installed.
    #[error("cannot set up `{plugin}`: {reason}")]
    Setup { plugin: String, reason: String },
}

/// Why one call into a plugin failed. Its caller adds the names of the plugin and the call.
#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    /// What happened, for code that must tell a refusal from a crash.
    pub kind: CallErrorKind,
    /// What happened, for the user.
    pub message: String,
}

/// The ways in which a call into a plugin fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum CallErrorKind {
    /// The plugin returned an error, or the host rejected the call or its answer.
    Refused,
    /// The plugin panicked, or threw an exception.
    Panicked,
    /// The plugin's process ended.
    Died,
    /// The plugin's process gave no reply in time.
    Hung,
    /// The plugin's process sent something that is not a reply.
    Garbled,
}

impl CallError {
    /// Decodes an error that a plugin returned. The ABI cannot change and carries only text, in
    /// which [`guard`](tenon_plugin_api::abi::guard) marks a panic with a prefix. The C headers mark an
    /// exception with another.
    pub(crate) fn from_abi(message: String) -> Self {
        let is_panic = ["panicked: ", "threw: "].iter().any(|prefix| message.starts_with(prefix));
        let kind = if is_panic { CallErrorKind::Panicked } else { CallErrorKind::Refused };
        Self { kind, message }
    }

    /// Whether the plugin panicked or lost its process, as opposed to refusing the call.
    pub fn is_crash(&self) -> bool {
        self.kind != CallErrorKind::Refused
    }

    /// Prefixes the message with what was being done.
    pub fn context(self, what: impl fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

impl From<tenon_plugin_api::Error> for CallError {
    fn from(error: tenon_plugin_api::Error) -> Self {
        Self { kind: CallErrorKind::Refused, message: error.to_string() }
    }
}

impl From<Crash> for CallError {
    fn from(crash: Crash) -> Self {
        let kind = match crash {
            Crash::Died(_) => CallErrorKind::Died,
            Crash::Hung(_) => CallErrorKind::Hung,
            Crash::Garbled(_) => CallErrorKind::Garbled,
        };
        Self { kind, message: crash.to_string() }
    }
}
