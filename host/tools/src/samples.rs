//! Seeded random inputs, for when the user gives no data.

use tenon_ir::{DType, Dim, Graph, Node, Tensor, TensorType, Value};
use tenon_ops::evaluate_node;
use tenon_plugin_api::ops::Cast;
use tenon_plugin_api::{Operator, error};
use tenon_runtime::{Result, order_inputs};

/// One tensor for each of a model's inputs, the same in every call. Floats lie between -1 and 1.
/// Integers are 0 or 1, which suits indices and masks.
///
/// `shapes` gives some inputs' shapes. A free dimension of any other takes the size that `shapes`
/// gives to its name, or else 1.
pub fn random_inputs(
    graph: &Graph,
    shapes: &[(String, Vec<usize>)],
) -> Result<Vec<(String, Tensor)>> {
    let inputs = graph.inputs.iter().map(|&input| &graph[input]);
    let given = |input: &Value| shapes.iter().rfind(|(name, _)| **name == *input.name);
    let bound: Vec<_> = inputs
        .clone()
        .filter_map(|input| Some(input.ty.dims()?.into_iter().zip(given(input)?.1.iter().copied())))
        .flatten()
        .collect();
    let mut random = fastrand::Rng::with_seed(0);
    let mut tensors = Vec::new();
    for input in inputs.clone() {
        let shape =
            given(input).map_or_else(|| fill_shape(input, &bound), |(_, s)| Ok(s.clone()))?;
        let ty = TensorType::new(input.ty.dtype().unwrap_or(DType::F32), shape);
        let tensor = random_tensor(ty, &mut random);
        let context =
            |error: tenon_plugin_api::Error| error.context(format!("input `{}`", input.name));
        tensors.push((input.name.to_string(), tensor.map_err(context)?));
    }
    // A shape for an input that does not exist is reported as a tensor for it would be.
    let strays = shapes.iter().filter(|(name, _)| !inputs.clone().any(|it| *it.name == **name));
    tensors.extend(strays.map(|(name, _)| (name.clone(), Tensor::scalar(0f32))));
    order_inputs(graph, &tensors)?;
    Ok(tensors)
}

fn fill_shape(Value { name, ty, .. }: &Value, bound: &[(Dim, usize)]) -> Result<Vec<usize>> {
    let unranked = || error!("input `{name}` has no declared rank: give it with --shape");
    let mut guessed = false;
    let size = |dim: Dim| match (&dim, bound.iter().find(|(other, _)| *other == dim)) {
        (Dim::Size(size), _) => *size,
        (Dim::Free(label), Some((_, size))) if !label.is_empty() => *size,
        _ => {
            guessed = true;
            1
        }
    };
    let shape: Vec<_> = ty.dims().ok_or_else(unranked)?.into_iter().map(size).collect();
    if guessed {
        tracing::warn!(
            "input `{name}` is {ty}: using {shape:?}; --size, --shape or --inputs changes that"
        );
    }
    Ok(shape)
}

fn random_tensor(ty: TensorType, random: &mut fastrand::Rng) -> tenon_plugin_api::Result<Tensor> {
    tensor_of(&ty, || match ty.dtype.is_float() {
        true => random.f32() * 2. - 1.,
        false => random.u8(0..2).into(),
    })
}

/// A tensor whose elements are the numbers that `next` gives.
pub(crate) fn tensor_of(
    ty: &TensorType,
    next: impl FnMut() -> f32,
) -> tenon_plugin_api::Result<Tensor> {
    let mut tensor = Tensor::zeros(ty.with_dtype(DType::F32))?;
    let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
    bytemuck::cast_slice_mut::<_, f32>(bytes).fill_with(next);
    let cast = Node { attrs: Cast { to: ty.dtype }.to_attrs(), ..Node::new(Cast::NAME, [], []) };
    Ok(evaluate_node(&cast, &[tensor])?.remove(0))
}
