//! Opens a model, whichever format it is in.

use std::path::Path;

use bytes::Bytes;
use tenon_ir::{Graph, text};
use tenon_plugin_api::Result;

use super::{FileError, Recipe, bundle, in_file, map_file};
use crate::onnx::{self, Catalog, NoPlugins};

/// A model as a file gives it.
pub struct Model {
    /// What it computes.
    pub graph: Graph,
    /// How it is to be run, if it is a bundle.
    pub(crate) recipe: Option<Recipe>,
}

impl Model {
    /// Opens an ONNX file, a text graph or a bundle. The contents tell them apart, not the name.
    ///
    /// Custom operators come from a catalog, such as the plugin registry. Only the libraries of
    /// those that the model uses are loaded.
    pub fn open(path: impl AsRef<Path>, catalog: &dyn Catalog) -> Result<Self, FileError> {
        let path = path.as_ref();
        in_file(path, || Self::read(map_file(path)?, Some(path), catalog))
    }

    /// Like [`open`](Self::open), for a model in memory, which cannot have external data.
    pub fn from_bytes(bytes: Vec<u8>, catalog: &dyn Catalog) -> Result<Self, FileError> {
        in_file("the model's bytes".as_ref(), || Self::read(bytes.into(), None, catalog))
    }

    fn read(bytes: Bytes, path: Option<&Path>, catalog: &dyn Catalog) -> Result<Self> {
        let (mut graph, recipe) = if bundle::is_bundle(&bytes) {
            bundle::read(&bytes).map(|(graph, recipe)| (graph, Some(recipe)))?
        } else if text::is_text(&bytes) {
            (text::parse(str::from_utf8(&bytes)?)?, None)
        } else {
            return Ok(onnx::import_file(bytes, path, catalog)?.into());
        };
        onnx::check_support(&graph, catalog)?;
        onnx::bind(&mut graph, catalog)?;
        tenon_ops::infer_types(&mut graph)?;
        Ok(Self { graph, recipe })
    }
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self { graph, recipe: None }
    }
}

/// The graph of a [`Model`] that has no custom operators.
pub fn open_model(path: impl AsRef<Path>) -> Result<Graph, FileError> {
    open_model_with(path, &NoPlugins)
}

/// The graph of a [`Model`].
pub fn open_model_with(path: impl AsRef<Path>, catalog: &dyn Catalog) -> Result<Graph, FileError> {
    Ok(Model::open(path, catalog)?.graph)
}
