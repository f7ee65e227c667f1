//! Reads a model's [`Outline`] straight from ONNX's messages, without importing it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rustc_hash::FxHashSet;
use tenon_ir::{DType, Type};
use tenon_plugin_api::Result;

use super::functions::qualified_name;
use super::import::{FIRST_OVERRIDABLE_VERSION, decode, graph_of};
use super::support::domain;
use super::{metadata, proto, types};
use crate::{Format, Outline, Port};

pub(crate) fn outline(bytes: Bytes) -> Result<Outline> {
    let model = decode(bytes)?;
    let graph = graph_of(&model)?;
    let mut counts = Counts::default();
    counts.graph(graph);
    model.functions.iter().for_each(|function| counts.nodes(&function.nodes));

    let mut opsets = BTreeMap::new();
    for opset in &model.opsets {
        let name = Some(domain(&opset.domain)).filter(|it| !it.is_empty()).unwrap_or("ai.onnx");
        let version = opsets.entry(name.to_string()).or_insert(opset.version);
        *version = opset.version.max(*version);
    }
    let stored = FxHashSet::from_iter(initializers(graph).map(|tensor| &tensor.name));
    let (mut overridable, inputs): (Vec<_>, Vec<_>) =
        graph.inputs.iter().partition(|input| stored.contains(&input.name));
    overridable.retain(|_| model.ir_version >= FIRST_OVERRIDABLE_VERSION);
    Ok(Outline {
        format: Format::Onnx,
        ir_version: Some(model.ir_version),
        opsets,
        inputs: inputs.into_iter().map(port).collect(),
        overridable: overridable.into_iter().map(port).collect(),
        outputs: graph.outputs.iter().map(port).collect(),
        operators: counts.operators,
        weight_bytes: counts.weight_bytes,
        external_data: counts.external_data.into_iter().collect(),
        metadata: metadata::read(&model),
    })
}

/// The dense initialisers, and the values of the sparse ones.
fn initializers(graph: &proto::Graph) -> impl Iterator<Item = &proto::Tensor> {
    graph.initializers.iter().chain(graph.sparse_initializers.iter().map(|it| &it.values))
}

fn port(info: &proto::ValueInfo) -> Port {
    let error = match types::declared(info) {
        Ok(ty) => return Port::new(&info.name, &ty),
        Err(error) => error,
    };
    let tensor = types::tensor_of(info);
    let ty = match tensor {
        Some(tensor) => Some(types::element_name(tensor.data_type)),
        None => types::container(info).map(|kind| kind.into()),
    };
    let shaped = Type::declared(DType::U8, tensor.and_then(types::dims));
    Port { ty, obstacle: Some(error.to_string()), ..Port::new(&info.name, &shaped) }
}

#[derive(Default)]
struct Counts {
    operators: BTreeMap<String, usize>,
    weight_bytes: BTreeMap<String, u64>,
    external_data: BTreeSet<String>,
}

/// Decoding limits how deep graphs are nested, and so how deep these calls go.
impl Counts {
    fn graph(&mut self, graph: &proto::Graph) {
        initializers(graph).for_each(|tensor| self.tensor(tensor));
        self.nodes(&graph.nodes);
    }

    fn nodes(&mut self, nodes: &[proto::Node]) {
        for node in nodes {
            *self.operators.entry(qualified_name(node)).or_default() += 1;
            let tensors = node.attributes.iter().filter_map(|it| it.tensor.as_deref());
            tensors.for_each(|tensor| self.tensor(tensor));
            node.bodies().for_each(|body| self.graph(body));
        }
    }

    fn tensor(&mut self, tensor: &proto::Tensor) {
        let sizes = tensor.dims.iter().map(|&size| size.max(0) as u64);
        let bytes = match types::element_bits(tensor.data_type) {
            Some(bits) => sizes.fold(bits, u64::saturating_mul).div_ceil(8),
            None => tensor.string_data.iter().map(|text| text.len() as u64).sum(),
        };
        let total = self.weight_bytes.entry(types::element_name(tensor.data_type)).or_default();
        *total = total.saturating_add(bytes);
        let entries = tensor.external_data.iter().filter(|_| tensor.is_external);
        let locations = entries.filter(|entry| entry.key == "location");
        self.external_data.extend(locations.map(|entry| entry.value.clone()));
    }
}
