//! Language models: the inputs that follow from a sample's tokens, and how well logits predict them.
//!
//! Ports are known by the names that Hugging Face's exporters and GenAI's model builder give them.

use tenon_formats::NamedTensors;
use tenon_ir::{Dim, Graph, Tensor, TensorType, Value, ValueId};
use tenon_ops::elements;
use tenon_plugin_api::{Result, bail, ensure, error};

use crate::model::int;

const TOKENS: &str = "input_ids";
const MASK: &str = "attention_mask";
const POSITIONS: &str = "position_ids";

/// How many of a sample's last positions are compared with golden outputs. The logits of every
/// position would take 200 kB for a token.
const COMPARED_POSITIONS: usize = 16;

fn is_cache(input: &Value) -> bool {
    input.name.starts_with("past") && input.ty.dtype().is_some_and(|it| it.is_float())
}

/// Whether a model takes tokens, and caches of the keys and the values before them.
pub fn is_decoder(graph: &Graph) -> bool {
    let mut inputs = graph.inputs.iter().map(|&input| &graph[input]);
    inputs.clone().any(is_cache) && inputs.any(|input| &*input.name == TOKENS)
}

fn find<'a>(inputs: &'a NamedTensors, name: &str) -> Option<&'a Tensor> {
    inputs.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor)
}

/// Makes a plain list of tokens the one row of a batch.
pub fn batch_tokens(arrays: &mut NamedTensors, graph: &Graph) -> Result<()> {
    let is_matrix = |name: &str| {
        let mut inputs = graph.inputs.iter().map(|&input| &graph[input]);
        inputs.any(|it| &*it.name == name && it.ty.dims().is_some_and(|dims| dims.len() == 2))
    };
    for (name, array) in arrays.iter_mut().filter(|(name, _)| name == TOKENS) {
        if let (&[length], true) = (array.shape(), is_matrix(name)) {
            *array = array.reshaped([1, length])?;
        }
    }
    Ok(())
}

/// Adds the inputs that a sample lacks, as they are for a prompt: empty caches, a mask of ones, and
/// positions from 0.
pub fn complete(inputs: &mut NamedTensors, graph: &Graph) -> Result<()> {
    let Some(&[rows, length]) = find(inputs, TOKENS).map(Tensor::shape) else { return Ok(()) };
    ensure!(length > 0, "`{TOKENS}` has no token");
    // What goes with a past that is given cannot be guessed.
    if graph
        .inputs
        .iter()
        .any(|&it| is_cache(&graph[it]) && find(inputs, &graph[it].name).is_some())
    {
        return Ok(());
    }
    for &input in &graph.inputs {
        let Value { name, ty, .. } = &graph[input];
        let Some(dtype) = ty.dtype().filter(|_| find(inputs, name).is_none()) else { continue };
        let numbers = |number: fn(usize) -> usize| {
            let numbers = (0..rows * length).map(|index| number(index % length).to_le_bytes());
            let bytes = numbers.flat_map(|bytes| bytes.into_iter().take(dtype.size()));
            Tensor::from_bytes(TensorType::new(dtype, [rows, length]), &Vec::from_iter(bytes))
        };
        let tensor = match &**name {
            MASK if !dtype.is_float() => numbers(|_| 1)?,
            POSITIONS if dtype.is_integer() => numbers(|position| position)?,
            _ if is_cache(&graph[input]) => {
                Tensor::zeros(TensorType::new(dtype, empty_cache(graph, input, rows)?))?
            }
            _ => continue,
        };
        inputs.push((name.to_string(), tensor));
    }
    Ok(())
}

/// The shape of a cache with no token. Its last axes are the batch, the heads, the tokens and the
/// size of a head.
fn empty_cache(graph: &Graph, cache: ValueId, rows: usize) -> Result<Vec<usize>> {
    let unknown = || error!("the shape of `{}` is unknown: give it in the data", graph[cache].name);
    let dims = graph[cache].ty.dims().ok_or_else(unknown)?;
    let size = |(axis, dim): (usize, &Dim)| match (dim, dims.len() - axis) {
        (&Dim::Size(size), _) => Some(size),
        (_, 4) => Some(rows),
        (_, 2) => Some(0),
        (_, 1) => head_size(graph, cache),
        _ => None,
    };
    dims.iter().enumerate().map(size).collect::<Option<_>>().ok_or_else(unknown)
}

