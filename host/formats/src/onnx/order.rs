//! Puts a graph's nodes in an order that can be run.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_plugin_api::{Result, bail};

use super::proto::{Graph, Node};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Waiting,
    Placed,
}

/// The nodes with producers before their users. Nodes that are already in order stay so.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>> {
    let mut producers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().map(|output| (output.as_str(), index)));
    }
    producers.remove("");
    let mut marks = vec![Mark::Unseen; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    let mut pending: Vec<_> = (0..nodes.len()).rev().collect();
    while let Some(&index) = pending.last() {
        let node = &nodes[index];
        if marks[index] != Mark::Unseen {
            order.extend((marks[index] == Mark::Waiting).then_some(node));
            marks[index] = Mark::Placed;
            pending.pop();
            continue;
        }
        marks[index] = Mark::Waiting;
        for name in reads(node).into_iter().rev() {
            match producers.get(name).map(|&producer| (producer, marks[producer])) {
                Some((producer, Mark::Unseen)) => pending.push(producer),
                Some((_, Mark::Waiting)) => bail!(
                    "{} `{}` is in a cycle: its input `{name}` depends on its own output",
                    node.op,
                    node.label()
                ),
                _ => {}
            }
        }
    }
    Ok(order)
}

/// The names that a node and its bodies take from the graph around them.
fn reads(node: &Node) -> Vec<&str> {
    node.inputs.iter().map(String::as_str).chain(node.bodies().flat_map(free_names)).collect()
}

fn free_names(graph: &Graph) -> Vec<&str> {
    let own: FxHashSet<&str> = (graph.inputs.iter().map(|input| &input.name))
        .chain(graph.initializers.iter().map(|tensor| &tensor.name))
        .chain(graph.sparse_initializers.iter().map(|tensor| &tensor.values.name))
        .chain(graph.nodes.iter().flat_map(|node| &node.outputs))
        .map(String::as_str)
        .collect();
    let outputs = graph.outputs.iter().map(|output| output.name.as_str());
    graph.nodes.iter().flat_map(reads).chain(outputs).filter(|name| !own.contains(name)).collect()
}
