//! Gathers the nodes that Tenon takes into as few subgraphs as the other nodes allow.
//!
//! A node's *wave* counts how often a path to it has to leave Tenon. The nodes of one wave form a
//! subgraph: no path between two of them can leave, since it would come back in a later wave.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_plugin_api::Result;

use crate::ort::{Graph, Node};

/// A node's place among the others.
#[derive(Default)]
struct Vertex {
    readers: Vec<usize>,
    /// Whether it depends on constants alone, as a `DequantizeLinear` of weights does.
    is_constant: bool,
    is_output: bool,
    wave: usize,
}

/// The subgraphs, given whether Tenon takes each of the graph's nodes.
pub fn gather<'g>(graph: Graph<'g>, is_taken: &[bool]) -> Result<Vec<Vec<Node<'g>>>> {
    let nodes = graph.nodes()?;
    let mut vertices = earliest_waves(graph, &nodes, is_taken)?;
    // Work on weights joins its first reader, where it is done once and not in every run.
    for index in (0..nodes.len()).rev().filter(|&index| is_taken[index]) {
        let latest = |&reader: &usize| vertices[reader].wave - usize::from(!is_taken[reader]);
        let wave = vertices[index].readers.iter().map(latest).min();
        if let Some(wave) = wave.filter(|_| vertices[index].is_constant) {
            vertices[index].wave = wave;
        }
    }
    let mut waves = BTreeMap::<usize, Vec<usize>>::new();
    for index in (0..nodes.len()).filter(|&index| is_taken[index]) {
        waves.entry(vertices[index].wave).or_default().push(index);
    }
    // ONNX Runtime cannot make a node that has no output.
    let is_read_outside = |&index: &usize| {
        let Vertex { readers, is_output, wave, .. } = &vertices[index];
        *is_output || readers.iter().any(|&reader| vertices[reader].wave != *wave)
    };
    let groups = waves.into_values().filter(|group| group.iter().any(is_read_outside));
    Ok(groups.map(|group| group.into_iter().map(|index| nodes[index]).collect()).collect())
}

fn earliest_waves(graph: Graph, nodes: &[Node], is_taken: &[bool]) -> Result<Vec<Vertex>> {
    let outputs =
        graph.outputs()?.into_iter().map(|it| it.name()).collect::<Result<FxHashSet<_>>>()?;
    let (mut vertices, mut producers) =
        (Vec::<Vertex>::new(), FxHashMap::<String, usize>::default());
    for (index, node) in nodes.iter().enumerate() {
        let mut vertex = Vertex { is_constant: true, ..Vertex::default() };
        for value in node.reads()? {
            let Some(&producer) = producers.get(&value.name()?) else {
                vertex.is_constant &= value.is_constant()?;
                continue;
            };
            let leaves_tenon = is_taken[producer] && !is_taken[index];
            vertex.wave = vertex.wave.max(vertices[producer].wave + usize::from(leaves_tenon));
            vertex.is_constant &= vertices[producer].is_constant;
            vertices[producer].readers.push(index);
        }
        for value in node.writes()? {
            let name = value.name()?;
            vertex.is_output |= outputs.contains(&name);
            producers.insert(name, index);
        }
        vertices.push(vertex);
    }
    Ok(vertices)
}
