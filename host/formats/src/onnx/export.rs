//! Writes a graph as an ONNX file.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use prost::Message;
use tenon_ir::Graph;
use tenon_plugin_api::{Result, ensure, error};

use super::import::MAX_FILE_BYTES;
use super::raise::raise;
use super::{encode, proto};
use crate::disk::{Draft, FileError, in_file};
use crate::metadata::Metadata;

/// Smaller tensors stay in the model's file, where shape inference can read them.
const MIN_EXTERNAL_BYTES: usize = 1024;

/// Each external tensor starts on a page, so that it can be mapped.
const EXTERNAL_ALIGNMENT: usize = 4096;

/// Writes a graph in either form as ONNX, atomically. The general form keeps its opset. If the
/// file would pass ONNX's limit of 2 GiB, the weights go to `PATH.data` beside it.
pub fn export(graph: &Graph, metadata: &Metadata, path: impl AsRef<Path>) -> Result<(), FileError> {
    export_within(graph, metadata, path.as_ref(), MAX_FILE_BYTES)
}

/// Where [`export`] puts the weights of a model that is too large to hold them.
pub fn weights_file(path: &Path) -> PathBuf {
    path.with_added_extension("data")
}

pub(super) fn export_within(
    graph: &Graph,
    metadata: &Metadata,
    path: &Path,
    limit: usize,
) -> Result<(), FileError> {
    let mut model = in_file(path, || model(graph))?;
    super::metadata::write(metadata, &mut model);
    let is_large = model.encoded_len() > limit;
    let weights =
        is_large.then(|| move_weights_out(&mut model, &weights_file(path))).transpose()?;
    let structure = Draft::write(path, |file| {
        ensure!(model.encoded_len() <= limit, "the graph is above 2 GiB even without its weights");
        Ok(file.write_all(&model.encode_to_vec())?)
    })?;
    // Both are written before either is replaced, since old weights would not fit a new graph.
    weights.into_iter().chain([structure]).try_for_each(Draft::commit)
}

fn model(graph: &Graph) -> Result<proto::Model> {
    tenon_ir::verify(graph)?;
    let Some(opset) = graph.opset else { return model(&raise(graph)?) };
    Ok(proto::Model {
        // Later versions add only element types that Tenon lacks, and older readers refuse them.
        ir_version: if opset <= 18 { 8 } else { 10 },
        producer_name: "tenon".into(),
        graph: Some(encode::model_graph(graph)?),
        opsets: opsets(graph, opset),
        ..Default::default()
    })
}

/// The default domain's version, and for each other domain the latest that an operator asks for.
fn opsets(graph: &Graph, opset: u32) -> Vec<proto::Opset> {
    let mut versions = BTreeMap::from([("", opset.into())]);
    for node in graph.with_bodies().flat_map(Graph::nodes) {
        if let Some((domain, _)) = node.op.split_once("::") {
            let version = versions.entry(domain).or_insert(1);
            *version = tenon_ops::definition(node).map_or(1, |it| it.version()).max(*version);
        }
    }
    let opset = |(domain, version): (&str, _)| proto::Opset { domain: domain.into(), version };
    versions.into_iter().map(opset).collect()
}

fn move_weights_out(model: &mut proto::Model, path: &Path) -> Result<Draft, FileError> {
    Draft::write(path, |file| {
        let location = path.file_name().and_then(|name| name.to_str());
        let location = location.ok_or_else(|| error!("its name is not UTF-8"))?;
        let mut graphs: Vec<_> = model.graph.iter_mut().collect();
        let mut offset = 0;
        while let Some(graph) = graphs.pop() {
            let attributes = graph.nodes.iter_mut().flat_map(|node| &mut node.attributes);
            graphs.extend(attributes.filter_map(|attribute| attribute.graph.as_deref_mut()));
            let tensors = graph.initializers.iter_mut();
            for tensor in tensors.filter(|tensor| tensor.raw_data.len() >= MIN_EXTERNAL_BYTES) {
                let data = std::mem::take(&mut tensor.raw_data);
                let padded = data.len().next_multiple_of(EXTERNAL_ALIGNMENT);
                file.write_all(&data)?;
                file.write_all(&[0; EXTERNAL_ALIGNMENT][..padded - data.len()])?;
                let entry = |key: &str, value| proto::Entry { key: key.into(), value };
                tensor.is_external = true;
                tensor.external_data = vec![
                    entry("location", location.into()),
                    entry("offset", offset.to_string()),
                    entry("length", data.len().to_string()),
                ];
                offset += padded;
            }
        }
        Ok(())
    })
}
