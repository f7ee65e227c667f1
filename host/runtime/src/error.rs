//! What can go wrong between a model and its results.

use tenon_ir::{Faults, TensorType, Type};

/// A failure to open, plan or run a model. The message names the file, input, node or backend.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] tenon_formats::FileError),
    /// The graph that a session was given is not well formed.
    #[error("the graph is invalid:\n{0}")]
    Invalid(#[from] Faults),
    /// Specialising or simplifying failed.
    #[error(transparent)]
    Pass(#[from] tenon_passes::Error),
    /// The nodes could not be placed as asked.
    #[error(transparent)]
    Partition(#[from] tenon_partition::Error),
    /// A plugin failed.
    #[error(transparent)]
    Plugin(#[from] tenon_manager::Error),
    /// An operator failed on its operands, or memory ran out.
    #[error("{0}")]
    Operator(tenon_plugin_api::Error),
    /// The given tensors are not the model's inputs.
    #[error("{problem}; the model takes {wanted}")]
    Inputs {
        /// What is missing, unknown or repeated.
        problem: String,
        /// The model's inputs, with their types.
        wanted: String,
    },
    /// An input has the wrong element type or shape.
    #[error("input `{name}` must be {wanted}, but is {given}")]
    InputType {
        /// The input.
        name: String,
        /// What the model declares.
        wanted: Type,
        /// What was given.
        given: TensorType,
    },
    /// An output cannot be left in the tensor that it is bound to.
    #[error("{0}")]
    Binding(String),
    /// The caller asked for the run to stop.
    #[error("the run was cancelled")]
    Cancelled,
    /// A placement rule names no node of the model.
    #[error("the placement rule `{0}` matches no node")]
    IdleRule(String),
    /// A node that only the host can run was to be placed elsewhere.
    #[error("{node} can only run on `reference`, because {reason}; that is against {demand}")]
    HostOnly {
        /// The node.
        node: String,
        /// Why no backend is offered it.
        reason: &'static str,
        /// The option or rule that wants it elsewhere.
        demand: String,
    },
}

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<tenon_plugin_api::Error> for Error {
    fn from(error: tenon_plugin_api::Error) -> Self {
        Self::Operator(error)
    }
}
