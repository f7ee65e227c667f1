//! The host's proxy for an isolated custom operator.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attr, Layout, Result};

use super::process::PluginProcess;
use super::protocol::{Operands, OperatorRequest, Request, Tensor};
use super::tensors::SharedTensors;
use crate::error::CallError;
use crate::operators::{Entry, Functions};

/// An operator whose functions run in a child. Calls take turns.
pub struct IsolatedOperator {
    entry: Entry,
    timeout: Duration,
    watch_memory: bool,
    child: Mutex<Child>,
}

struct Child {
    process: PluginProcess,
    /// The memory of the last computation, which the next one uses if it has the same sizes.
    memory: Option<SharedTensors>,
}

impl IsolatedOperator {
    pub fn start(entry: Entry, timeout: Duration, watch_memory: bool) -> Result<Self> {
        let child = Mutex::new(Child::start(&entry, timeout)?);
        Ok(Self { entry, timeout, watch_memory, child })
    }

    /// The child, or a new one if it has died.
    fn child(&self) -> Result<MutexGuard<'_, Child>, CallError> {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        if !child.process.is_alive() {
            *child = Child::start(&self.entry, self.timeout)?;
        }
        Ok(child)
    }

    fn ask<T: DeserializeOwned>(&self, request: OperatorRequest) -> Result<T, CallError> {
        self.child()?.process.ask(request)
    }
}

impl Child {
    fn start(entry: &Entry, timeout: Duration) -> Result<Self, CallError> {
        let process = PluginProcess::start(Request::LoadOperator(entry.clone()), timeout)?;
        Ok(Self { process, memory: None })
    }
}

impl Functions for IsolatedOperator {
    fn infer_outputs(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        count: usize,
    ) -> Result<Vec<Spec>, CallError> {
        let request = OperatorRequest::InferOutputs(Operands::new(attrs, inputs, []), count);
        Ok(Tensor::specs(self.ask(request)?)?)
    }

    fn infer_layouts(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<Vec<Layout>, CallError> {
        let request = OperatorRequest::InferLayouts(Operands::new(attrs, inputs, outputs));
        Ok(self.ask::<Vec<Vec<usize>>>(request)?.iter().map(|order| Layout::new(order)).collect())
    }

    fn scratch_bytes(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<usize, CallError> {
        self.ask(OperatorRequest::InferScratch(Operands::new(attrs, inputs, outputs)))
    }

    fn compute(
        &self,
        attrs: &[Attr],
        Call { inputs, outputs, scratch }: Call,
    ) -> Result<(), CallError> {
        let specs = (inputs.iter().map(|it| it.spec), outputs.iter().map(|it| it.spec));
        let operands = Operands::new(attrs, specs.0.clone(), specs.1.clone());
        let sizes: Vec<_> = specs.0.chain(specs.1).map(Spec::byte_size).collect();
        let Child { process, memory } = &mut *self.child()?;
        let shared = match memory.take().filter(|it| it.has_sizes(&sizes, scratch.len())) {
            Some(shared) => shared,
            None => SharedTensors::new(sizes.iter().copied(), scratch.len(), self.watch_memory)?,
        };
        let shared = memory.insert(shared);
        let request = OperatorRequest::Compute(operands, shared.places());
        let inputs: Vec<_> = inputs.iter().map(|input| input.bytes).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|output| &mut *output.bytes).collect();
        shared.run(&inputs, &mut outputs, || process.ask(request))
    }
}
