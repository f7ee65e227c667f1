//! A child's side of an isolated custom operator: it turns requests into calls.
#![allow(unsafe_code)]

use std::slice;

use tenon_plugin_api::kernel::{Call, Input, Output, Spec};
use tenon_plugin_api::{Attr, Layout, Result, ensure};

use super::protocol::{Answer, Operands, OperatorRequest, Tensor, answer};
use super::tensors::{MappedTensors, Places};
use crate::error::CallError;
use crate::operators::{Functions, Native};

pub fn answer_for(operator: &Native, request: OperatorRequest) -> Result<Answer, CallError> {
    let answer = match request {
        OperatorRequest::InferOutputs(operands, count) => {
            let (attrs, inputs, _) = operands.into_parts()?;
            let outputs = operator.infer_outputs(&attrs, &inputs, count)?;
            answer(Vec::from_iter(outputs.iter().map(Tensor::new)))
        }
        OperatorRequest::InferLayouts(operands) => {
            let (attrs, inputs, outputs) = operands.into_parts()?;
            let layouts = operator.infer_layouts(&attrs, &inputs, &outputs)?;
            answer(Vec::from_iter(layouts.iter().map(|layout| layout.order(0))))
        }
        OperatorRequest::InferScratch(operands) => {
            let (attrs, inputs, outputs) = operands.into_parts()?;
            answer(operator.scratch_bytes(&attrs, &inputs, &outputs)?)
        }
        OperatorRequest::Compute(operands, places) => answer(compute(operator, operands, places)?),
    };
    Ok(answer?)
}

fn compute(operator: &Native, operands: Operands, places: Places) -> Result<(), CallError> {
    let (attrs, inputs, outputs) = operands.into_parts()?;
    let scratch_bytes = places.scratch_bytes;
    check_sizes(operator, &attrs, &inputs, &outputs, scratch_bytes)?;
    let mut memory = MappedTensors::open(places)?;
    // SAFETY: the host laid out separate blocks of these sizes, and leaves them alone until it is
    // answered.
    let block = |start: *mut u8, len: usize| unsafe { slice::from_raw_parts_mut(start, len) };
    let scratch = block(memory.scratch(), scratch_bytes);
    let specs = inputs.iter().chain(&outputs);
    let mut blocks = specs.zip(memory.tensors()).map(|(it, at)| (it, block(at, it.byte_size())));
    let read = blocks.by_ref().take(inputs.len()).map(|(spec, bytes)| Input { spec, bytes });
    let read: Vec<_> = read.collect();
    let mut written: Vec<_> = blocks.map(|(spec, bytes)| Output { spec, bytes }).collect();
    operator.compute(&attrs, Call { inputs: &read, outputs: &mut written, scratch })
}

/// Fails unless the outputs and the scratch memory are as large as the operator asks for here.
/// The host's sizes come from earlier replies, which may have been damaged or given by another
/// child, and the kernel would write past memory that is too small.
fn check_sizes(
    operator: &Native,
    attrs: &[Attr],
    inputs: &[Spec],
    outputs: &[Spec],
    scratch_bytes: usize,
) -> Result<()> {
    // Outputs are inferred before layouts are chosen, from row-major inputs.
    let row_major = |spec: &Spec| Spec { layout: Layout::plain(), ..spec.clone() };
    let plain_inputs: Vec<_> = inputs.iter().map(row_major).collect();
    let inferred = operator.infer_outputs(attrs, &plain_inputs, outputs.len())?;
    let describe = |spec: &Spec| format!("{}{:?}", spec.dtype, spec.shape);
    for (index, (needed, given)) in inferred.iter().zip(outputs).enumerate() {
        ensure!(
            needed.dtype == given.dtype && needed.shape == given.shape,
            "it needs output {index} to be {}, not {}",
            describe(needed),
            describe(given)
        );
    }
    let needed = operator.scratch_bytes(attrs, inputs, outputs)?;
    ensure!(
        needed == scratch_bytes,
        "it needs {needed} bytes of scratch memory, not {scratch_bytes}"
    );
    Ok(())
}
