//! What verifying finds, and how that is worded.

use std::fmt;

use tenon_ir::Origin;

use super::allowance::Mismatch;
use crate::Difference;

/// What [`verify`](super::verify) found.
#[derive(Debug)]
pub struct Verdict {
    /// Each expected output.
    pub outputs: Vec<OutputVerdict>,
    /// What is to blame, unless all is right. A node may be wrong although the outputs hide it.
    pub culprit: Option<Culprit>,
}

/// How one output compares with the expected one.
#[derive(Debug)]
pub struct OutputVerdict {
    /// The model's name for it.
    pub name: String,
    /// How far it is from the expected one as a whole.
    pub difference: Difference,
    /// Whether that is acceptable.
    pub judgement: Judgement,
}

/// Whether an output is right.
#[derive(Debug)]
pub enum Judgement {
    /// It is within the tolerance.
    Right,
    /// It is beyond the tolerance, but rounding alone moves `reference` about as far.
    Amplified,
    /// It is wrong, in this element if it was judged element by element.
    Wrong(Option<Mismatch>),
}

/// The cause of a wrong result.
#[derive(Debug)]
pub enum Culprit {
    /// A backend computes a node wrongly from right operands.
    Node {
        /// The backend.
        backend: String,
        /// The node, and any that the backend takes together with it.
        nodes: Vec<Origin>,
        /// If it is right alone, the first of the nodes before it that it must be compiled with to
        /// go wrong.
        together_with: Option<Origin>,
        /// How wrong it is.
        mismatch: Mismatch,
    },
    /// A custom operator's kernel does not compute what its decomposition does.
    Kernel {
        /// The node.
        node: Origin,
        /// What the kernel gives, where the decomposition's result is the expected one.
        mismatch: Mismatch,
    },
    /// The results are right until this rewrite is made.
    Rewrite {
        /// How many rewrites come before it.
        position: usize,
        /// Its name.
        name: String,
        /// The node that it replaces.
        node: Origin,
    },
    /// Each node and region is right, but their rounding adds up to more than is allowed.
    Accumulation,
    /// `reference` misses the expected outputs too, with no rewrite made.
    Expectation,
}

impl OutputVerdict {
    /// Whether the output is acceptable.
    pub fn is_right(&self) -> bool {
        !matches!(self.judgement, Judgement::Wrong(_))
    }
}

impl fmt::Display for OutputVerdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, difference, judgement } = self;
        let word = if self.is_right() { "right" } else { "WRONG" };
        write!(f, "output `{name}`: {word}, {difference}")?;
        match judgement {
            Judgement::Amplified => f.write_str("; rounding alone moves this output about as far"),
            Judgement::Wrong(Some(mismatch)) => write!(f, "; {mismatch}"),
            Judgement::Right | Judgement::Wrong(None) => Ok(()),
        }
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node { backend, nodes, together_with, mismatch } => {
                let nodes: Vec<_> = nodes.iter().map(Origin::to_string).collect();
                let nodes = nodes.join(" with ");
                write!(f, "the first wrong node is {nodes} on `{backend}`: {mismatch}")?;
                let Some(first) = together_with else { return Ok(()) };
                write!(f, "; it is right when compiled alone, but not with the nodes from {first} on")
            }
            Self::Kernel { node, mismatch } => {
                write!(f, "the custom kernel of {node} differs from its decomposition: {mismatch}")
            }
            Self::Rewrite { position, name, node } => {
                write!(f, "the first wrong rewrite is `{name}` at {node}, after {position} others")
            }
            Self::Accumulation => f.write_str(
                "no node or rewrite is wrong, but their rounding adds up to more than the tolerance",
            ),
            Self::Expectation => f.write_str(
                "`reference` misses the expected outputs too, with no rewrite made: \
                 check that they belong to this model and these inputs",
            ),
        }
    }
}
