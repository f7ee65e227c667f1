//! What a model says about itself, which has no part in what it computes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How the comment starts that holds a text graph's metadata.
const COMMENT: &str = "# metadata: ";

/// A model's documentation and its author's own keys and values, such as the names of its classes.
/// Every file that Tenon makes from the model carries them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote the model.
    #[serde(skip_serializing_if = "is_default")]
    pub producer_name: String,
    /// That program's version.
    #[serde(skip_serializing_if = "is_default")]
    pub producer_version: String,
    /// The model's namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    /// The model's own version.
    #[serde(skip_serializing_if = "is_default")]
    pub version: i64,
    /// The notes on the model as a whole.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Notes,
    /// The name of its graph.
    #[serde(skip_serializing_if = "is_default")]
    pub graph_name: String,
    /// The notes on its graph.
    #[serde(skip_serializing_if = "is_default")]
    pub graph: Notes,
    /// The notes on inputs, outputs and initialisers, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub values: BTreeMap<String, Notes>,
    /// The notes on nodes, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes: BTreeMap<String, Notes>,
}

/// ONNX's `doc_string` and `metadata_props` of one part of a model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Notes {
    /// Its documentation.
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    /// Its keys and values, in the file's order.
    #[serde(skip_serializing_if = "is_default")]
    pub properties: Vec<(String, String)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Metadata {
    /// Whether the model says nothing about itself.
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

/// The line to put after a text graph. It is a comment, so that any reader of the format takes it.
pub(crate) fn to_comment(metadata: &Metadata) -> serde_json::Result<String> {
    if metadata.is_empty() {
        return Ok(String::new());
    }
    Ok(format!("{COMMENT}{}\n", serde_json::to_string(metadata)?))
}

/// The metadata in a text graph. A comment that starts alike but holds none is only a comment.
pub(crate) fn from_comment(text: &str) -> Metadata {
    let mut comments = text.lines().rev().filter_map(|line| line.strip_prefix(COMMENT));
    comments.find_map(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}
