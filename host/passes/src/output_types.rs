//! Fills in what a model leaves undeclared about its outputs, without running it.
//!
//! The model is lowered at several sizes. An axis is a number if it is the same at all of them, and
//! has the name of an input's axis if it always follows that one.

use tenon_ir::{Dim, Graph, Name, TensorType, Type, ValueId};

use crate::constants::lowered_outputs;
use crate::freedom::Freedom;

/// The size of each free dimension in each trial, from its position among them. The large sizes
/// survive any common pooling. The first trial tells the dimensions apart.
const TRIALS: [fn(usize) -> usize; 5] = [|index| 64 * (index + 2), |_| 64, |_| 448, |_| 2, |_| 1];

/// Each dimension also gets the first of these that the model takes, to outgrow any window or stride.
const LONG_SIZES: [usize; 2] = [1 << 18, 1 << 12];

/// One lowering that succeeded.
struct Trial {
    sizes: Vec<usize>,
    outputs: Vec<Option<TensorType>>,
}

/// The type of each output: what the model declares, and what follows from its inputs' types. A
/// number takes the place of a declared name.
pub fn output_types(model: &Graph) -> Vec<Type> {
    let declared = Vec::from_iter(model.outputs.iter().map(|&output| model[output].ty.clone()));
    let dimensions = free_dimensions(model);
    let is_told = |dim: &Dim| match dim {
        Dim::Size(_) => true,
        Dim::Free(name) => dimensions.iter().any(|it| it.is_named && it.label == **name),
    };
    let is_whole = |ty: &Type| ty.dims().is_some_and(|dims| dims.iter().all(is_told));
    if model.opset.is_none() || declared.iter().all(is_whole) {
        return declared;
    }
    let mut model = model.clone();
    model.remove_dead_nodes();
    let needed = if dimensions.is_empty() { 1 } else { 2 };
    let plans = if dimensions.is_empty() { &TRIALS[..1] } else { &TRIALS };
    let usual = plans.iter().filter_map(|size| trial(&model, &dimensions, size));
    let long = (0..dimensions.len()).filter_map(|chosen| {
        let with = |long| trial(&model, &dimensions, |it| if it == chosen { long } else { 64 });
        LONG_SIZES.into_iter().find_map(with)
    });
    let trials = Vec::from_iter(usual.chain(long));
    let complete = |(output, declared): (usize, Type)| {
        let seen =
            trials.iter().filter_map(|it| Some((&it.sizes[..], it.outputs[output].as_ref()?)));
        let seen = Vec::from_iter(seen);
        if seen.len() < needed { declared } else { merge(declared, &seen, &dimensions) }
    };
    declared.into_iter().enumerate().map(complete).collect()
}

/// A free dimension of the inputs.
struct Dimension {
    label: String,
    is_named: bool,
}

fn free_dimensions(model: &Graph) -> Vec<Dimension> {
    let mut dimensions = Vec::<Dimension>::new();
    for &input in &model.inputs {
        for (axis, dim) in model[input].ty.dims().unwrap_or_default().iter().enumerate() {
            let label = Freedom::label(model, input, axis);
            if let Dim::Free(name) = dim
                && dimensions.iter().all(|known| known.label != label)
            {
                dimensions.push(Dimension { label, is_named: !name.is_empty() });
            }
        }
    }
    dimensions
}

fn trial(model: &Graph, dimensions: &[Dimension], size: impl Fn(usize) -> usize) -> Option<Trial> {
    let sizes = Vec::from_iter((0..dimensions.len()).map(size));
    let typed = |&input: &ValueId| {
        let ty = &model[input].ty;
        let size = |(axis, dim)| match dim {
            Dim::Size(size) => Some(size),
            Dim::Free(_) => {
                let label = Freedom::label(model, input, axis);
                Some(sizes[dimensions.iter().position(|it| it.label == label)?])
            }
        };
        let shape = ty.dims()?.into_iter().enumerate().map(size).collect::<Option<Vec<_>>>()?;
        Some(TensorType::new(ty.dtype()?, shape)).filter(|ty| ty.check_limits().is_ok())
    };
    let outputs = lowered_outputs(model, model.inputs.iter().map(typed)).ok()?;
    Some(Trial { sizes, outputs })
}

/// Adds to a declared type what holds for all that were `seen`, each with its trial's sizes.
fn merge(declared: Type, seen: &[(&[usize], &TensorType)], dimensions: &[Dimension]) -> Type {
    let first = seen[0].1;
    let dims = declared.dims().unwrap_or_else(|| vec![Dim::Free("".into()); first.rank()]);
    if seen.iter().any(|(_, ty)| ty.rank() != dims.len()) {
        return Type::declared(declared.dtype().unwrap_or(first.dtype), declared.dims());
    }
    let followed = |axis: usize| -> Option<Name> {
        let follows =
            |&index: &usize| seen.iter().all(|(sizes, ty)| ty.shape[axis] == sizes[index]);
        match Vec::from_iter((0..dimensions.len()).filter(follows))[..] {
            [only] if dimensions[only].is_named => Some(dimensions[only].label.as_str().into()),
            _ => None,
        }
    };
    let complete = |(axis, dim): (usize, Dim)| match dim {
        Dim::Free(_) if seen.iter().all(|(_, ty)| ty.shape[axis] == first.shape[axis]) => {
            Dim::Size(first.shape[axis])
        }
        Dim::Free(name) if name.is_empty() => Dim::Free(followed(axis).unwrap_or(name)),
        dim => dim,
    };
    let dims = dims.into_iter().enumerate().map(complete).collect();
    Type::declared(declared.dtype().unwrap_or(first.dtype), Some(dims))
}
