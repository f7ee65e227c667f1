//! Puts graphs into the form that crosses the plugin ABI.

use tenon_ir::{Graph, Id, Inliner, Node, NodeId, Size, ValueId};
use tenon_manager::Instance;
use tenon_plugin_api::abi;
use tenon_plugin_api::sdk::{FreeGraph, FreeSizes};

use crate::error::Result;

/// A region's body as its backend sees it: composites become groups, and each constant's bytes
/// are in its value's layout.
pub fn to_abi(region_body: &Graph) -> Result<abi::Graph> {
    let (flat, groups) = grouped(region_body);
    Ok(abi::Graph { groups: groups.into(), ..view(&flat)? })
}

/// What [`to_abi`] gives, with the places in it that hold hints.
pub fn to_free_abi(region_body: &Graph) -> Result<FreeGraph> {
    let (flat, groups) = grouped(region_body);
    Ok(FreeGraph::new(abi::Graph { groups: groups.into(), ..view(&flat)? }, free_sizes(&flat)))
}

/// The places in a flat graph's [`view`] that hold hints.
pub(crate) fn free_sizes(graph: &Graph) -> FreeSizes {
    let symbolic = graph.value_ids().filter(|&value| graph[value].ty.is_symbolic());
    let lists = graph.nodes().iter().enumerate().flat_map(|(index, node)| {
        node.free_attrs.iter().map(move |(name, sizes)| (index, *name, &sizes[..]))
    });
    FreeSizes::new(symbolic.map(|value| (value.index(), graph.sizes(value))), lists)
}

/// A region's body with its composites inlined, and the groups that its nodes form.
fn grouped(region_body: &Graph) -> (Graph, Vec<abi::Group>) {
    let mut flat = region_body.clone();
    let nodes = flat.take_nodes(0);
    let mut inliner = Inliner::new(&mut flat);
    let mut groups = Vec::new();
    for node in nodes {
        let start = inliner.graph.nodes().len();
        let name = node.composite_name().unwrap_or_default();
        match node.bodies.first() {
            Some(body) => inliner.splice(&body.graph, &node.inputs, &node.outputs),
            None => inliner.push(node),
        }
        let nodes: Vec<_> = (start..inliner.graph.nodes().len()).map(NodeId::new).collect();
        groups.push(group(name.split_once('.').map(|(_backend, pattern)| pattern), &nodes));
    }
    inliner.finish();
    (flat, groups)
}

/// A flat graph with no groups, for questions about any of its nodes. Ids are indices into it.
/// A free size appears as its hint.
pub(crate) fn view(graph: &Graph) -> Result<abi::Graph> {
    Ok(abi::Graph {
        values: graph.value_ids().map(|id| value(graph, id)).collect::<Result<_>>()?,
        nodes: graph.nodes().iter().map(node).collect::<Result<_>>()?,
        groups: abi::RVec::new(),
        inputs: indices(&graph.inputs),
        outputs: indices(&graph.outputs),
    })
}

/// A match of a pattern, or with no pattern a single node.
pub(crate) fn group(pattern: Option<&str>, nodes: &[NodeId]) -> abi::Group {
    abi::Group { pattern: pattern.unwrap_or_default().into(), nodes: indices(nodes) }
}

fn value(graph: &Graph, id: ValueId) -> Result<abi::Value> {
    let (ty, layout) = (graph.hint(id), &graph[id].layout);
    let tensor = match graph.constant(id) {
        Some(tensor) if !layout.same_memory(&Default::default(), &ty.shape) => {
            Some(tenon_ops::permute(tensor, &layout.order(ty.rank()))?)
        }
        tensor => tensor.cloned(),
    };
    Ok(abi::Value {
        name: (*graph[id].name).into(),
        dtype: ty.dtype,
        shape: ty.shape[..].into(),
        symbols: abi::RVec::new(),
        layout: layout.clone(),
        constant: tensor.map(|it| abi::Constant { data: it.blob(), key: it.key() }).into(),
    })
}

fn node(node: &Node) -> Result<abi::Node> {
    let custom = Instance::of(node).and_then(Instance::custom).map(|custom| custom.to_attrs());
    let own = node.all_attrs(Size::hint);
    let attrs = custom.as_ref().unwrap_or(&own);
    Ok(abi::Node {
        op: (*node.op).into(),
        attributes: attrs.iter().map(|(name, attr)| abi::Attribute::new(name, attr)).collect(),
        inputs: indices(&node.inputs),
        outputs: indices(&node.outputs),
        origins: node.origin.names.iter().map(|name| (**name).into()).collect(),
    })
}

fn indices(ids: &[impl Id]) -> abi::RVec<u32> {
    ids.iter().map(|id| id.index() as u32).collect()
}
