//! A model as the tools see it: the general form, with the types that one sample gives its values.
//!
//! Tools edit the general form, so that the result keeps its free dimensions and its opset.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tenon_formats::NamedTensors;
use tenon_ir::{
    Attrs, DType, Graph, Node, NodeId, Origin, Table, Tensor, TensorType, Type, ValueId,
};
use tenon_passes::specialize;
use tenon_plugin_api::Result;
use tenon_runtime::order_inputs;

/// The consumer of a graph's output.
pub const EXIT: &str = "exit";

/// A table with fewer rows saves nothing, and one with shorter rows holds data such as anchors.
pub const LEAST_TABLE_EXTENT: usize = 16;

pub struct Model {
    pub graph: Graph,
    types: Table<ValueId, Option<TensorType>>,
    users: Table<ValueId, Vec<NodeId>>,
    embeddings: OnceLock<Vec<Edge>>,
}

/// A tensor and one of its consumers, which is `None` for [`EXIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub value: ValueId,
    pub consumer: Option<NodeId>,
}

/// An edge as plans name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct EdgeName {
    pub tensor: String,
    pub consumer: String,
}

/// A node that multiplies its first operand by constant f32 weights, which are its second.
#[derive(Clone, Copy)]
pub struct Layer {
    pub node: NodeId,
    pub weights: Edge,
    /// The axis of the weights along which the result's channels lie.
    pub filter_axis: usize,
}

impl Model {
    /// Fails if the model's shapes depend on computed data.
    pub fn new(graph: Graph, sample: &NamedTensors) -> Result<Self> {
        let holds_tensors = |node: &&Node| {
            let op = &*node.op;
            let reads_container = matches!(
                op,
                "ConcatFromSequence"
                    | "OptionalHasElement"
                    | "ReverseSequence"
                    | "SequenceAt"
                    | "SequenceLength"
            );
            reads_container || !op.contains("Sequence") && !op.contains("Optional")
        };
        let results = graph.nodes().iter().filter(holds_tensors).flat_map(|node| &node.outputs);
        let values: Vec<_> = results
            .filter(|&&it| !graph[it].name.is_empty())
            .chain(&graph.inputs)
            .copied()
            .collect();
        let normal = specialize(&exposing(&graph, &values), &order_inputs(&graph, sample)?)?;
        let (mut types, mut users) = (Table::default(), Table::<_, Vec<_>>::default());
        graph.value_ids().for_each(|id| types[id] = graph.constant(id).map(|it| it.ty().clone()));
        for (&value, &lowered) in values.iter().zip(&normal.outputs) {
            types[value] = Some(normal.ty(lowered).clone());
        }
        for id in graph.node_ids() {
            for &input in &graph[id].inputs {
                if users[input].last() != Some(&id) {
                    users[input].push(id);
                }
            }
        }
        Ok(Self { graph, types, users, embeddings: OnceLock::new() })
    }

    pub fn ty(&self, value: ValueId) -> Option<&TensorType> {
        self.types[value].as_ref()
    }

    /// A tensor's shape. Anything else has no axes.
    pub fn shape(&self, value: ValueId) -> &[usize] {
        self.types[value].as_ref().map_or(&[], |ty| &ty.shape)
    }

    /// How many elements a tensor has.
    pub fn elements(&self, value: ValueId) -> usize {
        self.shape(value).iter().product()
    }

    pub fn is_f32(&self, value: ValueId) -> bool {
        self.types[value].as_ref().is_some_and(|ty| ty.dtype == DType::F32)
    }

    /// The edges that leave a value.
    pub fn edges_of(&self, value: ValueId) -> impl Iterator<Item = Edge> {
        let exit = self.graph.outputs.contains(&value).then_some(None);
        let consumers = self.users[value].iter().copied().map(Some).chain(exit);
        consumers.map(move |consumer| Edge { value, consumer })
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        let values = self.graph.value_ids().filter(|&value| !self.graph.is_absent(value));
        values.flat_map(|value| self.edges_of(value))
    }

