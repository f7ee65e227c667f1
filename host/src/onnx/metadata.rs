//! What an ONNX file says about itself.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;

use crate::files::{FileError, in_file, map_file};

/// The fields of a model that have no part in what it computes.
#[derive(Clone, Message)]
pub struct Metadata {
    /// The program that wrote it.
    #[prost(string, tag = "2")]
    pub producer_name: String,
    /// Its namespace.
    #[prost(string, tag = "4")]
    pub domain: String,
    /// Its own version.
    #[prost(int64, tag = "5")]
    pub version: i64,
    /// Its documentation.
    #[prost(string, tag = "6")]
    pub description: String,
    /// Its author's own keys and values.
    #[prost(btree_map = "string, string", tag = "14")]
    pub properties: BTreeMap<String, String>,
}

impl Metadata {
    /// That of a model in memory. Other formats than ONNX have none.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::decode(bytes).unwrap_or_default()
    }

    /// That of a model's file.
    pub fn of_file(path: &Path) -> Result<Self, FileError> {
        in_file(path, || Ok(Self::of_bytes(&map_file(path)?)))
    }
}
