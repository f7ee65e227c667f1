//! Writes a plan's encodings into a model. Most become `QuantizeLinear` and `DequantizeLinear`.

mod integer;
mod packed;

use rustc_hash::FxHashMap;
use tenon_formats::{NamedTensors, onnx};
use tenon_ir::{Attrs, DType, Graph, NodeId, Tensor, ValueId};
use tenon_plugin_api::{Result, ensure, f16};

use super::edges::{Norm, constant};
use super::encoding::{Encoding, FLOAT};
use super::rounding::round;
use crate::model::{Edge, Layer, Model, append};

/// Fewer floats than this take less room than the node that would widen them.
const LEAST_SHORT: usize = 128;

pub fn apply(
    model: &Model,
    decisions: &[(Edge, Encoding)],
    arrays: &NamedTensors,
) -> Result<Graph> {
    for (edge, encoding) in decisions {
        encoding.validate(model, *edge).map_err(|why| why.context(model.name(*edge)))?;
    }
    let all = decisions.iter().map(|(edge, encoding)| (*edge, encoding));
    let mut writer = Writer {
        model,
        arrays,
        graph: model.graph.clone(),
        encodings: all.clone().filter(|(_, encoding)| encoding.nbits != FLOAT).collect(),
        smoothing: all.map(|(edge, encoding)| (edge, &encoding.smoothing[..])).collect(),
        made: FxHashMap::default(),
        smoothed: Vec::new(),
        inputs: Vec::new(),
        integers: Vec::new(),
        packed: FxHashMap::default(),
        folded: Vec::new(),
        has_blocks: false,
    };
    writer.graph.take_nodes(0);
    for id in model.graph.node_ids() {
        writer.node(id).map_err(|why| why.context(&model.graph[id].origin))?;
    }
    for (index, &value) in model.graph.outputs.iter().enumerate() {
        let result = writer.read(Edge { value, consumer: None })?;
        (writer.graph.outputs[index], writer.graph[result].ty) =
            (result, model.graph[value].ty.clone());
    }
    if writer.has_blocks {
        onnx::upgrade_for_blocks(&mut writer.graph)?;
    }
    writer.graph.remove_unused_values();
    Ok(writer.graph)
}

/// A layer's weights, the axis of their filters, their encoding, and their smoothing.
type IntegerWeights<'a> = (ValueId, usize, &'a Encoding, &'a [f32]);

