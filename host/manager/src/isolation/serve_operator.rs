//! A child's side of an isolated custom operator: it turns requests into calls.
#![allow(unsafe_code)]

use std::slice;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::kernel::{Call, Input, Output, Spec, Threads};
use tenon_plugin_api::memory::Buffer;
use tenon_plugin_api::{Layout, Result, ensure, error};

use super::protocol::{Answer, OperatorCall, OperatorRequest, Tensor, answer};
use super::tensors::{MappedTensors, Places};
use crate::Services;
use crate::error::CallError;
use crate::operators::{Bound, Entry, Functions, Native};

/// An operator, and the uses of it that the host has made.
pub struct ServedOperator {
    uses: FxHashMap<u64, Arc<dyn Bound>>,
    native: Arc<Native>,
    services: Arc<Services>,
}

impl ServedOperator {
    pub fn load(entry: &Entry) -> Result<Self> {
        let native = Arc::new(Native::open(entry)?);
        Ok(Self { uses: FxHashMap::default(), native, services: Services::new(1) })
    }

    pub fn answer(
        &mut self,
        request: OperatorRequest,
        blobs: &[Blob],
    ) -> Result<Answer, CallError> {
        let contents = blobs.iter().map(aligned).collect::<Result<Vec<_>>>()?;
        let answer = match request {
            OperatorRequest::Prepares => answer(self.native.prepares()),
            OperatorRequest::Bind { id, attributes, prepare } => {
                let attributes = attributes.into_iter().map(Into::into).collect();
                let specs = prepare.map(Tensor::specs).transpose()?;
                let inputs = specs.as_deref().map(|specs| inputs_of(specs, &contents));
                self.uses.insert(id, self.native.clone().bind(&attributes, inputs.as_deref())?);
                answer(())
            }
            OperatorRequest::Release(id) => {
                self.uses.remove(&id);
                answer(())
            }
            OperatorRequest::Call(id, call) => return self.call(id, call, &contents),
        };
        Ok(answer?)
    }

    fn call(
        &mut self,
        id: u64,
        call: OperatorCall,
        contents: &[Buffer],
    ) -> Result<Answer, CallError> {
        let bound = &**self.uses.get(&id).ok_or_else(|| error!("there is no use {id}"))?;
        let answer = match call {
            OperatorCall::InferOutputs(inputs, wanted) => {
                let specs = Tensor::specs(inputs)?;
                answer(Tensor::list(&bound.infer_outputs(&inputs_of(&specs, contents), &wanted)?))
            }
            OperatorCall::InferLayouts([inputs, outputs]) => {
                let layouts =
                    bound.infer_layouts(&Tensor::specs(inputs)?, &Tensor::specs(outputs)?)?;
                answer(Vec::from_iter(layouts.iter().map(|layout| layout.order(0))))
            }
            OperatorCall::InferScratch([inputs, outputs]) => {
                answer(bound.scratch_bytes(&Tensor::specs(inputs)?, &Tensor::specs(outputs)?)?)
            }
            OperatorCall::Compute { tensors: [inputs, outputs], places, threads } => {
                if self.services.threads() < threads {
                    self.services = Services::new(threads);
                }
                let specs = [&Tensor::specs(inputs)?[..], &Tensor::specs(outputs)?];
                answer(compute(bound, specs, places, &self.services)?)
            }
        };
        Ok(answer?)
    }
}

fn aligned(blob: &Blob) -> Result<Buffer> {
    let mut buffer = Buffer::zeroed(blob.len())?;
    buffer.copy_from_slice(blob);
    Ok(buffer)
}

fn inputs_of<'a>(specs: &'a [Spec], contents: &'a [Buffer]) -> Vec<Input<'a>> {
    specs.iter().zip(contents).map(|(spec, bytes)| Input { spec, bytes }).collect()
}

fn compute(
    bound: &dyn Bound,
    [inputs, outputs]: [&[Spec]; 2],
    places: Places,
    services: &Services,
) -> Result<(), CallError> {
    let scratch_bytes = places.scratch_bytes;
    let mut memory = MappedTensors::open(places)?;
    // SAFETY: the host laid out separate blocks of these sizes, and leaves them alone until it is
    // answered.
    let block = |start: *mut u8, len: usize| unsafe { slice::from_raw_parts_mut(start, len) };
    let scratch = block(memory.scratch(), scratch_bytes);
    let specs = inputs.iter().chain(outputs);
    let mut blocks = specs.zip(memory.tensors()).map(|(it, at)| (it, block(at, it.byte_size())));
    let read = blocks.by_ref().take(inputs.len()).map(|(spec, bytes)| Input { spec, bytes });
    let read: Vec<_> = read.collect();
    check_sizes(bound, &read, outputs, scratch_bytes)?;
    let mut written: Vec<_> = blocks.map(|(spec, bytes)| Output { spec, bytes }).collect();
    let run = |count, task: &(dyn Fn(usize) + Sync)| services.parallel_for(count, task);
    let threads = Threads::new(services.threads(), &run);
    let done = bound.compute(Call { inputs: &read, outputs: &mut written, scratch, threads });
    services.rest();
    done
}

/// Fails unless the outputs and the scratch memory are as large as the operator asks for here.
/// The host's sizes come from earlier replies, which may have been damaged or given by another
/// child, and the kernel would write past memory that is too small.
fn check_sizes(
    bound: &dyn Bound,
    inputs: &[Input],
    outputs: &[Spec],
    scratch_bytes: usize,
) -> Result<()> {
    // Outputs are inferred before layouts are chosen, from row-major inputs.
    let specs = Vec::from_iter(inputs.iter().map(|input| input.spec.clone()));
    let plain =
        Vec::from_iter(specs.iter().map(|it| Spec { layout: Layout::plain(), ..it.clone() }));
    let shown = plain.iter().zip(inputs).map(|(spec, input)| Input { spec, bytes: input.bytes });
    let wanted = Vec::from_iter(outputs.iter().map(|output| !output.is_absent()));
    let inferred = bound.infer_outputs(&Vec::from_iter(shown), &wanted)?;
    let describe = |spec: &Spec| format!("{}{:?}", spec.dtype, spec.shape);
    for (index, (needed, given)) in inferred.iter().zip(outputs).enumerate() {
        ensure!(
            needed.dtype == given.dtype && needed.shape == given.shape,
            "it needs output {index} to be {}, not {}",
            describe(needed),
            describe(given)
        );
    }
    let needed = bound.scratch_bytes(&specs, outputs)?;
    ensure!(
        needed == scratch_bytes,
        "it needs {needed} bytes of scratch memory, not {scratch_bytes}"
    );
    Ok(())
}
