//! The mode `f16`. A node computes in f16 if all its edges from floats are marked so.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Attrs, DType, Graph, NodeId, Tensor, Type, ValueId};
use tenon_ops::elements;
use tenon_plugin_api::{Result, ensure, f16};

use super::encoding::{Encoding, FLOAT, HALF};
use crate::config::Quantise;
use crate::model::{Edge, Model, append};
use crate::tool::Bench;
use crate::watch::watch;

/// Operators whose float operands and results all have one type, which may be f16.
const CONVERTIBLE: &str = "Abs Add Attention AveragePool BatchNormalization Clip Concat Conv \
    ConvTranspose Cos DepthToSpace Div Einsum Elu Erf Exp Expand Flatten Gather GatherElements \
    GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool GroupNormalization GRU HardSigmoid HardSwish \
    Identity InstanceNormalization IsNaN LayerNormalization LeakyRelu Log LogSoftmax LSTM MatMul Max \
    MaxPool Mean Min Mish Mul Neg Pad Pow PRelu Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum \
    Relu Reshape RMSNormalization RNN Shape Sigmoid Sin Slice Softmax Softplus SpaceToDepth Split \
    Sqrt Squeeze Sub Sum Swish Tanh Tile Transpose Unsqueeze Where";

/// Half of f16's largest number, which leaves room for data that the samples do not cover.
const LARGEST: f32 = 32752.;

fn is_convertible(model: &Model, id: NodeId) -> bool {
    let node = &model.graph[id];
    // A normalisation's statistics are f32 whatever its input is.
    let has_statistics = node.op.ends_with("Normalization") && node.outputs.len() > 1;
    CONVERTIBLE.split_whitespace().any(|op| *op == *node.op) && !has_statistics
}

/// The edges from f32 values into a node, each once.
fn float_inputs(model: &Model, id: NodeId) -> Vec<Edge> {
    let (inputs, consumer) = (&model.graph[id].inputs, Some(id));
    let firsts = inputs.iter().enumerate().filter(|&(at, value)| !inputs[..at].contains(value));
    firsts
        .filter(|(_, it)| model.is_f32(**it))
        .map(|(_, &value)| Edge { value, consumer })
        .collect()
}

/// All that the mode may convert.
pub fn edges(model: &Model) -> Vec<Edge> {
    let nodes = model.graph.node_ids().filter(|&id| is_convertible(model, id));
    nodes.flat_map(|id| float_inputs(model, id)).collect()
}

/// The greatest finite magnitude. An infinity is one in f16 too.
fn reach(numbers: &[f32]) -> f32 {
    numbers.iter().filter(|it| it.is_finite()).fold(0., |reach, it| it.abs().max(reach))
}

pub fn decide(table: &Quantise, bench: &Bench) -> Result<Vec<(Edge, Encoding)>> {
    let (model, graph) = (bench.model, &bench.model.graph);
    let floats = graph.value_ids().filter(|&value| model.is_f32(value));
    let (constants, computed): (Vec<_>, Vec<_>) =
        floats.partition(|&it| graph.constant(it).is_some());
    let mut reaches: Vec<_> = computed.into_iter().map(|value| (value, 0f32)).collect();
    watch(bench, "calibrating", &mut reaches, |most, numbers| {
        *most = most.max(reach(numbers));
        Ok(())
    })?;
    let of_constant = |value| Some((value, reach(&elements(graph.constant(value)?))));
    reaches.extend(constants.into_iter().filter_map(of_constant));
    // A tensor that is tiny throughout, such as an epsilon, would lose its digits or become zero.
    let misfits = |reach: f32| reach > LARGEST || reach > 0. && reach < f16::MIN_POSITIVE.to_f32();
    let mut wide: FxHashSet<_> = reaches.iter().filter(|it| misfits(it.1)).map(|it| it.0).collect();
    let huge = reaches
        .iter()
        .filter(|&&(value, reach)| reach > LARGEST && graph.constant(value).is_some());
    wide.extend(masks(model, huge.map(|it| it.0).collect()));
    wide.extend(angles(model));

    let (mut decisions, mut kept) = (Vec::new(), 0);
    for id in graph.node_ids().filter(|&id| is_convertible(model, id)) {
        let (node, edges) = (&graph[id], float_inputs(model, id));
        let overflows = node.inputs.iter().chain(&node.outputs).any(|it| wide.contains(it));
        let is_excepted = edges.iter().any(|&edge| table.own_nbits(model, edge) == Some(FLOAT));
        let nbits = if overflows || is_excepted { FLOAT } else { HALF };
        decisions
            .extend(edges.into_iter().map(|it| (it, Encoding { nbits, ..Encoding::default() })));
        kept += usize::from(overflows);
    }
    tracing::info!("  {kept} nodes stay in f32 for the range of their numbers");
    Ok(decisions)
}

