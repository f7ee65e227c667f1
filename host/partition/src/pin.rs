//! Pins, which hold a node to one backend whatever the priorities say.

use tenon_ir::{Name, NodeId, Table};

use crate::policy::Target;

/// Holds a node to one backend.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pin {
    pub target: Target,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    /// The policy's rule with this index.
    Rule(usize),
    /// It is one of the `len` nodes of the `index`th node of the input, a `backend.pattern`.
    Composite { pattern: Name, index: usize, len: usize },
    /// It is part of a decomposition that the backend accepts.
    Decomposition,
}

pub(crate) type Pins = Table<NodeId, Option<Pin>>;
