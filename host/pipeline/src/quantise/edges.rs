//! Which edges are quantised, so that integer kernels can take the layers and what lies between.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Node, NodeId, Tensor, ValueId};
use tenon_plugin_api::Result;

use crate::model::{Edge, Layer, Model, map_slices};

/// Operators that only move or pick numbers, so their result keeps its operand's encoding.
const SELECTING: [&str; 8] = [
    "MaxPool",
    "GlobalMaxPool",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Identity",
];
/// Operators that are worth running in integers when their operands are integers already.
const COMPUTING: [&str; 13] = [
    "Add",
    "Mul",
    "Concat",
    "AveragePool",
    "GlobalAveragePool",
    "ReduceMean",
    "Relu",
    "Clip",
    "LeakyRelu",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
];

pub struct Selection {
    /// In the order of their consumers.
    pub edges: Vec<Edge>,
    sources: FxHashMap<ValueId, ValueId>,
}

impl Selection {
    /// The edges around every layer but the `floats`, and around the operators that follow them.
    pub fn new(model: &Model, floats: &FxHashSet<NodeId>) -> Self {
        let graph = &model.graph;
        let is_data = |&&value: &&ValueId| model.is_f32(value) && graph.constant(value).is_none();
        let (mut integer, mut edges, mut sources) =
            (FxHashSet::default(), Vec::new(), FxHashMap::default());
        let is_integer = |integer: &FxHashSet<_>, value| {
            graph.producer(value).is_some_and(|it| integer.contains(&it))
        };
        for id in graph.node_ids() {
            let (node, layer) = (&graph[id], model.layer(id).filter(|_| !floats.contains(&id)));
            let data: Vec<_> = node.inputs.iter().filter(is_data).copied().collect();
            let follows = !data.is_empty() && data.iter().all(|&value| is_integer(&integer, value));
            // These end in the rounding of the node before them, so nothing is rounded in between.
            let is_fused = follows && data.len() == 1 && is_fusable(model, node, data[0]);
            let is_plain = node.inputs.iter().all(|it| is_data(&it) || !model.is_f32(*it))
                || &*node.op == "Clip";
            let is_known = SELECTING.iter().chain(&COMPUTING).any(|op| **op == *node.op);
            if layer.is_some()
                || is_fused
                || follows && is_known && is_plain && node.outputs.len() == 1
            {
                integer.insert(id);
            }
            let is_read = |&value: &ValueId| match layer {
                Some(_) => value == node.inputs[0] || is_integer(&integer, value),
                None => is_integer(&integer, value) && !is_fused,
            };
            let mut read: Vec<_> = data.iter().copied().filter(is_read).collect();
            read.dedup();
            edges.extend(read.into_iter().map(|value| Edge { value, consumer: Some(id) }));
            edges.extend(layer.map(|layer| layer.weights));
            if integer.contains(&id) && SELECTING.contains(&&*node.op) {
                sources.insert(node.outputs[0], *sources.get(&data[0]).unwrap_or(&data[0]));
            }
        }
        let exits = graph.outputs.iter().filter(|&&value| is_integer(&integer, value));
        edges.extend(exits.map(|&value| Edge { value, consumer: None }));
        let mut seen = FxHashSet::default();
        edges.retain(|&edge| seen.insert(edge));
        Self { edges, sources }
    }

    /// The weights of every layer but the `floats`, and the inputs of those that are plain products.
    pub fn of_layers(model: &Model, floats: &FxHashSet<NodeId>) -> Self {
        let edges_of = |layer: Layer| {
            let input = model.product(layer.node).map(|layer| model.input(layer));
            input
                .filter(|it| model.graph.constant(it.value).is_none())
                .into_iter()
                .chain([layer.weights])
        };
        let layers = model.layers().filter(|layer| !floats.contains(&layer.node));
        Self { edges: layers.flat_map(edges_of).collect(), sources: FxHashMap::default() }
    }

    /// The value whose range a value shares.
    pub fn source(&self, value: ValueId) -> ValueId {
        *self.sources.get(&value).unwrap_or(&value)
    }
}

/// Whether a node is a clamp, a bias or a batch norm that belongs to the node which computes `x`.
fn is_fusable(model: &Model, node: &Node, x: ValueId) -> bool {
    let Some(producer) = model.graph.producer(x).filter(|_| model.edges_of(x).count() == 1) else {
        return false;
    };
    match &*node.op {
        "Relu" | "Clip" => true,
        "Add" => {
            model.layer(producer).is_some()
                && node.inputs.iter().any(|&it| model.graph.constant(it).is_some())
        }
        _ => Norm::after(model, producer).is_some(),
    }
}

/// A batch norm after a convolution, as a factor and a shift for each channel. It is folded into
/// the weights before they are rounded.
pub struct Norm {
    pub node: NodeId,
    pub factors: Vec<f32>,
    pub shifts: Vec<f32>,
}

impl Norm {
    pub fn after(model: &Model, id: NodeId) -> Option<Self> {
        let (graph, layer) = (&model.graph, &model.graph[id]);
        let edges: Vec<_> = model.edges_of(*layer.outputs.first()?).collect();
        let [Edge { consumer: Some(node), .. }] = edges[..] else { return None };
        let norm = &graph[node];
        let is_foldable = layer.op.starts_with("Conv")
            && &*norm.op == "BatchNormalization"
            && norm.outputs.len() == 1;
        model.layer(id).filter(|_| is_foldable)?;
        let read = |&value: &ValueId| graph.constant(value)?.to_vec::<f32>().ok();
        let [scale, bias, mean, variance] =
            &norm.inputs[1..].iter().map(read).collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        let own = layer
            .inputs
            .get(2)
            .filter(|&&it| !graph.is_absent(it))
            .map_or(Some(vec![0.; scale.len()]), read)?;
        let epsilon = norm.attrs.get("epsilon").ok()?.unwrap_or(1e-5f32);
        let factors: Vec<_> =
            scale.iter().zip(variance).map(|(scale, it)| scale / (it + epsilon).sqrt()).collect();
        let shifts =
            (0..scale.len()).map(|at| (own[at] - mean[at]) * factors[at] + bias[at]).collect();
        Some(Self { node, factors, shifts })
    }
}

/// The numbers that are rounded on an edge from a constant, if its layer's input has this smoothing.
pub fn constant(model: &Model, edge: Edge, smoothing: &[f32]) -> Result<Option<Tensor>> {
    let Some(tensor) = model.graph.constant(edge.value) else { return Ok(None) };
    let layer = model.layer_of(edge);
    if let Some(layer) = layer.filter(|_| !smoothing.is_empty()) {
        let scaled = map_slices(tensor, 1 - layer.filter_axis, |at, weight| weight * smoothing[at]);
        return Tensor::new(tensor.shape(), &scaled).map(Some);
    }
    let Some((layer, norm)) =
        layer.and_then(|layer| Some((layer, Norm::after(model, layer.node)?)))
    else {
        return Ok(Some(tensor.clone()));
    };
    let folded =
        map_slices(tensor, layer.filter_axis, |channel, weight| weight * norm.factors[channel]);
    Tensor::new(tensor.shape(), &folded).map(Some)
}