    pub fn name(&self, Edge { value, consumer }: Edge) -> EdgeName {
        let consumer = consumer.map_or(EXIT, |id| self.graph[id].name()).into();
        EdgeName { tensor: self.graph[value].name.to_string(), consumer }
    }

    pub fn layer(&self, id: NodeId) -> Option<Layer> {
        let node = &self.graph[id];
        let &value = node
            .inputs
            .get(1)
            .filter(|&&it| self.is_f32(it) && self.graph.constant(it).is_some())?;
        let filter_axis = match &*node.op {
            "Conv" => 0,
            "ConvTranspose" if int(node, "group", 1) == 1 => 1,
            "Gemm" => usize::from(int(node, "transB", 0) == 0),
            "MatMul" if self.shape(value).len() == 2 => 1,
            _ => return None,
        };
        let weights = Edge { value, consumer: Some(id) };
        let is_usable = self.is_f32(node.inputs[0]) && !self.shape(value).contains(&0);
        is_usable.then_some(Layer { node: id, weights, filter_axis })
    }

    /// The layer, if it multiplies the last axis of its input by a matrix and at most adds a bias.
    pub fn product(&self, id: NodeId) -> Option<Layer> {
        let node = &self.graph[id];
        let is_one = |name| node.attrs.get::<f32>(name).ok().flatten().is_none_or(|it| it == 1.);
        let is_plain = int(node, "transA", 0) == 0 && is_one("alpha") && is_one("beta");
        self.layer(id).filter(|_| is_plain && !node.op.starts_with("Conv"))
    }

    /// The edge from the constant f32 matrix whose rows a node looks up.
    pub fn table(&self, id: NodeId) -> Option<Edge> {
        let node = &self.graph[id];
        let &[value, _] = &node.inputs[..] else { return None };
        let is_lookup = &*node.op == "Gather" && int(node, "axis", 0) == 0;
        let is_matrix = self.is_f32(value) && self.graph.constant(value)?.shape().len() == 2;
        (is_lookup && is_matrix).then_some(Edge { value, consumer: Some(id) })
    }

    /// The edges from the tables that are worth compressing. One with infinities holds masks.
    pub fn embeddings(&self) -> impl Iterator<Item = Edge> {
        let is_embedding = |edge: &Edge| {
            let table = self.graph.constant(edge.value).expect("a table is a constant");
            table.shape().iter().all(|&size| size >= LEAST_TABLE_EXTENT)
                && tenon_ops::elements::<f32>(table).iter().all(|it| it.is_finite())
        };
        let tables = self.graph.node_ids().filter_map(|id| self.table(id));
        self.embeddings.get_or_init(|| tables.filter(is_embedding).collect()).iter().copied()
    }

    /// The edge into a layer that its weights multiply.
    pub fn input(&self, layer: Layer) -> Edge {
        Edge { value: self.graph[layer.node].inputs[0], consumer: Some(layer.node) }
    }

    /// The layer whose weights are on this edge.
    pub fn layer_of(&self, edge: Edge) -> Option<Layer> {
        self.layer(edge.consumer?).filter(|layer| layer.weights == edge)
    }

    pub fn layers(&self) -> impl Iterator<Item = Layer> {
        self.graph.node_ids().filter_map(|id| self.layer(id))
    }

    /// Whether it has attention, and does more work in matrix products than in convolutions.
    pub fn is_transformer(&self) -> bool {
        let (graph, nodes) = (&self.graph, self.graph.nodes());
        let has = |op: &str| nodes.iter().any(|node| node.op.ends_with(op));
        let multiplies_activations = nodes.iter().any(|node| {
            &*node.op == "MatMul" && node.inputs.iter().all(|&it| graph.constant(it).is_none())
        });
        let work = |is_conv: bool| -> u64 {
            let layers = self.layers().map(|layer| &graph[layer.node]);
            let chosen = layers.filter(|node| node.op.starts_with("Conv") == is_conv);
            chosen.map(|node| self.multiply_adds(node)).sum()
        };
        (has("Attention") || has("Softmax") && multiplies_activations) && work(false) > work(true)
    }

