//! What the two rewrites into integers share: reading the quantises and dequantises that bound
//! them, and putting their results in place.

use tenon_ir::{DType, Graph, Node, Table, ValueId};
use tenon_ops::{AffineType, Quantized};
use tenon_plugin_api::{Result, bail, ensure};

/// The type that a quantise gives or a dequantise takes.
pub fn affine_type(graph: &Graph, node: &Node) -> Result<AffineType> {
    let [Some(scale), Some(zero_point)] = [1, 2].map(|i| graph.constant(node.inputs[i])) else {
        bail!("its scale or zero point is not a constant");
    };
    ensure!(node.attrs.require::<usize>("block_size")? == 0, "it has a scale for each block");
    ensure!(!graph.is_empty(node.inputs[0]), "its input is empty");
    AffineType::from_tensors(scale, zero_point, node.attrs.require("axis")?)
}

/// What a dequantise reads.
pub fn dequantized(graph: &Graph, node: &Node) -> Result<Quantized> {
    Ok(Quantized { value: node.inputs[0], ty: affine_type(graph, node)? })
}

/// A value that stands for itself.
pub fn plain(graph: &Graph, value: ValueId) -> Quantized {
    Quantized { value, ty: AffineType::plain(graph.hint(value).dtype) }
}

/// Whether a value holds floats. Indices and conditions are not part of a subgraph.
pub fn is_float(graph: &Graph, value: ValueId) -> bool {
    graph.hint(value).dtype.is_float()
}

/// Fails unless a rule can be asked about the node: its floats are f32, and no tensor is empty.
pub fn require_usable(graph: &Graph, node: &Node) -> Result<()> {
    for ty in node.inputs.iter().chain(&node.outputs).map(|&value| graph.hint(value)) {
        let usable = ty.elements() > 0 && (ty.dtype == DType::F32 || !ty.dtype.is_float());
        ensure!(usable, "it works on {ty}");
    }
    Ok(())
}

/// Makes the users of each first value use the second, which is computed before any of them.
pub fn substitute(graph: &mut Graph, pairs: impl Iterator<Item = (ValueId, ValueId)>) {
    let mut replaced = Table::<ValueId, Option<ValueId>>::default();
    for (old, new) in pairs {
        let new = replaced[new].unwrap_or(new);
        replaced[old] = Some(new);
        if graph[new].name.is_empty() {
            graph[new].name = graph[old].name.clone();
        }
    }
    let update = |value: &mut ValueId| *value = replaced[*value].unwrap_or(*value);
    graph.node_ids().for_each(|id| graph[id].inputs.iter_mut().for_each(update));
    graph.outputs.iter_mut().for_each(update);
    graph.remove_dead_nodes();
    graph.remove_unused_values();
}
