//! The host's stand-in for an isolated custom operator.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tenon_plugin_api::kernel::{Call, Spec};
use tenon_plugin_api::{Attr, Layout, Result};

use super::process::Process;
use super::protocol::{Operands, Request, Tensor};
use super::tensors::SharedTensors;
use crate::plugins::operators::{Entry, Functions};

/// An operator whose functions run in a child. Calls take turns.
pub struct IsolatedOperator {
    entry: Entry,
    timeout: Duration,
    watch_memory: bool,
    child: Mutex<Child>,
}

struct Child {
    process: Process,
    /// The memory of the last computation, with the sizes of its tensors and its scratch memory.
    memory: Option<(Vec<usize>, usize, SharedTensors)>,
}

impl IsolatedOperator {
    pub fn start(entry: Entry, timeout: Duration, watch_memory: bool) -> Result<Self> {
        let child = Mutex::new(Child { process: open(&entry, timeout)?, memory: None });
        Ok(Self { entry, timeout, watch_memory, child })
    }

    /// The child, or a new one if it has died.
    fn child(&self) -> Result<MutexGuard<'_, Child>> {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        if !child.process.is_alive() {
            child.process = open(&self.entry, self.timeout)?;
        }
        Ok(child)
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.child()?.process.ask(&request)
    }
}

fn open(entry: &Entry, timeout: Duration) -> Result<Process> {
    let mut process = Process::start(timeout)?;
    process.ask::<()>(&Request::Open(entry.clone()))?;
    Ok(process)
}

impl Functions for IsolatedOperator {
    fn infer_outputs(&self, attrs: &[Attr], inputs: &[Spec], count: usize) -> Result<Vec<Spec>> {
        Tensor::specs(self.ask(Request::InferOutputs(Operands::new(attrs, inputs, []), count))?)
    }

    fn infer_layouts(
        &self,
        attrs: &[Attr],
        inputs: &[Spec],
        outputs: &[Spec],
    ) -> Result<Vec<Layout>> {
        let request = Request::InferLayouts(Operands::new(attrs, inputs, outputs));
        Ok(self.ask::<Vec<Vec<usize>>>(request)?.iter().map(|order| Layout::new(order)).collect())
    }

    fn scratch_bytes(&self, attrs: &[Attr], inputs: &[Spec], outputs: &[Spec]) -> Result<usize> {
        self.ask(Request::InferScratch(Operands::new(attrs, inputs, outputs)))
    }

    fn compute(&self, attrs: &[Attr], Call { inputs, outputs, scratch }: Call) -> Result<()> {
        let specs = (inputs.iter().map(|it| it.spec), outputs.iter().map(|it| it.spec));
        let operands = Operands::new(attrs, specs.0.clone(), specs.1.clone());
        let sizes: Vec<_> = specs.0.chain(specs.1).map(Spec::byte_size).collect();
        let Child { process, memory } = &mut *self.child()?;
        let shared = match memory.take().filter(|it| it.0 == sizes && it.1 == scratch.len()) {
            Some((.., shared)) => shared,
            None => SharedTensors::new(sizes.iter().copied(), scratch.len(), self.watch_memory)?,
        };
        let (.., shared) = memory.insert((sizes, scratch.len(), shared));
        let request = Request::Compute(operands, shared.places());
        let inputs: Vec<_> = inputs.iter().map(|input| input.bytes).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|output| &mut *output.bytes).collect();
        shared.run(&inputs, &mut outputs, || process.ask(&request))
    }
}
