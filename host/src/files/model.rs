//! Opens a model, whichever format it is in.

use std::path::Path;

use tenon_ir::{Graph, text};
use tenon_plugin_api::Result;

use super::{FileError, in_file, map_file};
use crate::onnx;

/// The graph in an ONNX file or a text graph. The contents tell them apart, not the name.
pub fn open_model(path: impl AsRef<Path>) -> Result<Graph, FileError> {
    let path = path.as_ref();
    in_file(path, || match map_file(path)? {
        bytes if text::is_text(&bytes) => open_text(str::from_utf8(&bytes)?),
        bytes => onnx::import_file(bytes, Some(path)),
    })
}

fn open_text(text: &str) -> Result<Graph> {
    let mut graph = text::parse(text)?;
    onnx::check_support(&graph)?;
    tenon_ops::infer_types(&mut graph)?;
    Ok(graph)
}
