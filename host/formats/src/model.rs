//! Opens a model, whichever format it is in, and writes one as text.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::Serialize;
use tenon_ir::{Graph, text};
use tenon_plugin_api::Result;

use crate::bundle::{self, Recipe};
use crate::disk::{Access, FileError, in_file, map_file, open_regular, write_atomically};
use crate::metadata::{self, Metadata};
use crate::onnx::{self, Catalog, Location, NoPlugins};
use crate::{Interface, foreign};

/// How much of a file is enough to tell its format.
const HEAD_BYTES: u64 = 64 << 10;

/// A model as a file gives it.
pub struct Model {
    /// What it computes.
    pub graph: Graph,
    /// What it says about itself.
    pub metadata: Metadata,
    /// What it declares about its inputs and outputs besides their types.
    pub interface: Interface,
    /// How it was stored.
    pub format: Format,
    /// The files that hold its external data, relative to its folder.
    pub external_data: Vec<PathBuf>,
    /// How it is to be run, if it is a bundle.
    pub recipe: Option<Recipe>,
}

/// The ways in which a model can be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// ONNX's protocol buffer.
    Onnx,
    /// A text graph.
    Text,
    /// A bundle.
    Bundle,
}

impl Format {
    /// The contents tell formats apart, not the name. ONNX has no signature, so it is the rest.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        match bytes {
            _ if bundle::is_bundle(bytes) => Self::Bundle,
            _ if text::is_text(bytes) => Self::Text,
            _ => Self::Onnx,
        }
    }
}

impl Model {
    /// Opens an ONNX file, a text graph or a bundle.
    ///
    /// Custom operators come from a catalog, such as the plugin registry. Only the libraries of
    /// those that the model uses are loaded.
    pub fn open(
        path: impl AsRef<Path>,
        access: Access,
        catalog: &dyn Catalog,
    ) -> Result<Self, FileError> {
        let path = path.as_ref();
        in_file(path, || {
            Self::read(map_model(path, access)?, Some((Location::File(path), access)), catalog)
        })
    }

    /// Like [`open`](Self::open), for a model whose external data is in `folder`.
    pub fn open_in(
        path: &Path,
        (folder, access): (&Path, Access),
        catalog: &dyn Catalog,
    ) -> Result<Self, FileError> {
        let location = Some((Location::Folder(folder), access));
        in_file(path, || Self::read(map_model(path, access)?, location, catalog))
    }

    /// Like [`open`](Self::open), for a model in memory, which cannot have external data.
    pub fn from_bytes(bytes: Vec<u8>, catalog: &dyn Catalog) -> Result<Self, FileError> {
        in_file("the model's bytes".as_ref(), || Self::read(bytes.into(), None, catalog))
    }

    /// Like [`from_bytes`](Self::from_bytes), for a model whose external data is in `folder`.
    pub fn from_bytes_in(
        bytes: Vec<u8>,
        (folder, access): (&Path, Access),
        catalog: &dyn Catalog,
    ) -> Result<Self, FileError> {
        let location = Some((Location::Folder(folder), access));
        in_file("the model's bytes".as_ref(), || Self::read(bytes.into(), location, catalog))
    }

    fn read(bytes: Bytes, file: Option<(Location, Access)>, catalog: &dyn Catalog) -> Result<Self> {
        let format = Format::of(&bytes);
        let (mut graph, metadata, recipe) = match format {
            Format::Onnx => {
                let onnx::Imported { graph, metadata, interface, external_data } =
                    onnx::import(bytes, file, catalog)?;
                return Ok(Self {
                    graph,
                    metadata,
                    interface,
                    format,
                    external_data,
                    recipe: None,
                });
            }
            Format::Text => {
                let text = str::from_utf8(&bytes)?;
                (text::parse(text)?, metadata::from_comment(text), None)
            }
            Format::Bundle => {
                let bundle::Bundle { graph, metadata, recipe } = bundle::read(&bytes)?;
                (graph, metadata, Some(recipe))
            }
        };
        onnx::check_support(&graph, catalog)?;
        onnx::bind(&mut graph, catalog)?;
        tenon_ops::infer_types(&mut graph)?;
        let (interface, external_data) = Default::default();
        Ok(Self { graph, metadata, interface, format, external_data, recipe })
    }

    /// Every file that it was read from, if it was opened from `path`.
    pub fn files(&self, path: &Path) -> Vec<PathBuf> {
        let external = self.external_data.iter().map(|location| path.with_file_name(location));
        std::iter::once(path.into()).chain(external).collect()
    }
}

/// The bytes of a model's file. A huge file of another kind is refused before it is copied.
pub(crate) fn map_model(path: &Path, access: Access) -> Result<Bytes> {
    let (file, mut head) = (open_regular(path)?, Vec::new());
    (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
    if Format::of(&head) == Format::Onnx {
        foreign::refuse(&head)?;
        onnx::check_size(file.metadata()?.len())?;
    }
    map_file(path, access)
}

/// The graph of a [`Model`] that has no custom operators.
pub fn open_model(path: impl AsRef<Path>) -> Result<Graph, FileError> {
    open_model_with(path, &NoPlugins)
}

/// The graph of a [`Model`].
pub fn open_model_with(path: impl AsRef<Path>, catalog: &dyn Catalog) -> Result<Graph, FileError> {
    Ok(Model::open(path, Access::Private, catalog)?.graph)
}

/// Writes a text graph that reads back exactly, atomically.
pub fn write_text(graph: &Graph, metadata: &Metadata, path: &Path) -> Result<(), FileError> {
    write_atomically(path, |file| Ok(write!(file, "{graph}{}", metadata::to_comment(metadata)?)?))
}
