//! Reads a model's metadata from ONNX's messages, and writes it back to the parts that remain.

use bytes::Bytes;

use super::proto;
use crate::metadata::{Metadata, Notes};

pub(super) fn read(model: &proto::Model) -> Metadata {
    let mut metadata = Metadata {
        producer_name: text(&model.producer_name),
        producer_version: text(&model.producer_version),
        domain: text(&model.domain),
        version: model.version,
        model: notes(&model.doc, &model.properties),
        ..Metadata::default()
    };
    let Some(graph) = &model.graph else { return metadata };
    metadata.graph_name = graph.name.clone();
    metadata.graph = notes(&graph.doc, &graph.properties);
    let mut graphs = vec![graph];
    while let Some(graph) = graphs.pop() {
        graphs.extend(graph.nodes.iter().flat_map(proto::Node::bodies));
        let ports = graph.inputs.iter().chain(&graph.outputs);
        let ports = ports.map(|it| (&*it.name, notes(&it.doc, &it.properties)));
        let weights =
            graph.initializers.iter().map(|it| (&*it.name, notes(&it.doc, &it.properties)));
        let nodes = graph.nodes.iter().map(|it| (it.label(), notes(&it.doc, &it.properties)));
        metadata.values.extend(ports.chain(weights).filter_map(unless_empty));
        metadata.nodes.extend(nodes.filter_map(unless_empty));
    }
    metadata
}

pub(super) fn write(metadata: &Metadata, model: &mut proto::Model) {
    if !metadata.producer_name.is_empty() {
        model.producer_name = bytes(&metadata.producer_name);
    }
    model.producer_version = bytes(&metadata.producer_version);
    model.domain = bytes(&metadata.domain);
    model.version = metadata.version;
    (model.doc, model.properties) = fields(Some(&metadata.model));
    let Some(graph) = &mut model.graph else { return };
    if !metadata.graph_name.is_empty() {
        graph.name.clone_from(&metadata.graph_name);
    }
    (graph.doc, graph.properties) = fields(Some(&metadata.graph));
    let mut graphs = vec![graph];
    while let Some(graph) = graphs.pop() {
        for port in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            (port.doc, port.properties) = fields(metadata.values.get(&port.name));
        }
        for tensor in &mut graph.initializers {
            (tensor.doc, tensor.properties) = fields(metadata.values.get(&tensor.name));
        }
        for node in &mut graph.nodes {
            (node.doc, node.properties) = fields(metadata.nodes.get(&node.name));
            graphs.extend(node.attributes.iter_mut().filter_map(|it| it.graph.as_deref_mut()));
        }
    }
}

fn unless_empty((name, notes): (&str, Notes)) -> Option<(String, Notes)> {
    (notes != Notes::default()).then(|| (name.into(), notes))
}

fn notes(doc: &Bytes, properties: &[proto::Property]) -> Notes {
    let properties = properties.iter().map(|it| (text(&it.key), text(&it.value))).collect();
    Notes { description: text(doc), properties }
}

fn fields(notes: Option<&Notes>) -> (Bytes, Vec<proto::Property>) {
    let Some(Notes { description, properties }) = notes else { return Default::default() };
    let property =
        |(key, value): &(String, String)| proto::Property { key: bytes(key), value: bytes(value) };
    (bytes(description), properties.iter().map(property).collect())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}
