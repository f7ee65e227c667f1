//! Opens a model as its Python settings say, and chooses its backends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tenon::{Choices, Device, FileError, Result, Rule, Tensor};
use tenon_formats::disk::refuse_input;
use tenon_formats::{Access, Model, Outline, onnx, replace_initializer};
use tenon_manager::{Need, Registry, Services};
use tenon_passes::{Folder, PassContext, simplify};
use tenon_runtime::{SessionOptions, check_dimension, fix_sizes};

use crate::errors::{InvalidArgument, InvalidProtobuf, NoSuchFile, raise};

/// A model's contents, or its file.
#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// The attributes of `Settings`, in `tenon/options.py`.
#[derive(FromPyObject)]
pub struct Settings {
    backends: Option<Vec<String>>,
    place: Vec<String>,
    options: Vec<String>,
    strict: bool,
    precision: Option<String>,
    tune: Option<f64>,
    threads: usize,
    opt_level: Option<u8>,
    plugin_dirs: Vec<PathBuf>,
    map_weights: bool,
    trust_bundle: bool,
    processor_only: bool,
    data_folder: Option<PathBuf>,
    sizes: Vec<(String, usize)>,
}

impl Settings {
    fn choices(&self) -> Result<Choices, Box<dyn std::error::Error>> {
        let mut choices = Choices::default();
        choices.rules = self.place.iter().map(|it| it.parse::<Rule>()).collect::<Result<_, _>>()?;
        choices.tune = self.tune.map(Duration::try_from_secs_f64).transpose()?;
        (choices.backends, choices.options) = (self.backends.clone(), self.options.clone());
        (choices.strict, choices.precision) = (self.strict, self.precision.clone());
        choices.trust_bundle = self.trust_bundle;
        Ok(choices)
    }

    /// The model with these `initializers` in the place of its own, and how it is to be planned.
    pub fn open(
        &self,
        source: &Source,
        initializers: BTreeMap<String, Tensor>,
    ) -> PyResult<(Model, SessionOptions)> {
        let choices = self.choices().map_err(|why| InvalidArgument::new_err(why.to_string()))?;
        let mut registry = Registry::discover(&self.plugin_dirs).map_err(raise)?;
        if self.processor_only {
            registry = registry.defaulting_to(Device::Cpu);
        }
        let mut model = self.read(source, &registry).map_err(|why| unreadable(source, why))?;
        for (name, tensor) in initializers {
            // The caller's array may change later, and weights must not.
            let replace = |copy| replace_initializer(&mut model.graph, &name, copy);
            let replaced = tensor.detached().and_then(replace);
            replaced.map_err(|why| InvalidArgument::new_err(why.to_string()))?;
        }
        // As in ONNX Runtime, one set of options serves models that lack some of its dimensions.
        let mut sizes = self.sizes.clone();
        if let Some(&(_, size)) = sizes.iter().rfind(|(name, _)| name == "?") {
            model.interface.fix_question_marks(&mut model.graph, size);
        }
        sizes.retain(|(name, _)| check_dimension(&model.graph, name).is_ok());
        fix_sizes(&mut model.graph, &sizes).map_err(raise)?;

        let mut passes = PassContext::default();
        passes.opt_level = self.opt_level.unwrap_or(passes.opt_level);
        let plugins = (&registry, &Services::new(self.threads));
        let options = SessionOptions::for_model(&choices, &model, passes, plugins, Need::Run);
        Ok((model, options.map_err(raise)?))
    }

    fn read(&self, source: &Source, registry: &Registry) -> Result<Model, FileError> {
        let access = if self.map_weights { Access::Shared } else { Access::Private };
        match (source, &self.data_folder) {
            (Source::Path(path), None) => Model::open(path, access, registry),
            (Source::Path(path), Some(folder)) => Model::open_in(path, (folder, access), registry),
            (Source::Bytes(bytes), None) => Model::from_bytes(bytes.to_vec(), registry),
            (Source::Bytes(bytes), Some(folder)) => {
                Model::from_bytes_in(bytes.to_vec(), (folder, access), registry)
            }
        }
    }

    /// Writes the model as ONNX, after the passes that keep its operators and its free sizes.
    pub fn save_optimized(
        &self,
        (source, model): (&Source, &Model),
        passes: &PassContext,
        path: &Path,
    ) -> Result<()> {
        let mut files = match source {
            Source::Path(file) => model.files(file),
            Source::Bytes(_) => Vec::new(),
        };
        if let Some(folder) = &self.data_folder {
            files.extend(model.external_data.iter().map(|location| folder.join(location)));
        }
        refuse_input(path, files.clone())?;
        refuse_input(&onnx::weights_file(path), files)?;
        let mut graph = model.graph.clone();
        simplify(&mut graph, passes, &Folder::default())?;
        Ok(onnx::export(&graph, &model.metadata, path)?)
    }
}

/// Tells a file that is absent or damaged, which a program may fetch again, from one that is whole.
fn unreadable(source: &Source, error: FileError) -> PyErr {
    let is_damaged = match source {
        Source::Path(path) if !path.exists() => return NoSuchFile::new_err(error.to_string()),
        Source::Path(path) => Outline::read(path, Access::Private).is_err(),
        Source::Bytes(bytes) => Outline::from_bytes(bytes.to_vec()).is_err(),
    };
    if is_damaged { InvalidProtobuf::new_err(error.to_string()) } else { raise(error) }
}
