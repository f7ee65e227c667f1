//! What a model's file holds, whether or not Tenon can run it.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use serde::Serialize;
use tenon_ir::{Dim, Graph, Type, text};
use tenon_plugin_api::Result;

use crate::disk::{Access, FileError, in_file};
use crate::metadata::{self, Metadata};
use crate::model::map_model;
use crate::{Format, bundle, onnx};

/// The facts about a model that need no operator to be understood.
#[derive(Serialize)]
pub struct Outline {
    /// How it is stored.
    pub format: Format,
    /// The version of ONNX's file format.
    pub ir_version: Option<i64>,
    /// The version of each domain that it imports. The default domain is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    /// The inputs that every run gives.
    pub inputs: Vec<Port>,
    /// The inputs that have an initialiser, which a run may override.
    pub overridable: Vec<Port>,
    /// The outputs.
    pub outputs: Vec<Port>,
    /// How many nodes have each operator, in the graph, its bodies and the model's functions.
    pub operators: BTreeMap<String, usize>,
    /// The bytes of the constants, by element type.
    pub weight_bytes: BTreeMap<String, u64>,
    /// The files that it names for external data.
    pub external_data: Vec<String>,
    /// What it says about itself.
    pub metadata: Metadata,
}

/// An input or an output.
#[derive(Serialize)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its element type, such as `f32` or `string`, or its kind if it is no tensor.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// Its axes, if their number is known.
    pub shape: Option<Vec<Axis>>,
    /// Why Tenon cannot take or give it.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

/// The size of an axis.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Axis {
    /// A number.
    Fixed(usize),
    /// A free size, and its name if it has one.
    Free(Option<String>),
}

impl From<Dim> for Axis {
    fn from(dim: Dim) -> Self {
        match dim {
            Dim::Size(size) => Self::Fixed(size),
            Dim::Free(name) => Self::Free((!name.is_empty()).then(|| name.to_string())),
        }
    }
}

impl Port {
    /// The port of a tensor.
    pub fn new(name: &str, ty: &Type) -> Self {
        Self {
            name: name.into(),
            ty: ty.dtype().map(|dtype| dtype.name().into()),
            shape: ty.dims().map(|dims| dims.into_iter().map(Axis::from).collect()),
            obstacle: None,
        }
    }
}

impl Outline {
    /// Reads an ONNX file, a text graph or a bundle. It opens no external data.
    pub fn read(path: &Path, access: Access) -> Result<Self, FileError> {
        in_file(path, || Self::from_bytes(map_model(path, access)?))
    }

    /// Like [`read`](Self::read), for a model in memory.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        Ok(match Format::of(&bytes) {
            Format::Onnx => onnx::outline(bytes)?,
            Format::Text => {
                let text = str::from_utf8(&bytes)?;
                Self::of(&text::parse(text)?, Format::Text, metadata::from_comment(text))
            }
            Format::Bundle => {
                let bundle = bundle::read(&bytes)?;
                Self::of(&bundle.graph, Format::Bundle, bundle.metadata)
            }
        })
    }

    fn of(graph: &Graph, format: Format, metadata: Metadata) -> Self {
        let (mut operators, mut weight_bytes) = (BTreeMap::new(), BTreeMap::new());
        for node in graph.with_bodies().flat_map(Graph::nodes) {
            *operators.entry(node.op.to_string()).or_default() += 1;
        }
        for tensor in graph.constants() {
            *weight_bytes.entry(tensor.dtype().name().into()).or_default() +=
                tensor.ty().byte_size() as u64;
        }
        let outputs = graph.output_names.iter().zip(&graph.outputs);
        Self {
            format,
            ir_version: None,
            opsets: graph.opset.iter().map(|&opset| ("ai.onnx".into(), opset.into())).collect(),
            inputs: graph
                .inputs
                .iter()
                .map(|&it| Port::new(&graph[it].name, &graph[it].ty))
                .collect(),
            overridable: Vec::new(),
            outputs: outputs.map(|(name, &it)| Port::new(name, &graph[it].ty)).collect(),
            operators,
            weight_bytes,
            external_data: Vec::new(),
            metadata,
        }
    }
}
