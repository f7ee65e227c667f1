//! What can go wrong in a pass.

use tenon_ir::{Faults, Origin};

/// A failure of specialising or simplifying.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An operator refused its operands or attributes. The message names the node.
    #[error("{0}")]
    Operator(tenon_plugin_api::Error),
    /// One static graph was needed, but a node's work is known only during a run.
    #[error("{0} depends on values that are computed during a run, so the graph is not static")]
    DataDependent(Origin),
    /// A pass left the graph invalid.
    #[error("pass `{pass}` broke the graph:\n{faults}")]
    Broken {
        /// The pass.
        pass: String,
        /// What the verifier found.
        faults: Faults,
    },
    /// A pass option is unknown, or has a value of the wrong kind.
    #[error("pass option `{key}`: {reason}")]
    Option {
        /// The option.
        key: String,
        /// What is wrong with it.
        reason: String,
    },
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<tenon_plugin_api::Error> for Error {
    fn from(error: tenon_plugin_api::Error) -> Self {
        Self::Operator(error)
    }
}