    /// The multiply-adds of a convolution or a matrix product.
    pub fn multiply_adds(&self, node: &Node) -> u64 {
        let size =
            |value: ValueId, from: usize| self.shape(value).iter().skip(from).product::<usize>();
        let count = match (&*node.op, &node.inputs[..], &node.outputs[..]) {
            ("Conv", &[_, w, ..], &[y]) => size(y, 0) * size(w, 1),
            ("ConvTranspose", &[x, w, ..], _) => size(x, 0) * size(w, 1),
            ("Gemm", &[a, ..], &[y]) => size(a, 0) * size(y, 1),
            ("MatMul" | "MatMulInteger" | "com.microsoft::MatMulNBits", &[a, ..], &[y]) => {
                size(y, 0) * self.shape(a).last().unwrap_or(&1)
            }
            _ => 0,
        };
        count as u64
    }

    /// All the multiply-adds, and those whose two operands are integers or dequantised.
    pub fn work(&self) -> (u64, u64) {
        let is_dequantised = |&value| {
            self.graph.producer(value).is_some_and(|id| &*self.graph[id].op == "DequantizeLinear")
        };
        let nodes = self.graph.nodes().iter();
        let integer = nodes.clone().filter(|node| {
            &*node.op == "MatMulInteger" || node.inputs.iter().take(2).all(is_dequantised)
        });
        let count = |node| self.multiply_adds(node);
        (nodes.map(count).sum(), integer.map(count).sum())
    }
}

/// The same graph with these values as its outputs.
pub fn exposing(graph: &Graph, values: &[ValueId]) -> Graph {
    let mut exposed = graph.clone();
    exposed.outputs = values.into();
    exposed.output_names = values.iter().map(|&value| graph[value].name.clone()).collect();
    exposed
}

/// An integer attribute of a node that specialising has accepted.
pub fn int(node: &Node, name: &str, default: i64) -> i64 {
    node.attrs.get(name).ok().flatten().unwrap_or(default)
}

/// Appends one of ONNX's operators, whose node and result are both called `name`.
pub fn append(
    graph: &mut Graph,
    name: &str,
    op: &str,
    inputs: &[ValueId],
    attrs: Attrs,
) -> ValueId {
    let result = graph.add_value(name, Type::Unknown);
    graph.push(Node { attrs, origin: Origin::new(op, name), ..Node::new(op, inputs, [result]) });
    result
}

/// A tensor's elements, in one list for each index along `axis`.
pub fn slices(tensor: &Tensor, axis: usize) -> Result<Vec<Vec<f32>>> {
    let (count, inner) =
        (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product::<usize>());
    let mut slices = vec![Vec::new(); count];
    for (index, run) in tensor.to_vec::<f32>()?.chunks(inner.max(1)).enumerate() {
        slices[index % count].extend_from_slice(run);
    }
    Ok(slices)
}

/// A tensor's elements, each changed by a function of its index along `axis`.
pub fn map_slices<T>(
    tensor: &Tensor,
    axis: usize,
    mut change: impl FnMut(usize, f32) -> T,
) -> Vec<T> {
    let count = tensor.shape().get(axis).copied().unwrap_or(1);
    let inner: usize = tensor.shape().iter().skip(axis + 1).product();
    let elements = tenon_ops::elements::<f32>(tensor);
    let mut changed = Vec::with_capacity(elements.len());
    for (run, index) in elements.chunks(inner.max(1)).zip((0..count).cycle()) {
        changed.extend(run.iter().map(|&element| change(index, element)));
    }
    changed
}
