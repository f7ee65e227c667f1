//! The host's proxy for an isolated backend: the ABI's tables, with each call sent to the child.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::{
    self, Blob, Extension, ExtensionTable, Graph, Group, Handle, KernelTime, Outcome, Profile,
    ROption, RStr, RString, RVec, RunArgs, Save, guard,
};
use tenon_plugin_api::sdk::{Region, Value};
use tenon_plugin_api::{Layout, Result, error};
use tenon_transport::Message;

use super::extensions::extension;
use super::graph::{Parcel, Sent, excerpt};
use super::process::PluginProcess;
use super::protocol::{BackendRequest, Load, Pattern, Project, Request, Timed};
use super::sizes::Template;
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
    let (services, next_id) = (Arc::clone(services), 0.into());
    let remote = Remote { load, services, timeout, watch_memory, child, next_id };
    let this = Handle::new(Arc::new(Arc::new(remote)));
    Ok(abi::Backend { this, probe, patterns, check, infer_layout, emit, compile, extension })
}

pub struct Remote {
    load: Load,
    services: Arc<Services>,
    timeout: Duration,
    watch_memory: bool,
    /// Calls take turns.
    child: Mutex<Child>,
    next_id: AtomicU64,
}

/// A process, and what it has been given.
pub struct Child {
    pub process: PluginProcess,
    constants: Sent,
    /// The id of each [`Object`] that it holds.
    pub objects: FxHashSet<u64>,
}

impl Remote {
    fn lock(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The child, or a new one if it has died.
    pub fn child(&self) -> Result<MutexGuard<'_, Child>> {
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
        Ok(Self { process, constants: Sent::default(), objects: FxHashSet::default() })
    }

    pub fn show<T: DeserializeOwned>(
        &mut self,
        graph: &Graph,
        request: impl FnOnce(Parcel) -> BackendRequest,
    ) -> Result<Message<T>> {
        // Only a question about a group has no outputs, and more of those will follow.
        let (parcel, blobs) = self.constants.pack(graph, graph.outputs.is_empty());
        Ok(self.process.exchange(request(parcel), &blobs)?)
    }
}

/// An executable or a template in the child, which releases it when this is dropped.
pub struct Object {
    pub remote: Arc<Remote>,
    pub id: u64,
}

impl Object {
    pub fn new(remote: &Arc<Remote>) -> Self {
        Self { remote: Arc::clone(remote), id: remote.next_id.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let mut child = self.remote.lock();
        if child.process.is_alive()
            && child.objects.remove(&self.id)
            && let Err(error) = child.process.ask::<()>(BackendRequest::Release { id: self.id })
        {
            tracing::warn!("{}: while dropping a region: {error}", self.remote.load.name);
        }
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
pub(super) use entry_points;

entry_points! {
    Arc<Remote>;

    fn probe(remote) -> () {
        Ok(remote.child()?.process.ask(BackendRequest::Probe { tries_device: remote.watch_memory })?)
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
        executable(remote, Recipe::Compile(region.clone(), None))
    }
}

/// How the child makes an executable.
pub enum Recipe {
    /// From its saved form, if that is given.
    Compile(Graph, Option<Blob>),
    Bind(Arc<Template>, Vec<i64>),
}

pub fn executable(remote: &Arc<Remote>, recipe: Recipe) -> Result<abi::Executable> {
    let byte_sizes = |graph: &Graph| {
        let region = Region::new(graph);
        region.inputs().chain(region.outputs()).map(Value::byte_size).collect()
    };
    let byte_sizes = match &recipe {
        Recipe::Compile(graph, _) => byte_sizes(graph),
        Recipe::Bind(template, symbols) => template.region.at(symbols, |graph| byte_sizes(graph)),
    };
    let program =
        Program { object: Object::new(remote), recipe, byte_sizes, tensors: Mutex::default() };
    let tensors = program.make(&mut *remote.child()?)?;
    let this = Handle::new(Arc::new(Program { tensors: Mutex::new(Some(tensors)), ..program }));
    Ok(abi::Executable { this, scratch_bytes: 0, create_context, run, extension: of_program })
}

/// A region that the child has compiled.
struct Program {
    object: Object,
    /// Kept for the next child, should this one die.
    recipe: Recipe,
    /// Those of its inputs and then its outputs.
    byte_sizes: Vec<usize>,
    tensors: Mutex<Option<SharedTensors>>,
}

impl Program {
    /// Has the child make it, and gives the memory that its runs use.
    fn make(&self, child: &mut Child) -> Result<SharedTensors> {
        let Object { remote, id } = &self.object;
        let scratch_bytes = match &self.recipe {
            Recipe::Compile(graph, saved) => {
                let (region, mut blobs) = child.constants.pack(graph, false);
                blobs.extend(saved.clone());
                let request =
                    BackendRequest::Compile { id: *id, region, is_saved: saved.is_some() };
                child.process.exchange(request, &blobs)?.body
            }
            Recipe::Bind(template, symbols) => template.bind(child, *id, symbols)?,
        };
        let sizes = self.byte_sizes.iter().copied();
        let tensors = SharedTensors::new(sizes, scratch_bytes, remote.watch_memory)?;
        child.process.ask::<()>(BackendRequest::Attach { id: *id, places: tensors.places() })?;
        child.objects.insert(*id);
        Ok(tensors)
    }

    fn run(&self, args: &RunArgs, profile: bool) -> Result<RVec<KernelTime>> {
        let Object { remote, id } = &self.object;
        let mut child = remote.child()?;
        let mut tensors = self.tensors.lock().unwrap_or_else(PoisonError::into_inner);
        let tensors = match &mut *tensors {
            Some(tensors) if child.objects.contains(id) => tensors,
            lost => lost.insert(self.make(&mut child)?),
        };
        let (input_sizes, output_sizes) = self.byte_sizes.split_at(args.inputs.len());
        let inputs = args.inputs.iter().zip(input_sizes).map(|(tensor, &len)| {
            // SAFETY: the host gives tensors of the region's own types, valid during the run.
            unsafe { slice::from_raw_parts(tensor.data.cast::<u8>(), len) }
        });
        let outputs = args.outputs.iter().zip(output_sizes).map(|(tensor, &len)| {
            // SAFETY: as above, and nothing else overlaps an output.
            unsafe { slice::from_raw_parts_mut(tensor.data.cast::<u8>(), len) }
        });
        remote.services.rest();
        let work = || child.process.ask::<Vec<Timed>>(BackendRequest::Run { id: *id, profile });
        let times = tensors.run(&Vec::from_iter(inputs), &mut Vec::from_iter(outputs), work)?;
        Ok(times.into_iter().map(Timed::into_abi).collect())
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

    fn save(program) -> Blob {
        let Object { remote, id } = &program.object;
        let mut reply = remote.child()?.process.exchange::<()>(BackendRequest::Save { id: *id }, &[])?;
        reply.blobs.pop().ok_or_else(|| error!("its process sent no bytes"))
    }
}

/// Runs take turns, so the child has the one context that they need.
extern "C" fn create_context(_this: &Handle) -> Outcome<Handle> {
    Outcome::ROk(Handle::new(Arc::new(())))
}

extern "C" fn of_program(_this: &Handle, name: RStr) -> ROption<Extension> {
    match name.as_str() {
        Profile::NAME => ROption::RSome(Extension::new(&Profile { run: profile })),
        Save::NAME => ROption::RSome(Extension::new(&Save { save })),
        _ => ROption::RNone,
    }
}
