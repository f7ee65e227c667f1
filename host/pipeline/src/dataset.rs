//! Data sets: `.npz` files, cut into samples that each make one run of the model.

use std::fs;
use std::path::{Path, PathBuf};

use tenon_formats::{NamedTensors, in_file, read_npz};
use tenon_ir::{Dim, Graph, Tensor, Type};
use tenon_ops::elements;
use tenon_plugin_api::{Error, Result, ensure, error};
use tenon_runtime::order_inputs;

use crate::workspace::Key;
use crate::{config, language};

/// One run's worth of data.
#[derive(Clone)]
pub struct Sample {
    pub inputs: NamedTensors,
    /// The class of each row of the first output, if the set has labels.
    pub labels: Vec<i64>,
    /// The original model's outputs. They are empty until the file or `prepare` gives them.
    pub golden: Vec<Tensor>,
    /// Present if the model is judged by how well it predicts the sample's tokens.
    pub text: Option<Text>,
}

/// What is known of a language model's sample.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Text {
    /// Whether only the last positions of its outputs are compared.
    pub is_abridged: bool,
    /// The original's cross entropy, and how many tokens that covers. `prepare` gives them.
    pub loss: (f64, usize),
}

impl Sample {
    /// The part of a run's outputs that is compared with the golden ones.
    pub fn compared(&self, outputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        match self.text {
            Some(Text { is_abridged: true, .. }) => outputs.iter().map(language::abridge).collect(),
            _ => Ok(outputs),
        }
    }
}

pub fn in_sample(error: Error, index: usize) -> Error {
    error.context(format_args!("sample {index}"))
}

/// The files of a data set, in order of name.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".npz") && !name.starts_with('.')
    });
    paths.sort();
    Ok(paths)
}

/// The samples in a file or folder, each checked against the model. To some models a NaN is a
/// missing value, but no tool can learn from one.
pub fn load(
    path: &Path,
    config: &config::Dataset,
    model: &Graph,
    allows_nan: bool,
) -> Result<Vec<Sample>> {
    let (mut samples, limit) = (Vec::new(), config.limit.map_or(usize::MAX, usize::from));
    for file in files(path)? {
        if samples.len() < limit {
            let (arrays, room) = (read_npz(&file)?, limit - samples.len());
            samples.extend(in_file(&file, || {
                let mut own = cut(arrays, config, model)?;
                own.truncate(room);
                for (index, sample) in own.iter().enumerate().filter(|_| !allows_nan) {
                    refuse_nan(sample).map_err(|why| in_sample(why, index))?;
                }
                Ok(own)
            })?);
        }
    }
    ensure!(!samples.is_empty(), "{}: the data set has no sample", path.display());
    Ok(samples)
}

fn refuse_nan(sample: &Sample) -> Result<()> {
    for (name, tensor) in sample.inputs.iter().filter(|(_, it)| it.dtype().is_float()) {
        ensure!(!elements::<f32>(tensor).iter().any(|it| it.is_nan()), "`{name}` holds a NaN");
    }
    Ok(())
}

/// What the results on these samples depend on.
pub fn key(samples: &[Sample]) -> Key {
    let tensors = samples.iter().flat_map(|it| it.inputs.iter().map(|it| &it.1).chain(&it.golden));
    let labels: Vec<_> = samples.iter().map(|sample| (&sample.labels, sample.text)).collect();
    Key::of_tensors(tensors).and(labels)
}

fn cut(mut arrays: NamedTensors, config: &config::Dataset, model: &Graph) -> Result<Vec<Sample>> {
    let mut take = |name: &str| {
        let is_input = model.inputs.iter().any(|&input| &*model[input].name == name);
        let at = arrays.iter().position(|(own, _)| own == name && !is_input)?;
        Some(arrays.remove(at).1)
    };
    let labels = config.labels.as_ref().map(|name| match take(name) {
        Some(labels) if labels.dtype().is_integer() => Ok(elements::<i64>(&labels)),
        Some(labels) => Err(error!("the labels `{name}` are {}, not integers", labels.ty())),
        None => Err(error!("it has no labels `{name}`")),
    });
    let labels = labels.transpose()?.unwrap_or_default();
    let golden: Vec<_> = model.output_names.iter().filter_map(|name| take(name)).collect();
    let is_whole = golden.is_empty() || golden.len() == model.outputs.len();
    ensure!(is_whole, "it has some of the model's outputs: give all or none");

    language::batch_tokens(&mut arrays, model)?;
    let declared = |name: &str| model.inputs.iter().find(|&&input| &*model[input].name == name);
    let batch = config.batch.map_or(1, usize::from);
    let pieces = |(name, array): &(String, Tensor)| {
        shape_of_piece(&model[*declared(name)?].ty, array, batch)
    };
    let shapes = arrays.iter().map(pieces).collect::<Option<Vec<_>>>();
    let shapes =
        shapes.filter(|all| config.split != Some(false) && all.iter().all(|it| it.0 == all[0].0));
    let whole = || arrays.iter().map(|(_, array)| (1, array.shape().to_vec())).collect();
    let shapes: Vec<_> = shapes.unwrap_or_else(whole);
    let count = shapes.first().map_or(1, |&(count, _)| count);
    if count == 0 {
        return Ok(Vec::new());
    }

    let is_even =
        labels.len().is_multiple_of(count) && labels.is_empty() == config.labels.is_none();
    ensure!(is_even, "it has {} labels for {count} samples", labels.len());
    let sample = |index: usize| {
        let input = |((name, array), (_, shape)): (&(String, Tensor), &(_, Vec<usize>))| {
            Ok((name.clone(), piece(array, shape, index)?))
        };
        let mut inputs = arrays.iter().zip(&shapes).map(input).collect::<Result<NamedTensors>>()?;
        language::complete(&mut inputs, model)?;
        let ordered = order_inputs(model, &inputs)?;
        let output = |array: &Tensor| match array.shape() {
            shape if count == 1 => piece(array, shape, 0),
            [rows, rest @ ..] if rows.is_multiple_of(count) => {
                piece(array, &[&[rows / count], rest].concat(), index)
            }
            _ => Err(error!("the output {} does not divide into {count} samples", array.ty())),
        };
        let rows = labels.len() / count;
        Ok(Sample {
            inputs: model
                .inputs
                .iter()
                .map(|&it| model[it].name.to_string())
                .zip(ordered)
                .collect(),
            labels: labels[index * rows..][..rows].to_vec(),
            golden: golden.iter().map(output).collect::<Result<_>>()?,
            text: None,
        })
    };
    (0..count).map(sample).collect()
}

/// How many samples an array holds for an input, and the shape of each. They lie along an extra
/// first axis, or along the input's own.
fn shape_of_piece(ty: &Type, array: &Tensor, batch: usize) -> Option<(usize, Vec<usize>)> {
    let (dims, (&rows, rest)) = (ty.dims()?, array.shape().split_first()?);
    let size = match dims.first() {
        _ if dims.len() == rest.len() => return Some((rows, rest.to_vec())),
        Some(&Dim::Size(size)) => size,
        _ => batch,
    };
    (size > 0 && rows.is_multiple_of(size)).then(|| (rows / size, [&[size], rest].concat()))
}

fn piece(array: &Tensor, shape: &[usize], index: usize) -> Result<Tensor> {
    let ty = array.ty().with_shape(shape);
    let bytes = &array.bytes()[index * ty.byte_size()..][..ty.byte_size()];
    Tensor::from_bytes(ty, bytes)
}
