//! Reads tensors from whichever kind of file a user has, and gives them a model's names.

use std::fs;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tenon_ir::{DType, Graph, Tensor, TensorType};
use tenon_plugin_api::{Result, bail, ensure, error};

use crate::disk::{Access, FileError, in_file, map_file, open_regular};
use crate::{NamedTensors, foreign, npy, onnx, read_npz};

/// What `numpy.savez` calls the first array that it is given without a name.
const NUMPY_UNNAMED: &str = "arr_0";

/// The inputs or the outputs of a model.
pub struct Ports<'a> {
    /// `input` or `output`, which also starts the names of the files in a `test_data_set` folder.
    role: &'static str,
    names: Vec<&'a str>,
}

impl<'a> Ports<'a> {
    /// A model's inputs.
    pub fn inputs(graph: &'a Graph) -> Self {
        Self { role: "input", names: graph.inputs.iter().map(|&it| &*graph[it].name).collect() }
    }

    /// A model's outputs.
    pub fn outputs(graph: &'a Graph) -> Self {
        Self { role: "output", names: graph.output_names.iter().map(|name| &**name).collect() }
    }

    /// The name for an array that has none.
    fn only(&self) -> Result<String> {
        match &self.names[..] {
            [name] => Ok(name.to_string()),
            [] => bail!("holds an array, but the model has no {}", self.role),
            names => bail!(
                "its array has no name, and the model has the {}s `{}`: say which with NAME=FILE",
                self.role,
                names.join("`, `")
            ),
        }
    }
}

/// A file of tensors, or a folder of ONNX's test data.
#[derive(Clone, Debug)]
pub struct TensorSource {
    /// The port that the user says it is for.
    pub name: Option<String>,
    /// Where it is.
    pub path: PathBuf,
}

/// Reads `FILE` or `NAME=FILE`. Either part may hold a `=`, so a file that exists decides.
impl From<PathBuf> for TensorSource {
    fn from(whole: PathBuf) -> Self {
        let text = whole.to_str().filter(|_| !whole.exists()).unwrap_or_default();
        let splits = text
            .match_indices('=')
            .map(|(at, _)| Self { name: Some(text[..at].into()), path: text[at + 1..].into() });
        let found = splits.clone().find(|it| it.path.exists()).or_else(|| splits.clone().next());
        found.unwrap_or_else(|| Self { name: None, path: whole.clone() })
    }
}

impl TensorSource {
    /// Its tensors, under the names of the ports that they are for.
    pub fn read(&self, ports: &Ports) -> Result<NamedTensors, FileError> {
        let tensors = match self.path.is_dir() {
            true => read_test_data(&self.path, ports)?,
            false => read_file(&self.path)?,
        };
        in_file(&self.path, || match (&self.name, &tensors[..]) {
            (Some(name), [(_, only)]) => Ok(vec![(name.clone(), only.clone())]),
            (Some(name), _) => {
                let found = tensors.iter().find(|(own, _)| own == name).cloned();
                let count = tensors.len();
                Ok(vec![found.ok_or_else(|| error!("none of its {count} arrays is `{name}`"))?])
            }
            (None, [(own, only)])
                if ["", NUMPY_UNNAMED].contains(&&**own) && !ports.names.contains(&&**own) =>
            {
                Ok(vec![(ports.only()?, only.clone())])
            }
            (None, _) => Ok(tensors.clone()),
        })
    }

    /// The files that it stands for.
    pub fn files(&self) -> Vec<PathBuf> {
        match fs::read_dir(&self.path) {
            Ok(entries) => (entries.flatten().map(|entry| entry.path()))
                .filter(|path| path.extension().is_some_and(|it| it == "pb"))
                .collect(),
            Err(_) => vec![self.path.clone()],
        }
    }
}

/// The contents tell the formats apart. ONNX's `TensorProto` has no signature, so it is the rest.
fn read_file(path: &Path) -> Result<NamedTensors, FileError> {
    let mut head = Vec::new();
    in_file(path, || Ok(open_regular(path)?.take(64).read_to_end(&mut head)?))?;
    // A safetensors file starts with a length, which may spell the same letters.
    if head.starts_with(b"PK") && !foreign::is_safetensors(&head) {
        return read_npz(path);
    }
    in_file(path, || {
        if head.starts_with(npy::MAGIC) {
            let mut file = open_regular(path)?;
            let size = file.seek(std::io::SeekFrom::End(0))?;
            file.rewind()?;
            return Ok(vec![(String::new(), npy::read(&mut BufReader::new(file), size)?)]);
        }
        if foreign::is_safetensors(&head) {
            return read_safetensors(&map_file(path, Access::Private)?);
        }
        ensure!(!foreign::is_lfs_pointer(&head), "is a Git LFS pointer: run `git lfs pull`");
        let tensor = onnx::read_tensor(map_file(path, Access::Private)?, path)?;
        let kinds = "`.npz`, `.npy`, safetensors or ONNX's `TensorProto`";
        Ok(vec![tensor.ok_or_else(|| error!("is cut short, or is none of {kinds}"))?])
    })
}

/// The files `input_N.pb` or `output_N.pb`. As in ONNX's test runner, each is for the port at its
/// position, unless it has the name of a port.
fn read_test_data(folder: &Path, ports: &Ports) -> Result<NamedTensors, FileError> {
    let Ports { role, names } = ports;
    let file = |index| folder.join(format!("{role}_{index}.pb"));
    let mut tensors = NamedTensors::new();
    for (index, path) in (0..).map(file).take_while(|path| path.exists()).enumerate() {
        for (own, tensor) in read_file(&path)? {
            let name = names.iter().find(|name| **name == own).or(names.get(index));
            let count = names.len();
            let extra = || error!("is for no {role}: the model has only {count}");
            tensors.push((in_file(&path, || name.ok_or_else(extra))?.to_string(), tensor));
        }
    }
    in_file(folder, || {
        let is_enough = !tensors.is_empty() || names.is_empty();
        ensure!(is_enough, "has no `{role}_0.pb`, as a folder such as `test_data_set_0` has");
        Ok(tensors)
    })
}

fn read_safetensors(bytes: &[u8]) -> Result<NamedTensors> {
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| error!("is a damaged safetensors file ({error})"))?;
    let mut views = file.tensors();
    views.sort_by(|a, b| a.0.cmp(&b.0));
    let read = |(name, view): (String, TensorView)| match copy_of(&view) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.context(format_args!("array `{name}`"))),
    };
    views.into_iter().map(read).collect()
}

fn copy_of(view: &TensorView) -> Result<Tensor> {
    let dtype = match view.dtype() {
        Dtype::BOOL => DType::BOOL,
        Dtype::U8 => DType::U8,
        Dtype::U16 => DType::U16,
        Dtype::U32 => DType::U32,
        Dtype::U64 => DType::U64,
        Dtype::I8 => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        other => bail!("element type {other:?} is not supported"),
    };
    let ty = TensorType::new(dtype, view.shape());
    ty.check_limits()?;
    if dtype == DType::BOOL {
        let truths = Vec::from_iter(view.data().iter().map(|&byte| u8::from(byte != 0)));
        return Tensor::from_bytes(ty, &truths);
    }
    Tensor::from_bytes(ty, view.data())
}
