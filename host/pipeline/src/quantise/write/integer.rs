//! Writes a product of integers whose result is scaled to floats, in the form that runtimes fuse.

use tenon_ir::{Attrs, DType, Node, Origin, Tensor, Type, ValueId};
use tenon_plugin_api::{Result, error, f16};

use super::{LEAST_SHORT, Writer, transposed};
use crate::model::{Edge, Layer, append};
use crate::quantise::encoding::Encoding;

impl Writer<'_> {
    /// The layer's product, without its bias.
    pub(super) fn integer_product(&mut self, layer: Layer) -> Result<ValueId> {
        let [x, scale, zero_point] = self.integer_input(self.model.input(layer))?;
        let [stored, weight_scale] = self.integer_weights(layer)?;
        let (graph, name) = (&mut self.graph, self.model.graph[layer.node].name());
        let sums = append(graph, name, "MatMulInteger", &[x, stored, zero_point], Attrs::new());
        let to_float = Attrs::new().with("to", DType::F32);
        // Four copies of an exporter's long name for each layer would outweigh its scales.
        let sums = append(graph, "", "Cast", &[sums], to_float);
        let scale = append(graph, "", "Mul", &[scale, weight_scale], Attrs::new());
        Ok(append(graph, "", "Mul", &[sums, scale], Attrs::new()))
    }

    /// The bias of an integer product on this edge, stored as f16, if that moves no number by more
    /// than rounding may move one of its filter's weights.
    pub(super) fn short_bias(&mut self, edge: Edge) -> Result<Option<ValueId>> {
        let (model, graph) = (self.model, &self.model.graph);
        let shortened = || {
            let (id, bias) = (edge.consumer?, graph.constant(edge.value)?);
            let layer = match (&*graph[id].op, &graph[id].inputs[..]) {
                ("Add", inputs) => {
                    inputs.iter().find_map(|&it| model.product(graph.producer(it)?))?
                }
                ("Gemm", &[_, _, own]) if own == edge.value => model.product(id)?,
                _ => return None,
            };
            self.encodings.get(&model.input(layer)).filter(|it| it.dynamic || it.integer)?;
            let (steps, exact) =
                (&self.encodings.get(&layer.weights)?.scale, bias.to_vec::<f32>().ok()?);
            let short: Vec<_> = exact.iter().map(|&it| f16::from_f32(it).to_f32()).collect();
            let mut errors = exact.iter().zip(&short).map(|(a, b)| (a - b).abs()).zip(steps);
            let is_close =
                bias.shape() == [steps.len()] && errors.all(|(error, step)| error <= step / 2.);
            (is_close && short.len() >= LEAST_SHORT).then_some(short)
        };
        shortened()
            .map(|short| self.floats(&graph[edge.value].name, &[short.len()], &short))
            .transpose()
    }

    /// An input's integers, scale and zero point.
    fn integer_input(&mut self, edge: Edge) -> Result<[ValueId; 3]> {
        let (x, encoding) = (self.smooth(edge)?, self.encodings[&edge]);
        if let Some(&(_, shared)) = self.inputs.iter().find(|(own, _)| *own == (x, encoding)) {
            return Ok(shared);
        }
        let graph = &mut self.graph;
        let name = format!("{}_quantised", graph[x].name);
        let made = if encoding.dynamic {
            let op = "DynamicQuantizeLinear";
            let results = [(); 3].map(|()| graph.add_value("", Type::Unknown));
            graph.push(Node { origin: Origin::new(op, name), ..Node::new(op, [x], results) });
            results
        } else {
            let scale = graph.add_constant("", Tensor::scalar(encoding.scale[0]));
            let zero_point =
                graph.add_constant("", encoding.stored(&[], [encoding.zero_point[0]])?);
            [
                append(graph, &name, "QuantizeLinear", &[x, scale, zero_point], Attrs::new()),
                scale,
                zero_point,
            ]
        };
        self.inputs.push(((x, encoding), made));
        Ok(made)
    }

    /// The weights with a column for each filter, and their scales. Layers that share them still do.
    fn integer_weights(&mut self, layer: Layer) -> Result<[ValueId; 2]> {
        let edge = layer.weights;
        let is_plain =
            |it: &&Encoding| it.is_symmetric() && it.axis.is_none_or(|it| it == layer.filter_axis);
        let encoding = self.encodings.get(&edge).copied().filter(is_plain).ok_or_else(|| {
            error!("an integer product needs signed weights, with zero points of 0 and scales for filters")
        })?;
        let key = (edge.value, layer.filter_axis, encoding, self.smoothing_of(layer));
        if let Some(&(_, shared)) = self.integers.iter().find(|(own, _)| *own == key) {
            return Ok(shared);
        }
        let (mut stored, name) =
            (self.rounded(edge, encoding)?, &self.model.graph[edge.value].name);
        if layer.filter_axis == 0 {
            let (shape, ty) = (stored.shape(), stored.ty());
            let bytes = transposed(stored.bytes(), shape[1]);
            stored = Tensor::from_bytes(ty.with_shape([shape[1], shape[0]]), &bytes)?;
        }
        let shape = Vec::from_iter(encoding.axis.map(|_| encoding.scale.len()));
        let scale = self.scales(name, &shape, &encoding.scale)?;
        let made = [self.graph.add_constant(format!("{name}_quantised"), stored), scale];
        self.integers.push((key, made));
        Ok(made)
    }
}
