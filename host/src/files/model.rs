//! Opens a model, whichever format it is in.

use std::path::Path;

use tenon_ir::{Graph, text};
use tenon_plugin_api::Result;

use super::{FileError, in_file, map_file};
use crate::onnx::{self, Catalog, NoPlugins};

/// The graph in an ONNX file or a text graph. The contents tell them apart, not the name.
pub fn open_model(path: impl AsRef<Path>) -> Result<Graph, FileError> {
    open_model_with(path, &NoPlugins)
}

/// Like [`open_model`], with the custom operators of a catalog, such as the plugin registry. Only
/// the libraries of those that the model uses are loaded.
pub fn open_model_with(path: impl AsRef<Path>, catalog: &dyn Catalog) -> Result<Graph, FileError> {
    let path = path.as_ref();
    in_file(path, || match map_file(path)? {
        bytes if text::is_text(&bytes) => open_text(str::from_utf8(&bytes)?, catalog),
        bytes => onnx::import_file(bytes, Some(path), catalog),
    })
}

fn open_text(text: &str, catalog: &dyn Catalog) -> Result<Graph> {
    let mut graph = text::parse(text)?;
    onnx::check_support(&graph, catalog)?;
    onnx::bind(&mut graph, catalog)?;
    tenon_ops::infer_types(&mut graph)?;
    Ok(graph)
}
