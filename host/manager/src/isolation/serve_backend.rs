//! A child's side of an isolated backend: it turns requests into calls.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_plugin_api::abi::{self, Blob, BuiltIn, DLDevice, DLTensor, Handle, RunArgs};
use tenon_plugin_api::sdk::{FreeGraph, FreeSizes, Region, Value};
use tenon_plugin_api::{DType, Error, Result, ensure, error};

use super::graph::Received;
use super::protocol::{Answer, BackendRequest, Load, Pattern, Project, Timed, answer};
use super::staging::Staging;
use super::tensors::MappedTensors;
use crate::backend::Description;
use crate::{Backend, Executable, Manifest, Services, Template, library};

/// A backend, and all that the host has given it.
pub struct ServedBackend {
    programs: FxHashMap<u64, Program>,
    templates: FxHashMap<u64, (Template, FreeGraph)>,
    constants: Received,
    backend: Backend,
    services: Arc<Services>,
}

impl ServedBackend {
    pub fn load(load: Load) -> Result<Self> {
        let services = Services::new(load.threads);
        let (name, library, config) = load.into_parts();
        let backend = match library {
            Some(path) => library::create(&path, &config, services.table(&name))?,
            None => {
                let built_in = inventory::iter::<BuiltIn>()
                    .find(|it| Manifest::salvage_name(it.manifest).as_ref() == Some(&name))
                    .ok_or_else(|| {
                        error!("the program must call `serve_if_child` to isolate it")
                    })?;
                abi::result((built_in.create_backend)(&config, services.table(&name)))?
            }
        };
        let backend = Backend::new(backend, Description::named(&name));
        Ok(Self {
            programs: FxHashMap::default(),
            templates: FxHashMap::default(),
            constants: Received::default(),
            backend,
            services,
        })
    }

    pub fn answer(&mut self, request: BackendRequest, mut blobs: Vec<Blob>) -> Result<Answer> {
        let Self { programs, templates, constants, backend, services } = self;
        let unknown = |id| error!("region {id} has not been compiled");
        match request {
            BackendRequest::Probe { tries_device } => {
                backend.probe().map_err(reason)?;
                let device = backend.device_table().map_err(reason)?.filter(|_| tries_device);
                answer(
                    device
                        .map_or(Ok(()), |it| it.conform())
                        .map_err(|why| why.context("its device"))?,
                )
            }
            BackendRequest::Patterns => {
                let patterns = backend.patterns().map_err(reason)?;
                answer(patterns.iter().map(Pattern::new).collect::<Result<Vec<_>>>()?)
            }
            BackendRequest::Check(parcel) => {
                let graph = constants.unpack(parcel, blobs)?;
                answer(backend.check(&graph, &graph.groups[0]).map_err(reason)?)
            }
            BackendRequest::InferLayout(parcel) => {
                let graph = constants.unpack(parcel, blobs)?;
                let layouts = backend.infer_layout(&graph, &graph.groups[0]).map_err(reason)?;
                answer(Vec::from_iter(layouts.iter().map(|it| (it.value, it.layout.order(0)))))
            }
            BackendRequest::Emit(parcel) => {
                let project = backend.emit(&constants.unpack(parcel, blobs)?).map_err(reason)?;
                let (project, contents) = Project::new(project);
                Ok(Answer { blobs: contents, ..answer(project)? })
            }
            BackendRequest::Compile { id, region, is_saved } => {
                let (saved, graph) = (blobs.pop_if(|_| is_saved), constants.unpack(region, blobs)?);
                let executable = match saved {
                    Some(saved) => backend.load(&graph, &saved),
                    None => backend.compile_anew(&graph),
                };
                let executable = executable.map_err(reason)?;
                let program = programs.entry(id).insert_entry(Program::new(executable, &graph));
                answer(program.get().executable.scratch_bytes())
            }
            BackendRequest::Offers(name) => answer(backend.offers(&name)),
            BackendRequest::Rewrite(parcel) => {
                let graph = constants.unpack(parcel, blobs)?;
                answer(backend.rewrite(&graph, &graph.groups[0]).map_err(reason)?)
            }
            BackendRequest::Cost(parcel) => {
                let graph = constants.unpack(parcel, blobs)?;
                answer(backend.cost(&graph, &graph.groups[0]).map_err(reason)?)
            }
            BackendRequest::Fingerprint => {
                answer(backend.fingerprint().map_err(reason)?.map(|it| (it.text, it.is_code)))
            }
            BackendRequest::Save { id } => {
                let saved = programs.get(&id).ok_or_else(|| unknown(id))?.executable.save();
                Ok(Answer { blobs: vec![saved.map_err(reason)?], ..answer(())? })
            }
            BackendRequest::EmitFree { region, free } => {
                let region =
                    FreeGraph::new(constants.unpack(region, blobs)?, FreeSizes::from_abi(&free)?);
                let (project, symbols) = backend.emit_free(&region).map_err(reason)?;
                let (project, contents) = Project::new(project);
                Ok(Answer { blobs: contents, ..answer((project, symbols.to_abi()))? })
            }
            BackendRequest::Template { id, region, free } => {
                let region =
                    FreeGraph::new(constants.unpack(region, blobs)?, FreeSizes::from_abi(&free)?);
                let template = backend.template(&region).map_err(reason)?;
                let symbols = template.symbols().to_abi();
                templates.insert(id, (template, region));
                answer(symbols)
            }
            BackendRequest::Bind { id, template, symbols } => {
                let (template, region) =
                    templates.get(&template).ok_or_else(|| unknown(template))?;
                let executable = template.bind(&symbols).map_err(reason)?;
                let program = region.at(&symbols, |graph| Program::new(executable, graph));
                answer(programs.entry(id).insert_entry(program).get().executable.scratch_bytes())
            }
            BackendRequest::SaveTemplate { id } => {
                let saved = templates.get(&id).ok_or_else(|| unknown(id))?.0.save();
                Ok(Answer { blobs: Vec::from_iter(saved.map_err(reason)?), ..answer(())? })
            }
            BackendRequest::Restore { id } => {
                let (template, _) = templates.get(&id).ok_or_else(|| unknown(id))?;
                let saved = blobs.pop().ok_or_else(|| error!("the host sent no bytes"))?;
                answer(template.restore(&saved).map_err(reason)?)
            }
            BackendRequest::Attach { id, places } => {
                let program = programs.get_mut(&id).ok_or_else(|| unknown(id))?;
                let (given, needed) = (places.scratch_bytes, program.executable.scratch_bytes());
                ensure!(given == needed, "it needs {needed} bytes of scratch memory, not {given}");
                program.memory = Some(MappedTensors::open(places)?);
                answer(())
            }
            BackendRequest::Run { id, profile } => {
                let times = programs.get_mut(&id).ok_or_else(|| unknown(id))?.run(profile);
                services.rest();
                answer(times?)
            }
            BackendRequest::Release { id } => {
                programs.remove(&id);
                templates.remove(&id);
                answer(())
            }
        }
    }
}

