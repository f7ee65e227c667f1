//! `fuse-ops` groups operators into composites by their kind, and `defuse-ops` inlines composites.

use tenon_ir::{Graph, Id, Nest, Node, NodeId, Table, ValueId};
use tenon_ops::Kind;

/// The most nodes in one composite.
const MAX_NODES: usize = 256;

/// The most operators in a composite's name.
const MAX_NAMED: usize = 6;

/// Groups the nodes that one loop can compute: an anchor with the elementwise operators after it,
/// or elementwise operators and movements that perhaps end in a reduction. Only the last node of a
/// group is used outside it.
pub fn fuse_ops(graph: &mut Graph) {
    if graph.opset.is_some() {
        return;
    }
    let groups = group(graph).into_iter().rev().map(|Group { mut nodes, .. }| {
        nodes.reverse();
        ((nodes.len() > 1).then(|| Nest::composite(name(graph, &nodes))), nodes)
    });
    let groups = groups.collect();
    graph.nest(groups);
}

/// Replaces every composite by its body.
pub fn defuse_ops(graph: &mut Graph) {
    graph.inline(&|node| &*node.op == Node::COMPOSITE);
}

struct Group {
    /// Users first.
    nodes: Vec<NodeId>,
    /// The greatest kind among them.
    kind: Kind,
}

/// Who reads a node's results.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    Nobody,
    /// Only the group with this index, and in a way that can be fused.
    Group(usize),
    Others,
}

/// The groups, users first. A node joins the group that holds all its users.
fn group(graph: &Graph) -> Vec<Group> {
    let kinds: Vec<_> = graph.nodes().iter().map(kind).collect();
    let epilogues = epilogues(graph, &kinds);
    let mut readers = Table::<NodeId, _>::filled(Readers::Nobody);
    producers(graph, &graph.outputs).for_each(|producer| readers[producer] = Readers::Others);
    let mut groups: Vec<Group> = Vec::new();
    for id in graph.node_ids().rev() {
        let kind = kinds[id.index()];
        let admits = |group: &Group| match kind {
            _ if group.nodes.len() == MAX_NODES => false,
            // An anchor's epilogue waits for the anchor instead of joining a later loop.
            Kind::Elementwise if epilogues[id] => {
                matches!(group.kind, Kind::Elementwise | Kind::Anchor) && fills(graph, id, group)
            }
            Kind::Elementwise => true,
            Kind::Movement => group.kind < Kind::Anchor && !epilogues[group.nodes[0]],
            Kind::Anchor => group.kind == Kind::Elementwise && fills(graph, id, group),
            Kind::Reduction | Kind::Opaque => false,
        };
        let index = match readers[id] {
            Readers::Group(index) if admits(&groups[index]) => index,
            _ => {
                groups.push(Group { nodes: Vec::new(), kind });
                groups.len() - 1
            }
        };
        groups[index].nodes.push(id);
        groups[index].kind = groups[index].kind.max(kind);
        let reader = Readers::Group(index);
        for producer in producers(graph, &graph[id].inputs) {
            let alone = [Readers::Nobody, reader].contains(&readers[producer]);
            readers[producer] = if alone && kind < Kind::Anchor { reader } else { Readers::Others };
        }
    }
    groups
}

/// The elementwise nodes that continue an anchor's result under the same shape.
fn epilogues(graph: &Graph, kinds: &[Kind]) -> Table<NodeId, bool> {
    let mut epilogues = Table::default();
    for id in graph.node_ids().filter(|id| kinds[id.index()] == Kind::Elementwise) {
        epilogues[id] = producers(graph, &graph[id].inputs).any(|producer| {
            (kinds[producer.index()] == Kind::Anchor || epilogues[producer])
                && shape(graph, producer) == shape(graph, id)
        });
    }
    epilogues
}

/// Whether a node's result has the shape of a group's, so that no element is computed twice.
fn fills(graph: &Graph, id: NodeId, group: &Group) -> bool {
    shape(graph, id) == shape(graph, group.nodes[0])
}

fn shape(graph: &Graph, id: NodeId) -> &[usize] {
    graph.shape(graph[id].outputs[0])
}

fn producers(graph: &Graph, values: &[ValueId]) -> impl Iterator<Item = NodeId> {
    values.iter().filter_map(|&value| graph.producer(value))
}

fn kind(node: &Node) -> Kind {
    match tenon_ops::decode(&node.op, &node.attrs) {
        Ok(op) if node.outputs.len() == 1 => op.kind(),
        _ => Kind::Opaque,
    }
}

fn name(graph: &Graph, nodes: &[NodeId]) -> String {
    let ops: Vec<_> = nodes.iter().take(MAX_NAMED).map(|&id| graph[id].op.to_lowercase()).collect();
    format!("fused_{}", ops.join("_"))
}