/// The values that huge constants reach before a softmax or a layer. Such a constant hides padding,
/// so it shows only in samples that have some.
fn masks(model: &Model, mut reached: FxHashSet<ValueId>) -> FxHashSet<ValueId> {
    for id in model.graph.node_ids() {
        let node = &model.graph[id];
        let ends =
            ["Softmax", "Attention", "Clip", "Min", "Max"].iter().any(|it| node.op.ends_with(it));
        if !ends && model.layer(id).is_none() && node.inputs.iter().any(|it| reached.contains(it)) {
            reached.extend(node.outputs.iter().filter(|&&it| model.is_f32(it)));
        }
    }
    reached
}

/// The values that sines and cosines are computed from, with no layer before them. They count
/// positions or time, so they grow past the samples', and f16 cannot tell 2,048 from 2,049.
fn angles(model: &Model) -> FxHashSet<ValueId> {
    let (graph, mut learned, mut angles) =
        (&model.graph, FxHashSet::default(), FxHashSet::default());
    for (id, node) in graph.node_ids().zip(graph.nodes()) {
        if model.layer(id).is_some() || node.inputs.iter().any(|it| learned.contains(it)) {
            learned.extend(node.outputs.iter().copied().filter(|&it| model.is_f32(it)));
        }
    }
    for node in graph.nodes().iter().rev() {
        if matches!(&*node.op, "Sin" | "Cos") || node.outputs.iter().any(|it| angles.contains(it)) {
            let floats = node.inputs.iter().copied().filter(|&it| model.is_f32(it));
            angles.extend(floats.filter(|it| !learned.contains(it)));
        }
    }
    angles
}

pub fn apply(model: &Model, decisions: &[(Edge, Encoding)]) -> Result<Graph> {
    let chosen = decisions.iter().filter(|(_, encoding)| encoding.nbits != FLOAT);
    let marked: FxHashSet<_> = chosen.clone().map(|&(edge, _)| edge).collect();
    for &(edge, ref encoding) in chosen {
        let name = model.name(edge);
        ensure!(encoding.nbits == HALF, "{name}: a plan cannot mix f16 with integers");
        let id = edge.consumer.filter(|&id| is_convertible(model, id) && model.is_f32(edge.value));
        ensure!(id.is_some(), "{name}: it cannot be converted to f16");
    }
    let mut casts = Casts {
        graph: model.graph.clone(),
        halves: FxHashSet::default(),
        made: FxHashMap::default(),
    };
    casts.graph.take_nodes(0);
    for id in model.graph.node_ids() {
        let (mut node, edges) = (model.graph[id].clone(), float_inputs(model, id));
        let is_half = !edges.is_empty() && edges.iter().all(|edge| marked.contains(edge));
        for input in node.inputs.iter_mut().filter(|it| model.is_f32(**it)) {
            *input = casts.read(*input, is_half)?;
        }
        for &output in node.outputs.iter().filter(|&&it| is_half && model.is_f32(it)) {
            casts.halves.insert(output);
            casts.graph[output].ty = Type::Unknown;
        }
        casts.graph.push(node);
    }
    for (index, &value) in model.graph.outputs.iter().enumerate() {
        let result = casts.read(value, false)?;
        (casts.graph.outputs[index], casts.graph[result].ty) =
            (result, model.graph[value].ty.clone());
    }
    casts.graph.remove_unused_values();
    Ok(casts.graph)
}

struct Casts {
    graph: Graph,
    /// The values that are now computed in f16.
    halves: FxHashSet<ValueId>,
    /// Values in the type that they do not have, which their readers share.
    made: FxHashMap<ValueId, ValueId>,
}

impl Casts {
    fn read(&mut self, value: ValueId, as_half: bool) -> Result<ValueId> {
        if self.halves.contains(&value) == as_half {
            return Ok(value);
        }
        if let Some(&made) = self.made.get(&value) {
            return Ok(made);
        }
        let dtype = if as_half { DType::F16 } else { DType::F32 };
        let name = format!("{}_{dtype}", self.graph[value].name);
        let made = match self.graph.constant(value) {
            Some(tensor) => {
                let halves: Vec<_> = tensor.to_vec()?.into_iter().map(f16::from_f32).collect();
                let tensor = Tensor::new(tensor.shape(), &halves)?;
                self.graph.add_constant(name, tensor)
            }
            None => {
                append(&mut self.graph, &name, "Cast", &[value], Attrs::new().with("to", dtype))
            }
        };
        self.made.insert(value, made);
        Ok(made)
    }
}