/// The host names the plugin and the call itself.
fn reason(error: crate::Error) -> Error {
    match error {
        crate::Error::Call { reason, .. } | crate::Error::Unavailable { reason, .. } => {
            Error::new(reason)
        }
        other => other.into(),
    }
}

struct Program {
    context: Option<Handle>,
    executable: Executable,
    /// The inputs and then the outputs.
    boundary: Vec<Boundary>,
    input_count: usize,
    memory: Option<MappedTensors>,
    staging: Option<Staging>,
}

struct Boundary {
    dtype: DType,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

impl Program {
    fn new(executable: Executable, graph: &abi::Graph) -> Self {
        let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect();
        let describe = |value: Value| Boundary {
            dtype: value.dtype(),
            shape: signed(value.shape()),
            strides: signed(&value.layout().strides(value.shape())),
        };
        let region = Region::new(graph);
        Self {
            context: None,
            executable,
            boundary: region.inputs().chain(region.outputs()).map(describe).collect(),
            input_count: graph.inputs.len(),
            memory: None,
            staging: None,
        }
    }

    fn run(&mut self, profile: bool) -> Result<Vec<Timed>> {
        let memory = self.memory.as_mut().ok_or_else(|| error!("the region has no memory"))?;
        let tensors = self.boundary.iter().zip(memory.tensors()).map(|(it, data)| DLTensor {
            data: data.cast(),
            device: DLDevice::CPU,
            ndim: it.shape.len() as i32,
            dtype: it.dtype.into(),
            shape: it.shape.as_ptr(),
            strides: it.strides.as_ptr(),
            byte_offset: 0,
        });
        let tensors: Vec<_> = tensors.collect();
        // A context in which a run fails may be in any state, so it is not put back.
        let context = self.context.take().map_or_else(|| self.executable.create_context(), Ok);
        let context = context.map_err(reason)?;
        let (executable, scratch) = (&self.executable, memory.scratch());
        let run = |tensors: &[DLTensor], stream| {
            let (inputs, outputs) = tensors.split_at(self.input_count);
            let args = RunArgs {
                context: &context,
                inputs: inputs.into(),
                outputs: outputs.into(),
                scratch,
                stream,
            };
            // SAFETY: the host laid out separate, aligned blocks of the region's own sizes, and leaves
            // them alone until it is answered.
            unsafe {
                match profile {
                    true => executable.profile(&args),
                    false => executable.run(&args).map(|()| Vec::new()),
                }
            }
        };
        let times = executable.backend().device_table().and_then(|device| {
            let Some(device) = device else { return run(&tensors, ptr::null_mut()) };
            let sizes = self
                .boundary
                .iter()
                .map(|it| it.shape.iter().product::<i64>() as usize * it.dtype.size());
            let staging = self.staging.take().map_or_else(|| Staging::new(device, sizes), Ok)?;
            // SAFETY: as above.
            let (staging, times) = unsafe { staging.run(&tensors, self.input_count, run) }?;
            self.staging = Some(staging);
            Ok(times)
        });
        let times = times.map_err(reason)?;
        self.context = Some(context);
        Ok(times.into_iter().map(Timed::new).collect())
    }
}
