//! The host's proxy for an isolated backend: the ABI's tables, with each call sent to the child.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::{
    self, Extension, ExtensionTable, Graph, Group, Handle, KernelTime, Outcome, Profile, ROption,
    RStr, RString, RVec, RunArgs, guard,
};
use tenon_plugin_api::sdk::{Region, Value};
use tenon_plugin_api::{Layout, Result, error};
use tenon_transport::Message;

use super::graph::{Parcel, Sent, excerpt};
use super::process::PluginProcess;
use super::protocol::{BackendRequest, Load, Pattern, Project, Request, Timed};
use super::tensors::SharedTensors;
use crate::Services;

/// Starts a child that loads a backend, and gives the table that stands for it.
pub fn isolated_backend(
    load: Load,
    services: &Arc<Services>,
    timeout: Duration,
    watch_memory: bool,
) -> Result<abi::Backend> {
    let child = Mutex::new(Child::start(&load, timeout)?);
    let services = Arc::clone(services);
    let remote = Remote { load, services, timeout, watch_memory, child, next_id: 0.into() };
    let this = Handle::new(Arc::new(Arc::new(remote)));
    Ok(abi::Backend { this, probe, patterns, check, infer_layout, emit, compile, extension })
}

struct Remote {
    load: Load,
    services: Arc<Services>,
    timeout: Duration,
    watch_memory: bool,
    /// Calls take turns.
    child: Mutex<Child>,
    next_id: AtomicU64,
}

/// A process, and what it has been given.
struct Child {
    process: PluginProcess,
    constants: Sent,
    programs: FxHashSet<u64>,
}

impl Remote {
    fn lock(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The child, or a new one if it has died.
    fn child(&self) -> Result<MutexGuard<'_, Child>> {
        let mut child = self.lock();
        if !child.process.is_alive() {
            *child = Child::start(&self.load, self.timeout)?;
        }
        Ok(child)
    }
}

impl Child {
    fn start(load: &Load, timeout: Duration) -> Result<Self> {
        let process = PluginProcess::start(Request::LoadBackend(load.clone()), timeout)?;
        Ok(Self { process, constants: Sent::default(), programs: FxHashSet::default() })
    }

    fn show<T: DeserializeOwned>(
        &mut self,
        graph: &Graph,
        request: impl FnOnce(Parcel) -> BackendRequest,
    ) -> Result<Message<T>> {
        // Only a question about a group has no outputs, and more of those will follow.
        let (parcel, blobs) = self.constants.pack(graph, graph.outputs.is_empty());
        Ok(self.process.exchange(request(parcel), &blobs)?)
    }

    /// Compiles a region under `id`, and gives the memory that its runs use.
    fn compile(&mut self, id: u64, graph: &Graph, watch: bool) -> Result<SharedTensors> {
        let scratch_bytes = self.show(graph, |region| BackendRequest::Compile { id, region })?.body;
        let region = Region::new(graph);
        let sizes = region.inputs().chain(region.outputs()).map(Value::byte_size);
        let tensors = SharedTensors::new(sizes, scratch_bytes, watch)?;
        self.process.ask::<()>(BackendRequest::Attach { id, places: tensors.places() })?;
        self.programs.insert(id);
        Ok(tensors)
    }
}

/// Defines functions of a table whose `this` holds a `$this`.
macro_rules! entry_points {
    ($this:ty; $(fn $name:ident($object:ident $(, $arg:ident: $ty:ty)*) -> $result:ty $body:block)+) => {
        $(unsafe extern "C" fn $name(this: &Handle $(, $arg: $ty)*) -> Outcome<$result> {
            // SAFETY: the host passes the `this` of the table that holds this function.
            let $object = unsafe { this.get::<$this>() };
            guard(|| $body)
        })+
    };
}

