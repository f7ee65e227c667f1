//! `match-patterns` finds every match of every backend's patterns. Matches may overlap.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Node, NodeId, Table, ValueId};
use tenon_passes::PassContext;
use tenon_plugin_api::abi::{Operand, Pattern};

use crate::error::Result;
use crate::policy::Policy;
use crate::unit::Unit;

/// The matches, by backend and then by root. There are none if the pass is disabled.
pub(crate) fn match_patterns(
    graph: &Graph,
    policy: &Policy,
    cx: &PassContext,
) -> Result<Vec<Unit>> {
    let mut matches = Vec::new();
    if !cx.is_enabled("match-patterns") {
        return Ok(matches);
    }
    let uses = graph.use_counts();
    for (target, backend) in policy.targets() {
        let patterns = backend.patterns()?;
        let by_root = by_root_operator(&patterns);
        for root in graph.node_ids() {
            let first_here = matches.len();
            for pattern in by_root.get(&*graph[root].op).into_iter().flatten() {
                for nodes in bindings(graph, pattern, root) {
                    let name = Some(pattern.name.as_str().into());
                    let unit = Unit { target, pattern: name, nodes, cost: 1. };
                    if is_sealed(graph, &uses, pattern, &unit.nodes)
                        && !matches[first_here..].contains(&unit)
                    {
                        matches.push(unit);
                    }
                }
            }
        }
    }
    Ok(matches)
}

fn by_root_operator(patterns: &[Pattern]) -> FxHashMap<&str, Vec<&Pattern>> {
    let mut index = FxHashMap::<_, Vec<_>>::default();
    for pattern in patterns {
        for op in pattern.nodes.last().into_iter().flat_map(|root| &root.ops) {
            index.entry(op.as_str()).or_default().push(pattern);
        }
    }
    index
}

/// A graph's node for each of a pattern's nodes that has been reached.
type Binding = Vec<Option<NodeId>>;

/// Every way to lay a pattern over the graph with its last node at `root`. Users come after
/// producers in a pattern, so walking it backwards binds each node before it is looked at.
fn bindings(graph: &Graph, pattern: &Pattern, root: NodeId) -> Vec<Vec<NodeId>> {
    let mut start = vec![None; pattern.nodes.len() - 1];
    start.push(Some(root));
    let mut partial = vec![start];
    for (index, wanted) in pattern.nodes.iter().enumerate().rev() {
        for binding in std::mem::take(&mut partial) {
            let Some(node) = binding[index].map(|id| &graph[id]) else { continue };
            if !wanted.ops.iter().any(|op| *op == *node.op) {
                continue;
            }
            partial.extend(bind(graph, &binding, &wanted.inputs, &node.inputs));
            if let (&[a, b], [_, ..]) = (&node.inputs[..], &wanted.inputs[..])
                && a != b
                && is_commutative(node)
            {
                partial.extend(bind(graph, &binding, &wanted.inputs, &[b, a]));
            }
        }
    }
    partial.into_iter().map(|binding| binding.into_iter().flatten().collect()).collect()
}

/// Extends a binding by the producers of one node's operands.
fn bind(graph: &Graph, known: &Binding, wanted: &[Operand], given: &[ValueId]) -> Option<Binding> {
    let mut binding = known.clone();
    for (&operand, &value) in wanted.iter().zip(given.get(..wanted.len())?) {
        if let Some(index) = operand.as_node() {
            let producer = graph.producer(value).filter(|&id| graph[id].outputs[0] == value)?;
            let is_new = binding[index].is_none() && !binding.contains(&Some(producer));
            if !is_new && binding[index] != Some(producer) {
                return None;
            }
            binding[index] = Some(producer);
        } else if !(operand == Operand::ANY
            || (operand == Operand::CONSTANT && graph.constant(value).is_some()))
        {
            return None;
        }
    }
    Some(binding)
}

/// Whether the inner nodes' results are used only where the pattern says. Any other use needs a
/// value that the backend would never store.
fn is_sealed(
    graph: &Graph,
    uses: &Table<ValueId, usize>,
    pattern: &Pattern,
    nodes: &[NodeId],
) -> bool {
    nodes[..nodes.len() - 1].iter().enumerate().all(|(index, &id)| {
        let operands = pattern.nodes.iter().flat_map(|node| &node.inputs);
        let named = operands.filter(|operand| operand.as_node() == Some(index)).count();
        graph[id].outputs.iter().map(|&output| uses[output]).sum::<usize>() == named
    })
}

fn is_commutative(node: &Node) -> bool {
    tenon_ops::decode(&node.op, &node.attrs).is_ok_and(|op| op.is_commutative())
}
