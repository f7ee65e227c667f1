//! The nodes that backends accepted and then failed to compile.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Name, Node, Type};

/// What each backend may not be given when a graph is planned again.
///
/// A region holds only nodes that were not banned, so every ban adds one, and planning again ends.
#[derive(Clone, Debug, Default)]
pub struct Bans(FxHashMap<String, FxHashMap<Identity, Name>>);

/// Recognises a node in the next plan, where its id is another. The types tell apart most nodes
/// that have no name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Identity {
    op: Name,
    names: Vec<Name>,
    results: Vec<Type>,
}

impl Identity {
    fn of(graph: &Graph, node: &Node) -> Self {
        let results = node.outputs.iter().map(|&output| graph[output].ty.clone()).collect();
        Self { op: node.op.clone(), names: node.origin.names.clone(), results }
    }
}

impl Bans {
    /// Makes `backend` decline the nodes in a region's body, with `reason`.
    pub fn ban(&mut self, backend: &str, region: &Graph, reason: &str) {
        let mut flat = region.clone();
        flat.inline(&|_| true);
        let reason = Name::from(reason);
        let banned = flat.nodes().iter().map(|node| (Identity::of(&flat, node), reason.clone()));
        self.0.entry(backend.into()).or_default().extend(banned);
    }

    /// Why `backend` may not have a node of `graph`, if it may not.
    pub(crate) fn reason(&self, backend: &str, graph: &Graph, node: &Node) -> Option<&str> {
        self.0.get(backend)?.get(&Identity::of(graph, node)).map(|reason| &**reason)
    }
}