/// GenAI's builder leaves it free, but the projection after the attention reads all the heads.
fn head_size(graph: &Graph, cache: ValueId) -> Option<usize> {
    let reader = |value| graph.nodes().iter().find(|node| node.inputs.contains(&value));
    let attention = reader(cache)?;
    let projection = reader(*attention.outputs.first()?)?;
    let width = match &*projection.op {
        "MatMul" => *graph.constant(*projection.inputs.get(1)?)?.shape().first()?,
        _ => usize::try_from(int(projection, "K", -1)).ok()?,
    };
    width.checked_div(usize::try_from(int(attention, "num_heads", 0)).ok()?)
}

/// Whether each of the last `length` positions of each row holds a token, and not padding.
pub fn attended(inputs: &NamedTensors, rows: usize, length: usize) -> Vec<bool> {
    match find(inputs, MASK).map(|mask| (mask, mask.shape())) {
        Some((mask, &[own_rows, total])) if own_rows == rows && total >= length.max(1) => {
            let mask = elements::<f64>(mask);
            mask.chunks(total).flat_map(|row| &row[total - length..]).map(|&it| it != 0.).collect()
        }
        _ => vec![true; rows * length],
    }
}

/// For each position but a row's last: its index, and the token that follows it. Fails unless
/// logits of this type score the sample's tokens.
pub fn targets(inputs: &NamedTensors, logits: &TensorType) -> Result<Vec<(usize, usize)>> {
    let tokens = find(inputs, TOKENS).ok_or_else(|| error!("the model has no input `{TOKENS}`"))?;
    let (&[rows, length], &[_, _, vocabulary]) = (tokens.shape(), &logits.shape[..]) else {
        bail!("the first output is {logits}, and not a row of logits for each token");
    };
    ensure!(logits.dtype.is_float(), "the first output is {logits}, and not logits");
    let (tokens, attended) = (elements::<i64>(tokens), attended(inputs, rows, length));
    if let Some(token) = tokens.iter().find(|&&it| !(0..vocabulary as i64).contains(&it)) {
        bail!("the first output is {logits}, which has no logit for the token {token}");
    }
    let has_next = |&at: &usize| (at + 1) % length != 0 && attended[at] && attended[at + 1];
    Ok((0..tokens.len()).filter(has_next).map(|at| (at, tokens[at + 1] as usize)).collect())
}

/// Fails unless there is a row of logits for each of the sample's tokens, and not only the last.
pub fn require_rows(inputs: &NamedTensors, logits: &TensorType) -> Result<()> {
    let is_whole = find(inputs, TOKENS).is_some_and(|it| logits.shape.starts_with(it.shape()));
    ensure!(is_whole, "the first output is {logits}, without a row for each token");
    Ok(())
}

/// The cross entropy of a sample's tokens, summed over all that are predicted, and their number.
pub fn cross_entropy(inputs: &NamedTensors, logits: &Tensor) -> Result<(f64, usize)> {
    let targets = targets(inputs, logits.ty())?;
    require_rows(inputs, logits.ty())?;
    let (vocabulary, logits) = (logits.shape()[2], elements::<f32>(logits));
    let loss = |&(position, token): &(usize, usize)| {
        let row = &logits[position * vocabulary..][..vocabulary];
        let top = row.iter().copied().fold(f32::MIN, f32::max);
        let total: f64 = row.iter().map(|logit| f64::from((logit - top).exp())).sum();
        total.ln() + f64::from(top - row[token])
    };
    Ok((targets.iter().map(loss).sum(), targets.len()))
}

/// The last positions of logits or of a cache, which lie along the last axis but one.
pub fn abridge(output: &Tensor) -> Result<Tensor> {
    let &[ref outer @ .., length, width] = output.shape() else { return Ok(output.clone()) };
    if outer.is_empty() || length <= COMPARED_POSITIONS || width == 0 {
        return Ok(output.clone());
    }
    let row = width * output.dtype().size();
    let ends =
        output.bytes().chunks(length * row).map(|it| &it[it.len() - COMPARED_POSITIONS * row..]);
    let ty = output.ty().with_shape([outer, &[COMPARED_POSITIONS, width]].concat());
    Tensor::from_bytes(ty, &Vec::from_iter(ends).concat())
}