entry_points! {
    Arc<Remote>;

    fn probe(remote) -> () {
        Ok(remote.child()?.process.ask(BackendRequest::Probe)?)
    }

    fn patterns(remote) -> RVec<abi::Pattern> {
        let patterns: Vec<Pattern> = remote.child()?.process.ask(BackendRequest::Patterns)?;
        Ok(patterns.into_iter().map(Pattern::into_abi).collect())
    }

    fn check(remote, graph: &Graph, group: &Group) -> ROption<RString> {
        let (graph, _) = excerpt(graph, group);
        let reason: Option<String> = remote.child()?.show(&graph, BackendRequest::Check)?.body;
        Ok(reason.map(RString::from).into())
    }

    fn infer_layout(remote, graph: &Graph, group: &Group) -> RVec<abi::ValueLayout> {
        let (graph, originals) = excerpt(graph, group);
        let layouts: Vec<(usize, Vec<usize>)> =
            remote.child()?.show(&graph, BackendRequest::InferLayout)?.body;
        let translate = |(value, order): (usize, Vec<usize>)| match originals.get(value) {
            Some(&value) => Ok(abi::ValueLayout { value, layout: Layout::new(&order) }),
            None => Err(error!("there is no value {value}")),
        };
        layouts.into_iter().map(translate).collect()
    }

    fn emit(remote, region: &Graph) -> abi::Project {
        let reply = remote.child()?.show::<Project>(region, BackendRequest::Emit)?;
        Ok(reply.body.into_abi(reply.blobs))
    }

    fn compile(remote, region: &Graph) -> abi::Executable {
        let id = remote.next_id.fetch_add(1, Ordering::Relaxed);
        let tensors = Mutex::new(remote.child()?.compile(id, region, remote.watch_memory)?);
        let program = Program { remote: Arc::clone(remote), id, region: region.clone(), tensors };
        let this = Handle::new(Arc::new(program));
        Ok(abi::Executable { this, scratch_bytes: 0, create_context, run, extension: profiler })
    }
}

/// An extension's table holds addresses, which mean nothing in another process.
extern "C" fn extension(_this: &Handle, _name: RStr) -> ROption<Extension> {
    ROption::RNone
}

/// A region that the child has compiled.
struct Program {
    remote: Arc<Remote>,
    id: u64,
    /// Kept for the next child, should this one die.
    region: Graph,
    tensors: Mutex<SharedTensors>,
}

impl Program {
    fn run(&self, args: &RunArgs, profile: bool) -> Result<RVec<KernelTime>> {
        let Self { remote, id, region, .. } = self;
        let mut child = remote.child()?;
        let mut tensors = self.tensors.lock().unwrap_or_else(PoisonError::into_inner);
        if !child.programs.contains(id) {
            *tensors = child.compile(*id, region, remote.watch_memory)?;
        }
        let region = Region::new(region);
        let inputs = args.inputs.iter().zip(region.inputs()).map(|(tensor, value)| {
            // SAFETY: the host gives tensors of the region's own types, valid during the run.
            unsafe { slice::from_raw_parts(tensor.data.cast::<u8>(), value.byte_size()) }
        });
        let outputs = args.outputs.iter().zip(region.outputs()).map(|(tensor, value)| {
            // SAFETY: as above, and nothing else overlaps an output.
            unsafe { slice::from_raw_parts_mut(tensor.data.cast::<u8>(), value.byte_size()) }
        });
        remote.services.rest();
        let work = || child.process.ask::<Vec<Timed>>(BackendRequest::Run { id: *id, profile });
        let times = tensors.run(&Vec::from_iter(inputs), &mut Vec::from_iter(outputs), work)?;
        Ok(times.into_iter().map(Timed::into_abi).collect())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let mut child = self.remote.lock();
        if child.process.is_alive()
            && child.programs.remove(&self.id)
            && let Err(error) = child.process.ask::<()>(BackendRequest::Release { id: self.id })
        {
            tracing::warn!("{}: while dropping a region: {error}", self.remote.load.name);
        }
    }
}

entry_points! {
    Program;

    fn run(program, args: &RunArgs) -> () {
        program.run(args, false).map(drop)
    }

    fn profile(program, args: &RunArgs) -> RVec<KernelTime> {
        program.run(args, true)
    }
}

/// Runs take turns, so the child has the one context that they need.
extern "C" fn create_context(_this: &Handle) -> Outcome<Handle> {
    Outcome::ROk(Handle::new(Arc::new(())))
}

extern "C" fn profiler(_this: &Handle, name: RStr) -> ROption<Extension> {
    (name == Profile::NAME).then(|| Extension::new(&Profile { run: profile })).into()
}
