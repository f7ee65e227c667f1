//! Makes side tables visible for `tenon opt`: a node with something to say is wrapped in a
//! composite whose attribute says it. The graph stays valid, and placement inlines such wrappers.

use rustc_hash::FxHashMap;
use tenon_ir::{Attrs, Graph, Name, Nest, Node, NodeId, Table};

use crate::lift::lift_matches;
use crate::policy::{Policy, Target};
use crate::unit::Unit;

/// The lists that an earlier `annotate-target` left in a graph, by each node's origin.
pub(crate) type Notes = FxHashMap<(Name, Vec<Name>), Vec<String>>;

const TARGETS: &str = "targets";

pub(crate) fn earlier_targets(graph: &Graph) -> Notes {
    let note = |node: &Node| {
        let inner = node.bodies.first()?.graph.nodes().first()?;
        Some((note_key(inner), node.attrs.require(TARGETS).ok()?))
    };
    graph.nodes().iter().filter_map(note).collect()
}

fn note_key(node: &Node) -> (Name, Vec<Name>) {
    (node.op.clone(), node.origin.names.clone())
}

/// Lists at each root the `matches` that end there, with their nodes.
pub(crate) fn show_matches(graph: &mut Graph, matches: &[Unit], policy: &Policy) {
    let mut lists = Table::<NodeId, Vec<String>>::default();
    matches.iter().for_each(|unit| lists[unit.root()].push(describe(graph, unit, policy)));
    wrap(graph, "matches", lists);
}

/// Lists at each node the `targets` that accept it, or a match that ends there.
pub(crate) fn show_candidates(
    graph: &mut Graph,
    candidates: &[Unit],
    earlier: &Notes,
    policy: &Policy,
) {
    let mut lists = Table::<NodeId, Vec<String>>::default();
    for id in graph.node_ids() {
        lists[id] = earlier.get(&note_key(&graph[id])).cloned().unwrap_or_default();
    }
    let mut candidates: Vec<_> = candidates.iter().collect();
    candidates.sort_by_key(|unit| unit.target);
    for unit in candidates {
        let target = describe(graph, unit, policy);
        if !lists[unit.root()].contains(&target) {
            lists[unit.root()].push(target);
        }
    }
    wrap(graph, TARGETS, lists);
}

/// Lifts the chosen matches, and gives each other node that is not on `reference` its `place`.
pub(crate) fn show_cover(graph: &mut Graph, units: &[Unit], policy: &Policy) {
    lift_matches(graph, units.iter(), policy);
    let mut lists = Table::<NodeId, Vec<String>>::default();
    for (id, unit) in graph.node_ids().zip(units) {
        if unit.pattern.is_none() && unit.target != Target::REFERENCE {
            lists[id].push(policy.name(unit.target).into());
        }
    }
    wrap(graph, "place", lists);
}

fn describe(graph: &Graph, unit: &Unit, policy: &Policy) -> String {
    let backend = policy.name(unit.target);
    let Some(pattern) = &unit.pattern else { return backend.into() };
    let names: Vec<_> = unit.nodes.iter().map(|&id| graph[id].name()).collect();
    format!("{backend}.{pattern}({})", names.join(", "))
}

fn wrap(graph: &mut Graph, attribute: &str, mut lists: Table<NodeId, Vec<String>>) {
    let group = |id| {
        let list = std::mem::take(&mut lists[id]);
        let named = || Attrs::new().with("name", graph[id].op.to_string());
        ((!list.is_empty()).then(|| Nest::Composite(named().with(attribute, list))), vec![id])
    };
    let groups = graph.node_ids().map(group).collect();
    graph.nest(groups);
}
