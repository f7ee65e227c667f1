//! Writes a plan's encodings into a model, as `QuantizeLinear` and `DequantizeLinear` nodes.

use rustc_hash::FxHashMap;
use tenon_ir::{Attrs, DType, Graph, Tensor, TensorType, ValueId};
use tenon_plugin_api::{Result, ensure};

use super::edges::{Norm, constant};
use super::encoding::{Encoding, FLOAT};
use super::rounding::round;
use crate::model::{Edge, Model, append};

pub fn apply(model: &Model, decisions: &[(Edge, Encoding)]) -> Result<Graph> {
    let chosen = decisions.iter().filter(|(_, encoding)| encoding.nbits != FLOAT);
    for (edge, encoding) in chosen.clone() {
        encoding.validate(model, edge.value).map_err(|why| why.context(model.name(*edge)))?;
    }
    let encodings = chosen.map(|(edge, encoding)| (*edge, encoding)).collect();
    let mut writer =
        Writer { model, graph: model.graph.clone(), encodings, made: FxHashMap::default() };
    writer.graph.take_nodes(0);
    let mut folded = Vec::new();
    for id in model.graph.node_ids() {
        let mut node = model.graph[id].clone();
        for input in &mut node.inputs {
            *input = writer.read(Edge { value: *input, consumer: Some(id) })?;
        }
        let is_rounded =
            model.layer(id).is_some_and(|layer| writer.encodings.contains_key(&layer.weights));
        if let Some(Norm { node: norm, shifts, .. }) = Norm::after(model, id).filter(|_| is_rounded)
        {
            let bias = Tensor::new([shifts.len()], &shifts)?;
            node.inputs.truncate(2);
            node.inputs.push(writer.graph.add_constant(format!("{}_bias", node.name()), bias));
            node.outputs.clone_from(&model.graph[norm].outputs);
            folded.push(norm);
        }
        if !folded.contains(&id) {
            writer.graph.push(node);
        }
    }
    for (index, &value) in model.graph.outputs.iter().enumerate() {
        let result = writer.read(Edge { value, consumer: None })?;
        (writer.graph.outputs[index], writer.graph[result].ty) =
            (result, model.graph[value].ty.clone());
    }
    writer.graph.remove_unused_values();
    Ok(writer.graph)
}

impl Encoding {
    /// The least and the greatest stored number.
    pub(super) fn bounds(&self) -> (i32, i32) {
        let half = 1 << (self.nbits - 1);
        if self.signed { (-half, half - 1) } else { (0, 2 * half - 1) }
    }

    fn validate(&self, model: &Model, value: ValueId) -> Result<()> {
        let shape = model.shape(value);
        ensure!(model.is_f32(value), "only f32 is quantised");
        ensure!(
            (2..=8).contains(&self.nbits),
            "`nbits` is from 2 to 8, or -1, and not {}",
            self.nbits
        );
        let is_constant = model.graph.constant(value).is_some();
        ensure!(
            self.axis.is_none_or(|axis| is_constant && axis < shape.len()),
            "`axis` must be an axis of weights"
        );
        let (count, scales, zeros) =
            (self.axis.map_or(1, |axis| shape[axis]), self.scale.len(), self.zero_point.len());
        ensure!(
            scales == count && zeros == count,
            "it needs {count} scales and zero points, not {scales} and {zeros}"
        );
        ensure!(
            self.scale.iter().all(|it| it.is_finite() && *it > 0.),
            "a scale is not positive and finite"
        );
        let (low, high) = self.bounds();
        ensure!(
            self.zero_point.iter().all(|it| (low..=high).contains(it)),
            "a zero point is outside {low} to {high}"
        );
        Ok(())
    }

    fn stored(&self, shape: &[usize], numbers: impl IntoIterator<Item = i32>) -> Result<Tensor> {
        let bytes: Vec<_> = numbers.into_iter().map(|number| number as u8).collect();
        Tensor::from_bytes(
            TensorType::new(if self.signed { DType::I8 } else { DType::U8 }, shape),
            &bytes,
        )
    }
}

struct Writer<'a> {
    model: &'a Model,
    graph: Graph,
    encodings: FxHashMap<Edge, &'a Encoding>,
    /// For each computed value, its dequantised forms so far, which its consumers share.
    made: FxHashMap<ValueId, Vec<(&'a Encoding, ValueId)>>,
}

impl Writer<'_> {
    /// What an edge's consumer reads.
    fn read(&mut self, edge: Edge) -> Result<ValueId> {
        let Some(&encoding) = self.encodings.get(&edge) else { return Ok(edge.value) };
        if let Some(&(_, shared)) =
            self.made.get(&edge.value).and_then(|all| all.iter().find(|it| it.0 == encoding))
        {
            return Ok(shared);
        }
        let (graph, name) = (&mut self.graph, &self.model.graph[edge.value].name);
        let shape = Vec::from_iter(encoding.axis.map(|_| encoding.scale.len()));
        let scale =
            graph.add_constant(format!("{name}_scale"), Tensor::new(&*shape, &encoding.scale)?);
        let zero_point = encoding.stored(&shape, encoding.zero_point.iter().copied())?;
        let zero_point = graph.add_constant(format!("{name}_zero_point"), zero_point);
        let ((low, high), quantised) = (encoding.bounds(), format!("{name}_quantised"));
        let weights = constant(self.model, edge)?;
        let stored = if let Some(tensor) = &weights {
            let layer = self.model.layer_of(edge).filter(|_| encoding.balanced);
            let numbers = round(tensor, encoding, layer.map(|layer| layer.filter_axis));
            graph.add_constant(quantised, encoding.stored(tensor.shape(), numbers)?)
        } else {
            let mut x = edge.value;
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
        if weights.is_none() {
            self.made.entry(edge.value).or_default().push((encoding, real));
        }
        Ok(real)
    }
}