struct Writer<'a> {
    model: &'a Model,
    arrays: &'a NamedTensors,
    graph: Graph,
    /// Those of the edges that are rounded.
    encodings: FxHashMap<Edge, &'a Encoding>,
    smoothing: FxHashMap<Edge, &'a [f32]>,
    /// For each computed value, its dequantised forms so far, which its consumers share. They share
    /// what the next four fields hold too.
    made: FxHashMap<ValueId, Vec<(&'a Encoding, ValueId)>>,
    smoothed: Vec<((ValueId, &'a [f32]), ValueId)>,
    inputs: Vec<((ValueId, &'a Encoding), [ValueId; 3])>,
    integers: Vec<(IntegerWeights<'a>, [ValueId; 2])>,
    packed: FxHashMap<(String, &'static str), [ValueId; 3]>,
    /// The batch norms that have gone into weights.
    folded: Vec<NodeId>,
    /// Whether a `DequantizeLinear` has blocks.
    has_blocks: bool,
}

impl<'a> Writer<'a> {
    fn node(&mut self, id: NodeId) -> Result<()> {
        let (model, mut node) = (self.model, self.model.graph[id].clone());
        if let Some(result) = self.replacement(id)? {
            let mut last = self.graph.take_nodes(self.graph.nodes().len() - 1).remove(0);
            debug_assert_eq!(last.outputs, [result]);
            last.outputs = node.outputs;
            self.graph.push(last);
            return Ok(());
        }
        for input in &mut node.inputs {
            *input = self.read(Edge { value: *input, consumer: Some(id) })?;
        }
        let is_rounded = model.layer(id).is_some_and(|it| self.encodings.contains_key(&it.weights));
        if let Some(Norm { node: norm, shifts, .. }) = Norm::after(model, id).filter(|_| is_rounded)
        {
            let bias = Tensor::new([shifts.len()], &shifts)?;
            node.inputs.truncate(2);
            node.inputs.push(self.graph.add_constant(format!("{}_bias", node.name()), bias));
            node.outputs.clone_from(&model.graph[norm].outputs);
            self.folded.push(norm);
        }
        if !self.folded.contains(&id) {
            self.graph.push(node);
        }
        Ok(())
    }

    /// Appends other operators in place of a node, if its encodings need them, and gives their result.
    fn replacement(&mut self, id: NodeId) -> Result<Option<ValueId>> {
        let (model, node) = (self.model, &self.model.graph[id]);
        if let Some(table) = model.table(id) {
            return match self.encodings.get(&table) {
                Some(it) if it.has_blocks() => self.block_lookup(id, table).map(Some),
                Some(it) if it.is_symmetric() && it.axis == Some(0) => {
                    self.lookup(id, table).map(Some)
                }
                _ => Ok(None),
            };
        }
        let Some(layer) = model.product(id) else { return Ok(None) };
        let input = model.input(layer);
        let product = if self.encodings.get(&input).is_some_and(|it| it.dynamic || it.integer) {
            self.integer_product(layer)?
        } else if self.encodings.get(&layer.weights).is_some_and(|it| it.has_blocks()) {
            ensure!(self.smoothing_of(layer).is_empty(), "weights in blocks cannot be smoothed");
            let x = self.read(input)?;
            self.block_product(layer, x)?
        } else {
            return Ok(None);
        };
        let Some(&value) = node.inputs.get(2).filter(|&&it| !model.graph.is_absent(it)) else {
            return Ok(Some(product));
        };
        let inputs = [product, self.read(Edge { value, consumer: Some(id) })?];
        Ok(Some(append(
            &mut self.graph,
            &format!("{}_bias", node.name()),
            "Add",
            &inputs,
            Attrs::new(),
        )))
    }

    /// Picks rows of integers and their scales, so that no runtime dequantises the whole table.
    fn lookup(&mut self, id: NodeId, table: Edge) -> Result<ValueId> {
        let (node, encoding) = (&self.model.graph[id], self.encodings[&table]);
        let (name, indices, own) =
            (node.name(), node.inputs[1], &self.model.graph[table.value].name);
        let stored = self.rounded(table, encoding)?;
        let scales = self.scales(own, &[encoding.scale.len(), 1], &encoding.scale)?;
        let graph = &mut self.graph;
        let stored = graph.add_constant(format!("{own}_quantised"), stored);
        let rows = append(graph, name, "Gather", &[stored, indices], Attrs::new());
        let to_float = Attrs::new().with("to", DType::F32);
        let rows = append(graph, &format!("{name}_f32"), "Cast", &[rows], to_float);
        let scales =
            append(graph, &format!("{name}_s"), "Gather", &[scales, indices], Attrs::new());
        Ok(append(graph, &format!("{name}_real"), "Mul", &[rows, scales], Attrs::new()))
    }

    fn scales(&mut self, name: &str, shape: &[usize], scales: &[f32]) -> Result<ValueId> {
        self.floats(&format!("{name}_scale"), shape, scales)
    }

    /// Numbers in f32, which are stored as f16 if that loses nothing.
    fn floats(&mut self, name: &str, shape: &[usize], numbers: &[f32]) -> Result<ValueId> {
        let halves: Vec<_> = numbers.iter().copied().map(f16::from_f32).collect();
        let is_exact = halves.iter().zip(numbers).all(|(half, &number)| half.to_f32() == number);
        if !is_exact || numbers.len() < LEAST_SHORT {
            return Ok(self.graph.add_constant(name, Tensor::new(shape, numbers)?));
        }
        let halves = self.graph.add_constant(name, Tensor::new(shape, &halves)?);
        Ok(append(&mut self.graph, "", "Cast", &[halves], Attrs::new().with("to", DType::F32)))
    }

    fn smoothing_of(&self, layer: Layer) -> &'a [f32] {
        self.smoothing.get(&self.model.input(layer)).copied().unwrap_or_default()
    }

    /// The numbers that are rounded on an edge, if it is from a constant.
    fn weights(&self, edge: Edge) -> Result<Option<Tensor>> {
        let layer = self.model.layer_of(edge);
        constant(self.model, edge, layer.map_or(&[], |layer| self.smoothing_of(layer)))
    }

    /// The stored integers of an edge from a constant.
    fn rounded(&self, edge: Edge, encoding: &Encoding) -> Result<Tensor> {
        let tensor = self.weights(edge)?.expect("it is a constant");
        let layer = self.model.layer_of(edge).filter(|_| encoding.balanced);
        encoding.stored(tensor.shape(), round(&tensor, encoding, layer.map(|it| it.filter_axis)))
    }

    /// An edge's value, divided by its smoothing.
    fn smooth(&mut self, edge: Edge) -> Result<ValueId> {
        let Some(&factors) = self.smoothing.get(&edge).filter(|it| !it.is_empty()) else {
            return Ok(edge.value);
        };
        if let Some(&(_, shared)) = self.smoothed.iter().find(|it| it.0 == (edge.value, factors)) {
            return Ok(shared);
        }
        let (graph, name) = (&mut self.graph, &self.model.graph[edge.value].name);
        let inverses: Vec<_> = factors.iter().map(|factor| factor.recip()).collect();
        let inverses = graph
            .add_constant(format!("{name}_smoothing"), Tensor::new([factors.len()], &inverses)?);
        let result =
            append(graph, &format!("{name}_smooth"), "Mul", &[edge.value, inverses], Attrs::new());
        self.smoothed.push(((edge.value, factors), result));
        Ok(result)
    }

    /// What an edge's consumer reads.
    fn read(&mut self, edge: Edge) -> Result<ValueId> {
        let mut x = self.smooth(edge)?;
        let Some(&encoding) = self.encodings.get(&edge) else {
            if let Some(bias) = self.short_bias(edge)? {
                return Ok(bias);
            }
            let is_smoothed =
                self.model.layer_of(edge).is_some_and(|it| !self.smoothing_of(it).is_empty());
            let weights = if is_smoothed { self.weights(edge)? } else { None };
            return Ok(
                weights.map_or(x, |it| self.graph.add_constant(self.graph[x].name.clone(), it))
            );
        };
        if let Some(&(_, shared)) =
            self.made.get(&edge.value).and_then(|all| all.iter().find(|it| it.0 == encoding))
        {
            return Ok(shared);
        }
        let is_constant = self.model.graph.constant(edge.value).is_some();
        let weights = is_constant.then(|| self.rounded(edge, encoding)).transpose()?;
        let (graph, name) = (&mut self.graph, &self.model.graph[edge.value].name);
        let shape = Vec::from_iter(encoding.axis.map(|_| encoding.scale.len()));
        let scale =
            graph.add_constant(format!("{name}_scale"), Tensor::new(&*shape, &encoding.scale)?);
        let zero_point = encoding.stored(&shape, encoding.zero_point.iter().copied())?;
        let zero_point = graph.add_constant(format!("{name}_zero_point"), zero_point);
        let ((low, high), quantised) = (encoding.bounds(), format!("{name}_quantised"));
        let stored = if let Some(tensor) = weights {
            graph.add_constant(quantised, tensor)
        } else {
            if encoding.nbits < 8 {
                let real = |stored: i32| {
                    Tensor::scalar((stored - encoding.zero_point[0]) as f32 * encoding.scale[0])
                };
                let [low, high] = [low, high]
                    .map(|bound| graph.add_constant(format!("{name}_bound"), real(bound)));
                x = append(
                    graph,
                    &format!("{name}_clipped"),
                    "Clip",
                    &[x, low, high],
                    Attrs::new(),
                );
            }
            append(graph, &quantised, "QuantizeLinear", &[x, scale, zero_point], Attrs::new())
        };
        let attrs =
            encoding.axis.into_iter().fold(Attrs::new(), |attrs, axis| attrs.with("axis", axis));
        let real = append(
            graph,
            &format!("{name}_dequantised"),
            "DequantizeLinear",
            &[stored, scale, zero_point],
            attrs,
        );
        if !is_constant {
            self.made.entry(edge.value).or_default().push((encoding, real));
        }
        Ok(real)
    }
}

/// The columns of a matrix with rows of this width, one after another.
fn transposed<T: Copy>(matrix: &[T], width: usize) -> Vec<T> {
    (0..width).flat_map(|column| matrix[column..].iter().step_by(width).copied()).collect()
}
