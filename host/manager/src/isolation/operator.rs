//! The host's proxy for an isolated custom operator.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::kernel::{Call, Input, Spec};
use tenon_plugin_api::{Attr, Layout, Result};

use super::process::PluginProcess;
use super::protocol::{OperatorCall, OperatorRequest, Request, Tensor};
use super::tensors::SharedTensors;
use crate::error::CallError;
use crate::operators::{Bound, Entry, Functions};

/// An operator whose functions run in a child. Calls take turns.
pub struct IsolatedOperator {
    entry: Entry,
    timeout: Duration,
    watch_memory: bool,
    prepares: bool,
    child: Mutex<Child>,
    next_id: AtomicU64,
}

struct Child {
    process: PluginProcess,
    /// The id of each [`IsolatedUse`] that it holds.
    uses: FxHashSet<u64>,
    /// The memory of the last computation, which the next one uses if it has the same sizes.
    memory: Option<SharedTensors>,
}

impl IsolatedOperator {
    pub fn start(entry: Entry, timeout: Duration, watch_memory: bool) -> Result<Self> {
        let mut child = Child::start(&entry, timeout)?;
        let (prepares, child) = (child.process.ask(OperatorRequest::Prepares)?, Mutex::new(child));
        Ok(Self { entry, timeout, watch_memory, prepares, child, next_id: 0.into() })
    }

    fn lock(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Child {
    fn start(entry: &Entry, timeout: Duration) -> Result<Self, CallError> {
        let process = PluginProcess::start(Request::LoadOperator(entry.clone()), timeout)?;
        Ok(Self { process, uses: FxHashSet::default(), memory: None })
    }
}

impl Functions for IsolatedOperator {
    fn prepares(&self) -> bool {
        self.prepares
    }

    fn bind(
        self: Arc<Self>,
        attributes: &Arc<[Attr]>,
        prepare: Option<&[Input]>,
    ) -> Result<Arc<dyn Bound>, CallError> {
        let (id, attributes) = (self.next_id.fetch_add(1, Ordering::Relaxed), attributes.clone());
        let bound = IsolatedUse { operator: self, id, attributes, prepare: prepare.map(copied) };
        drop(bound.child()?);
        Ok(Arc::new(bound))
    }
}

/// Inputs for a request, and their bytes for its blobs.
fn copied(inputs: &[Input]) -> (Vec<Tensor>, Vec<Blob>) {
    inputs.iter().map(|it| (Tensor::new(it.spec), Blob::new(it.bytes.to_vec()))).unzip()
}

/// An operator with its attributes, which are kept for the next child should this one die.
struct IsolatedUse {
    operator: Arc<IsolatedOperator>,
    id: u64,
    attributes: Arc<[Attr]>,
    prepare: Option<(Vec<Tensor>, Vec<Blob>)>,
}

impl IsolatedUse {
    /// A live child that holds this use.
    fn child(&self) -> Result<MutexGuard<'_, Child>, CallError> {
        let (Self { operator, id, .. }, mut child) = (self, self.operator.lock());
        if !child.process.is_alive() {
            *child = Child::start(&operator.entry, operator.timeout)?;
        }
        if !child.uses.contains(id) {
            let (prepare, blobs) = self.prepare.clone().unzip();
            let attributes = self.attributes.iter().cloned().map(Into::into).collect();
            let request = OperatorRequest::Bind { id: *id, attributes, prepare };
            child.process.exchange::<()>(request, &blobs.unwrap_or_default())?;
            child.uses.insert(*id);
        }
        Ok(child)
    }

    fn ask<T: DeserializeOwned>(&self, call: OperatorCall, blobs: &[Blob]) -> Result<T, CallError> {
        Ok(self.child()?.process.exchange(OperatorRequest::Call(self.id, call), blobs)?.body)
    }
}

impl Drop for IsolatedUse {
    fn drop(&mut self) {
        let mut child = self.operator.lock();
        if child.process.is_alive()
            && child.uses.remove(&self.id)
            && let Err(error) = child.process.ask::<()>(OperatorRequest::Release(self.id))
        {
            tracing::warn!("while dropping an isolated operator: {error}");
        }
    }
}

impl Bound for IsolatedUse {
    fn infer_outputs(&self, inputs: &[Input], wanted: &[bool]) -> Result<Vec<Spec>, CallError> {
        let (inputs, blobs) = copied(inputs);
        Ok(Tensor::specs(self.ask(OperatorCall::InferOutputs(inputs, wanted.into()), &blobs)?)?)
    }

    fn infer_layouts(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<Vec<Layout>, CallError> {
        let call = OperatorCall::InferLayouts([inputs, outputs].map(Tensor::list));
        Ok(self.ask::<Vec<Vec<usize>>>(call, &[])?.iter().map(|order| Layout::new(order)).collect())
    }

    fn scratch_bytes(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<usize, CallError> {
        self.ask(OperatorCall::InferScratch([inputs, outputs].map(Tensor::list)), &[])
    }

    fn compute(&self, Call { inputs, outputs, scratch, threads }: Call) -> Result<(), CallError> {
        let specs = (inputs.iter().map(|it| it.spec), outputs.iter().map(|it| it.spec));
        let tensors = [Tensor::list(specs.0.clone()), Tensor::list(specs.1.clone())];
        let sizes: Vec<_> = specs.0.chain(specs.1).map(Spec::byte_size).collect();
        let (Child { process, memory, .. }, watch) =
            (&mut *self.child()?, self.operator.watch_memory);
        let shared = match memory.take().filter(|it| it.has_sizes(&sizes, scratch.len())) {
            Some(shared) => shared,
            None => SharedTensors::new(sizes.iter().copied(), scratch.len(), watch)?,
        };
        let shared = memory.insert(shared);
        let call =
            OperatorCall::Compute { tensors, places: shared.places(), threads: threads.count() };
        let inputs: Vec<_> = inputs.iter().map(|input| input.bytes).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|output| &mut *output.bytes).collect();
        shared.run(&inputs, &mut outputs, || process.ask(OperatorRequest::Call(self.id, call)))
    }
}
