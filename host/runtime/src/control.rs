//! `If`, `Loop`, `Scan` and `SequenceMap`. Each body is a program, planned like any graph.

use tenon_ir::{DType, Graph, Node, Tensor, TensorType, Type};
use tenon_ops::{Item, elements};
use tenon_passes::signature::Known;
use tenon_passes::specialize::{chosen_branch, truth};
use tenon_plugin_api::error;

use crate::stacking::{stack, unstack};
use crate::{Error, Result};

type Value = Item<Known>;

/// Like `ensure!`, for this layer's error.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(error!($($message)+).into());
        }
    };
}

/// Runs the body with some index on all its inputs, which end with the captured values.
pub type RunBody<'a> = &'a dyn Fn(usize, Vec<Value>) -> Result<Vec<Value>>;

/// The results of a node with bodies.
pub fn run(node: &Node, opset: u32, inputs: &[Value], run_body: RunBody) -> Result<Vec<Value>> {
    let (operands, captures) = inputs.split_at(inputs.len() - node.captures());
    let body = |index: usize| Body { index, graph: &node.bodies[index].graph, captures, run_body };
    let results = (|| {
        let results = match &*node.op {
            "If" => body(chosen_branch(node, tensor(operands.first())?)?).call([].into())?,
            "Loop" => run_loop(node, &body(0), operands)?,
            "Scan" if opset < 9 => scan_batches(node, &body(0), operands)?,
            "Scan" => scan(node, &body(0), operands)?,
            "SequenceMap" => map_sequences(node, &body(0), operands)?,
            _ => return Err(error!("the operator is not supported").into()),
        };
        let (given, needed) = (results.len(), node.outputs.len());
        require!(given >= needed, "it gives {given} outputs, not {needed}");
        Ok(results)
    })();
    results.map_err(|error| match error {
        Error::Operator(error) => error.context(&node.origin).into(),
        other => other,
    })
}

struct Body<'a> {
    index: usize,
    graph: &'a Graph,
    captures: &'a [Value],
    run_body: RunBody<'a>,
}

impl Body<'_> {
    /// Runs the body. Its own inputs change from turn to turn, so no tensor is a constant.
    fn call(&self, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let takes = self.graph.inputs.len() - self.captures.len();
        require!(takes == inputs.len(), "its body takes {takes} inputs, not {}", inputs.len());
        let own = inputs.into_iter().map(|item| match item {
            Item::Tensor(Known { tensor, .. }) => value(tensor),
            other => other,
        });
        (self.run_body)(self.index, own.chain(self.captures.iter().cloned()).collect())
    }

    /// The declared types of the outputs after the first `skipped`.
    fn output_types(&self, skipped: usize) -> Result<Vec<&Type>> {
        let graph = self.graph;
        let count = graph.outputs.len();
        require!(count >= skipped, "its body gives {count} outputs, but needs at least {skipped}");
        Ok(graph.outputs[skipped..].iter().map(|&output| &graph[output].ty).collect())
    }
}

fn tensor(value: Option<&Value>) -> Result<&Tensor> {
    match value {
        Some(Item::Tensor(known)) => Ok(&known.tensor),
        _ => Err(error!("a value that must be a tensor is missing, or is a sequence").into()),
    }
}

fn value(tensor: Tensor) -> Value {
    Item::Tensor(Known { tensor, constant: false })
}

/// Adds each of one turn's `results` to its own list.
fn append(lists: &mut [Vec<Tensor>], results: &[Value]) -> Result<()> {
    for (list, result) in lists.iter_mut().zip(results) {
        list.push(tensor(Some(result))?.clone());
    }
    Ok(())
}

fn run_loop(node: &Node, body: &Body, operands: &[Value]) -> Result<Vec<Value>> {
    node.attrs.allow_only(&[])?;
    let given = |index| operands.get(index).filter(|item: &&Value| !matches!(item, Item::None));
    let limit = given(0).map(|limit| tensor(Some(limit)).map(elements::<i64>)).transpose()?;
    require!(
        limit.as_ref().is_none_or(|limit| limit.len() == 1),
        "the trip count is not one number"
    );
    let yes = || Tensor::from_bytes(TensorType::new(DType::BOOL, []), &[1]);
    let mut condition =
        given(1).map_or_else(|| Ok(yes()?), |given| tensor(Some(given)).cloned())?;
    let mut state = operands.get(2..).unwrap_or_default().to_vec();
    let types = body.output_types(1 + state.len())?;
    let mut scanned = vec![Vec::new(); types.len()];
    for turn in 0..limit.map_or(i64::MAX, |limit| limit[0]) {
        if !truth(&condition)? {
            break;
        }
        let carried = state.len();
        let inputs = [value(Tensor::scalar(turn)), value(condition)].into_iter().chain(state);
        let results = body.call(inputs.collect())?;
        condition = tensor(results.first())?.clone();
        state = results[1..=carried].to_vec();
        append(&mut scanned, &results[1 + carried..])?;
    }
    for (slices, declared) in scanned.iter().zip(types) {
        state.push(value(stack(slices, 0, declared)?));
    }
    Ok(state)
}

/// Splits operands into the state and the last `num_scan_inputs`.
fn split_scan_inputs<'a>(node: &Node, operands: &'a [Value]) -> Result<(&'a [Value], &'a [Value])> {
    let (count, given): (usize, _) = (node.attrs.require("num_scan_inputs")?, operands.len());
    require!((1..=given).contains(&count), "it cannot scan {count} of {given} inputs");
    Ok(operands.split_at(given - count))
}

