//! Embedding tables, and those that are tied to the weights of a language model's last layer.

use rustc_hash::FxHashMap;
use tenon_ir::{Attrs, Graph, Tensor};
use tenon_plugin_api::Result;

use super::encoding::{Encoding, short_scale};
use super::settings::Settings;
use crate::model::{Edge, Layer, Model, append};

/// A table with fewer rows saves nothing, and one with shorter rows holds data such as anchors.
const LEAST_EXTENT: usize = 16;

/// The edges from the tables that are worth quantising.
pub fn embeddings(model: &Model) -> impl Iterator<Item = Edge> {
    let tables = model.graph.node_ids().filter_map(|id| model.table(id));
    tables.filter(|edge| model.shape(edge.value).iter().all(|&size| size >= LEAST_EXTENT))
}

/// A table's encoding, with a scale for each row.
pub fn encode(settings: Settings, table: &Tensor) -> Result<Encoding> {
    let mut encoding = settings.encode_constant(table, Some(0))?;
    encoding.scale.iter_mut().for_each(|scale| *scale = short_scale(*scale));
    Ok(encoding)
}

/// Whether a layer's filters are a table's rows.
pub fn is_tied(model: &Model, table: Edge, layer: Layer) -> bool {
    let tensors = model.graph.constant(table.value).zip(model.graph.constant(layer.weights.value));
    model.product(layer.node).is_some()
        && tensors.is_some_and(|(rows, weights)| match layer.filter_axis {
            0 => rows == weights,
            _ => is_transpose(rows, weights),
        })
}

/// Has each tied table round as its layer does, so that the two can be stored once.
pub fn tie(model: &Model, encodings: &mut FxHashMap<Edge, Encoding>) {
    for table in embeddings(model) {
        let Some(layer) = model.layers().find(|&layer| is_tied(model, table, layer)) else {
            continue;
        };
        if let [Some(own), Some(other)] = encodings.get_disjoint_mut([&table, &layer.weights])
            && other.axis.is_some()
            && own.nbits == other.nbits
        {
            other.balanced = false;
            *own = Encoding { axis: Some(0), ..other.clone() };
        }
    }
}

fn is_transpose(a: &Tensor, b: &Tensor) -> bool {
    let (&[rows, columns], size) = (a.shape(), a.dtype().size()) else { return false };
    if a.dtype() != b.dtype() || b.shape() != [columns, rows] || b.packed().is_some() {
        return false;
    }
    let (mut own, other) = (a.bytes().chunks(size).enumerate(), b.bytes());
    own.all(|(at, element)| {
        *element == other[(at % columns * rows + at / columns) * size..][..size]
    })
}

/// Stores once each table that is also another constant, or its transpose. Parsing has folded such
/// a transpose, and a runtime does so again.
pub fn share_transposes(graph: &mut Graph) {
    let lookups = graph.nodes().iter().filter(|node| &*node.op == "Gather");
    let tables = lookups.filter_map(|node| Some((node.inputs[0], graph.constant(node.inputs[0])?)));
    let tables: Vec<_> = tables
        .filter(|(_, it)| it.shape().len() == 2 && it.shape().iter().all(|&it| it >= LEAST_EXTENT))
        .map(|(value, tensor)| (value, tensor.clone()))
        .collect();
    for mut node in graph.take_nodes(0) {
        for input in &mut node.inputs {
            let Some(tensor) = graph.constant(*input).filter(|it| it.packed().is_none()) else {
                continue;
            };
            let mut others = tables.iter().take_while(|(table, _)| table != input);
            if let Some(&(table, _)) = others.clone().find(|(_, rows)| rows == tensor) {
                *input = table;
            } else if let Some(&(table, _)) = others.find(|(_, rows)| is_transpose(rows, tensor)) {
                let name = format!("{}_transposed", graph[table].name);
                *input = append(
                    graph,
                    &name,
                    "Transpose",
                    &[table],
                    Attrs::new().with("perm", vec![1i64, 0]),
                );
            }
        }
        graph.push(node);
    }
    graph.remove_unused_values();
}
