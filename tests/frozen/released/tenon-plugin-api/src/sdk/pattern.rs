//! A builder for the usual kind of pattern.

use crate::abi::{Operand, Pattern, PatternNode};

/// Builds patterns in which each operator takes the one before it as an operand.
///
/// ```
/// use tenon_plugin_api::sdk::{Chain, Operand};
///
/// let patterns = Chain::new("conv", &["Conv"])
///     .maybe(&["Add"], &[Operand::ANY])
///     .maybe(&["Relu", "Clip"], &[])
///     .patterns();
/// assert_eq!(patterns.len(), 3); // Conv + Add, Conv + activation, and all three
/// ```
#[derive(Clone, Debug)]
pub struct Chain {
    name: String,
    variants: Vec<Vec<PatternNode>>,
}

impl Chain {
    /// Starts with any one of `ops`.
    pub fn new(name: &str, ops: &[&str]) -> Self {
        Self { name: name.into(), variants: vec![vec![node(ops, [])]] }
    }

    /// Continues with one of `ops`, whose operands are the chain so far and then `others`.
    pub fn then(mut self, ops: &[&str], others: &[Operand]) -> Self {
        for nodes in &mut self.variants {
            let previous = Operand::node(nodes.len() - 1);
            nodes.push(node(ops, [previous].into_iter().chain(others.iter().copied())));
        }
        self
    }

    /// Like [`then`](Self::then), for a step that may be absent.
    pub fn maybe(mut self, ops: &[&str], others: &[Operand]) -> Self {
        self.variants.extend(self.clone().then(ops, others).variants);
        self
    }

    /// One pattern for each choice of optional steps that leaves more than one node.
    pub fn patterns(self) -> Vec<Pattern> {
        let variants = self.variants.into_iter().filter(|nodes| nodes.len() > 1);
        variants
            .map(|nodes| Pattern { name: self.name.as_str().into(), nodes: nodes.into() })
            .collect()
    }
}

fn node(ops: &[&str], inputs: impl IntoIterator<Item = Operand>) -> PatternNode {
    PatternNode {
        ops: ops.iter().map(|&op| op.into()).collect(),
        inputs: inputs.into_iter().collect(),
    }
}