/// An attribute with one integer for each of `count` inputs or outputs, all 0 by default.
fn per_tensor(node: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let values: Vec<i64> = node.attrs.get(name)?.unwrap_or(vec![0; count]);
    require!(values.len() == count, "`{name}` has {} items, not {count}", values.len());
    Ok(values)
}

/// Runs the body once for each step of `sequences`. Gives the last state and each scan output.
fn scan_steps(
    body: &Body,
    mut state: Vec<Value>,
    mut sequences: Vec<Vec<Tensor>>,
    directions: &[i64],
) -> Result<(Vec<Value>, Vec<Vec<Tensor>>)> {
    let lengths: Vec<_> = sequences.iter().map(Vec::len).collect();
    require!(lengths.iter().all(|&n| n == lengths[0]), "its inputs have lengths {lengths:?}");
    orient(&mut sequences, directions);
    let carried = state.len();
    let mut scanned = vec![Vec::new(); body.output_types(carried)?.len()];
    for step in 0..lengths[0] {
        state.extend(sequences.iter().map(|sequence| value(sequence[step].clone())));
        state = body.call(state)?;
        append(&mut scanned, &state.split_off(carried))?;
    }
    Ok((state, scanned))
}

fn orient(sequences: &mut [Vec<Tensor>], directions: &[i64]) {
    let backwards = sequences.iter_mut().zip(directions).filter(|(_, direction)| **direction != 0);
    backwards.for_each(|(sequence, _)| sequence.reverse());
}

fn scan(node: &Node, body: &Body, operands: &[Value]) -> Result<Vec<Value>> {
    let [input_axes, input_directions, output_axes, output_directions] =
        ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"];
    let known = ["num_scan_inputs", input_axes, input_directions, output_axes, output_directions];
    node.attrs.allow_only(&known)?;
    let (state, inputs) = split_scan_inputs(node, operands)?;
    let mut sequences = Vec::new();
    for (input, axis) in inputs.iter().zip(per_tensor(node, input_axes, inputs.len())?) {
        sequences.push(unstack(tensor(Some(input))?, axis)?);
    }
    let types = body.output_types(state.len())?;
    let directions = per_tensor(node, input_directions, inputs.len())?;
    let (mut results, mut scanned) = scan_steps(body, state.to_vec(), sequences, &directions)?;
    orient(&mut scanned, &per_tensor(node, output_directions, types.len())?);
    let axes = per_tensor(node, output_axes, types.len())?;
    for ((slices, axis), declared) in scanned.iter().zip(axes).zip(types) {
        results.push(value(stack(slices, axis, declared)?));
    }
    Ok(results)
}

/// In opset 8 every operand has a batch axis first, and each sample may have its own length.
fn scan_batches(node: &Node, body: &Body, operands: &[Value]) -> Result<Vec<Value>> {
    node.attrs.allow_only(&["num_scan_inputs", "directions"])?;
    let (state, inputs) = split_scan_inputs(node, operands.get(1..).unwrap_or_default())?;
    let directions = per_tensor(node, "directions", inputs.len())?;
    let samples = operands[1..].iter().map(|operand| Ok(unstack(tensor(Some(operand))?, 0)?));
    let samples = samples.collect::<Result<Vec<_>>>()?;
    let lengths = tensor(operands.first()).ok().map(elements::<i64>);
    let batch = samples[0].len();
    let mut sizes = samples.iter().map(Vec::len).chain(lengths.as_ref().map(Vec::len));
    require!(sizes.all(|size| size == batch), "its inputs differ in their batch size");
    let types = body.output_types(0)?;
    let mut outputs = vec![Vec::new(); types.len()];
    for sample in 0..batch {
        let (own_state, own_inputs) = samples.split_at(state.len());
        let sequences = own_inputs.iter().map(|input| Ok(unstack(&input[sample], 0)?));
        let mut sequences = sequences.collect::<Result<Vec<_>>>()?;
        let steps = sequences[0].len();
        let length = lengths.as_ref().map_or(steps as i64, |lengths| lengths[sample]);
        require!(
            (0..=steps as i64).contains(&length),
            "a length of {length} is not in 0..={steps}"
        );
        sequences.iter_mut().for_each(|sequence| sequence.truncate(length as usize));
        let own_state = own_state.iter().map(|state| value(state[sample].clone())).collect();
        let (mut results, scanned) = scan_steps(body, own_state, sequences, &directions)?;
        for (mut slices, declared) in scanned.into_iter().zip(&types[state.len()..]) {
            let joined = stack(&slices, 0, declared)?;
            slices.resize(steps, Tensor::zeros(joined.ty().with_shape(&joined.shape()[1..]))?);
            results.push(value(stack(&slices, 0, declared)?));
        }
        append(&mut outputs, &results)?;
    }
    outputs.iter().zip(types).map(|(slices, ty)| Ok(value(stack(slices, 0, ty)?))).collect()
}

fn map_sequences(node: &Node, body: &Body, operands: &[Value]) -> Result<Vec<Value>> {
    node.attrs.allow_only(&[])?;
    let Some(Item::Sequence(first)) = operands.first() else {
        return Err(error!("its first input is not a sequence").into());
    };
    let fits = |operand: &Value| !matches!(operand, Item::Sequence(s) if s.len() != first.len());
    require!(operands.iter().all(fits), "its sequences differ in length");
    let mut outputs = vec![Vec::new(); body.output_types(0)?.len()];
    for index in 0..first.len() {
        let element = |operand: &Value| match operand {
            Item::Sequence(sequence) => Item::Tensor(sequence[index].clone()),
            other => other.clone(),
        };
        append(&mut outputs, &body.call(operands.iter().map(element).collect())?)?;
    }
    Ok(outputs.iter().map(|list| Item::Sequence(list.iter().map(Known::data).collect())).collect())
}
