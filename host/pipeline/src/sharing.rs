//! Weights that several nodes read, as a table that is tied to a language model's last layer is.
//!
//! Parsing folds an `Identity` or a `Transpose` of a constant into a copy, and tools give each reader
//! a result of its own. So sharing is recognised by the numbers, and is restored at the end.

use rustc_hash::FxHashMap;
use tenon_ir::{Attrs, Graph, PackedTensor, Tensor};

use crate::model::{Edge, LEAST_TABLE_EXTENT, Layer, Model, append};

/// Smaller constants keep their own names, and take little room.
const LEAST_SHARED_BYTES: usize = 256;

/// Whether a layer's filters are a table's rows.
pub fn is_tied(model: &Model, table: Edge, layer: Layer) -> bool {
    let tensors = model.graph.constant(table.value).zip(model.graph.constant(layer.weights.value));
    model.product(layer.node).is_some()
        && tensors.is_some_and(|(rows, weights)| match layer.filter_axis {
            0 => rows == weights,
            _ => is_transpose(rows, weights),
        })
}

/// Whether a layer's filters are the rows of any embedding table.
pub fn has_tied_table(model: &Model, layer: Layer) -> bool {
    model.embeddings().any(|table| is_tied(model, table, layer))
}

/// Whether two edges are from constants with the same numbers.
pub fn are_equal(model: &Model, a: Edge, b: Edge) -> bool {
    a.value == b.value || model.graph.constant(a.value) == model.graph.constant(b.value)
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

/// Stores once all constants that are equal, and each table with its transposes.
pub fn store_once(graph: &mut Graph) {
    let (mut firsts, mut replacements) = (FxHashMap::default(), FxHashMap::default());
    for value in graph.value_ids() {
        let Some(tensor) = graph.constant(value) else { continue };
        let bytes = tensor.packed().map_or_else(|| tensor.bytes(), |(packed, _)| packed.bytes());
        if bytes.len() >= LEAST_SHARED_BYTES {
            replacements.insert(value, *firsts.entry((tensor.ty(), bytes)).or_insert(value));
        }
    }
    for id in graph.node_ids() {
        for input in &mut graph[id].inputs {
            *input = replacements.get(input).copied().unwrap_or(*input);
        }
    }
    store_tables_once(graph);
}

/// Stores once each table that is also another constant, or its transpose, which a runtime folds.
pub fn store_tables_once(graph: &mut Graph) {
    let lookups = graph.nodes().iter().filter(|node| &*node.op == "Gather");
    let tables = lookups.filter_map(|node| Some((node.inputs[0], graph.constant(node.inputs[0])?)));
    let tables: Vec<_> = tables
        .filter(|(_, it)| {
            it.shape().len() == 2 && it.shape().iter().all(|&it| it >= LEAST_TABLE_EXTENT)
        })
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
