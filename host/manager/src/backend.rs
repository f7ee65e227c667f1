//! Safe calls into a backend's table. Answers are checked here, so later layers can trust them.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, OnceLock};

use tenon_plugin_api::abi::sizes::{self, Sizes};
use tenon_plugin_api::abi::{self, Graph, Group, Outcome, Pattern, Project, ValueLayout};
use tenon_plugin_api::abi::{Blob, Cost, ExtensionTable, Fingerprint, Load, Rewrite};
use tenon_plugin_api::sdk::{self, FreeGraph};
use tenon_plugin_api::sizes::Symbols;

use crate::manifest::{Device, Placement, Precision};
use crate::saved::Archive;
use crate::{CallError, DeviceTable, Error, Executable, Files, Result, Template};

/// A live instance of a backend. Clones share it.
#[derive(Clone)]
pub struct Backend {
    shared: Arc<Instance>,
    /// Whether each executable is saved and loaded again before it is used.
    reloads: bool,
}

struct Instance {
    table: abi::Backend,
    description: Description,
    sizes: Offered<Sizes>,
    rewrite: Offered<Rewrite>,
    cost: Offered<Cost>,
    load: Offered<Load>,
    device: Offered<abi::Device>,
}

/// An extension, which is looked up once because checking its layout takes long.
type Offered<T> = OnceLock<Option<Result<&'static T>>>;

/// What the host knows of a backend besides its table.
pub(crate) struct Description {
    pub name: String,
    pub placement: Placement,
    pub build: String,
    pub threads: usize,
    pub files: Files,
    /// Where its saved executables are kept, if anywhere.
    pub archive: Option<Archive>,
}

impl Description {
    pub fn named(name: &str) -> Self {
        let (placement, build, files) = Default::default();
        Self { name: name.into(), placement, build, threads: 1, files, archive: None }
    }
}

/// Calls a function of the backend's table.
macro_rules! call {
    ($backend:ident.$function:ident($($arg:expr),*)) => {{
        let table = &$backend.shared.table;
        // SAFETY: the function and `this` are from one table.
        unsafe { (table.$function)(&table.this, $($arg),*) }
    }};
}

impl Backend {
    pub(crate) fn new(table: abi::Backend, description: Description) -> Self {
        let (sizes, rewrite, cost, load, device) = Default::default();
        let shared = Arc::new(Instance { table, description, sizes, rewrite, cost, load, device });
        Self { shared, reloads: false }
    }

    /// The same backend, but each executable is saved and loaded again before it is used.
    pub fn reloading(&self) -> Self {
        Self { reloads: true, ..self.clone() }
    }

    /// What it computes f32 in.
    pub fn precision(&self) -> Precision {
        self.shared.description.placement.precision
    }

    /// The further files of its plugin.
    pub fn files(&self) -> &Files {
        &self.shared.description.files
    }

    /// Its version and its options. With the processor, they decide how it packs weights.
    pub fn build(&self) -> &str {
        &self.shared.description.build
    }

    /// How many threads it computes on.
    pub fn threads(&self) -> usize {
        self.shared.description.threads
    }

    /// A backend that is part of this program, behind the same interface as a loaded one.
    pub fn in_process(name: &str, backend: impl sdk::Backend) -> Self {
        Self::new(sdk::wrap_backend(backend), Description::named(name))
    }

    /// The name in its manifest.
    pub fn name(&self) -> &str {
        &self.shared.description.name
    }

    /// The kind of hardware that it computes on.
    pub fn device(&self) -> Device {
        self.shared.description.placement.device
    }

    /// The device in whose memory it works, if it has the extension `tenon.device`.
    pub fn device_table(&self) -> Result<Option<DeviceTable>> {
        let table = self.offered(&self.shared.device).transpose()?;
        table.map(|table| DeviceTable::new(self.clone(), table)).transpose()
    }

    /// The memory that its regions' tensors are in.
    pub fn memory(&self) -> Result<abi::DLDevice> {
        Ok(self.device_table()?.map_or(abi::DLDevice::CPU, |device| device.location()))
    }

    pub(crate) fn this(&self) -> &abi::Handle {
        &self.shared.table.this
    }

    /// The fewest arithmetic operations that pay for a region's boundary.
    pub fn min_region_work(&self) -> u64 {
        self.shared.description.placement.min_region_work
    }

    /// Whether `qnn-canonicalize` expands the quantised operators that it declines.
    pub fn expands_quantized(&self) -> bool {
        self.shared.description.placement.expand_quantized
    }

    /// Says why it cannot compile on this machine, if it cannot.
    pub fn probe(&self) -> Result<()> {
        let unavailable = |reason| Error::Unavailable { plugin: self.name().into(), reason };
        call!(self.probe()).into_result().map_err(|reason| unavailable(reason.into()))
    }

    /// The groups of operators that it wants whole. Each has a name and a node, and a node's
    /// operands refer only to the nodes before it.
    pub fn patterns(&self) -> Result<Vec<Pattern>> {
        let patterns = self.answer("patterns", call!(self.patterns()))?.into_vec();
        match patterns.iter().find(|pattern| !is_well_formed(pattern)) {
            Some(bad) => {
                let reason = "needs a name, and nodes that each use only earlier ones";
                Err(self.failure("patterns", format!("pattern `{}` {reason}", bad.name)))
            }
            None => Ok(patterns),
        }
    }

    /// The reason why it declines a group, or `None` if it accepts.
    pub fn check(&self, graph: &Graph, group: &Group) -> Result<Option<String>> {
        let reason = self.answer("check", call!(self.check(graph, group)))?.into_option();
        match reason.map(|reason| CallError::from_abi(reason.into())) {
            Some(error) if error.is_crash() => Err(self.failure("check", error.message)),
            refusal => Ok(refusal.map(|refusal| refusal.message)),
        }
    }

    /// Whether it has the extension `tenon.rewrite`.
    pub fn gives_rewrites(&self) -> bool {
        self.offered(&self.shared.rewrite).is_some()
    }

    /// The text graph that it wants in the place of a group, if any.
    pub fn rewrite(&self, graph: &Graph, group: &Group) -> Result<Option<String>> {
        let Some(table) = self.offered(&self.shared.rewrite).transpose()? else { return Ok(None) };
        // SAFETY: the extension belongs to this backend.
        let text = unsafe { (table.rewrite)(&self.shared.table.this, graph, group) };
        Ok(self.answer("rewrite", text)?.into_option().map(String::from))
    }

    /// The time that it expects an accepted group to take, as a positive multiple of that on `cpu`.
    pub fn cost(&self, graph: &Graph, group: &Group) -> Result<f32> {
        let Some(table) = self.offered(&self.shared.cost).transpose()? else { return Ok(1.) };
        // SAFETY: the extension belongs to this backend.
        match self.answer("cost", unsafe { (table.cost)(&self.shared.table.this, graph, group) })? {
            cost if cost > 0. && cost.is_finite() => Ok(cost),
            cost => Err(self.failure("cost", format!("{cost} is not a positive number"))),
        }
    }

    /// The layouts that it wants for a group's inputs and gives for its outputs. Each is of a
    /// value in `graph`, and fits that value's rank. Values that are left out are plain.
    pub fn infer_layout(&self, graph: &Graph, group: &Group) -> Result<Vec<ValueLayout>> {
        let layouts = self.answer("infer_layout", call!(self.infer_layout(graph, group)))?;
        for ValueLayout { value, layout } in &layouts {
            let reason = match graph.values.get(*value as usize) {
                Some(value) if layout.fits(value.shape.len()) => continue,
                Some(abi::Value { name, shape, .. }) => {
                    format!("{layout:?} does not fit `{name}`, of shape {shape:?}")
                }
                None => format!("there is no value {value}"),
            };
            return Err(self.failure("infer_layout", reason));
        }
        Ok(layouts.into_vec())
    }

    /// A region as source code. Every file's path stays inside the project's folder.
    pub fn emit(&self, region: &Graph) -> Result<Project> {
        self.confined(self.answer("emit", call!(self.emit(region)))?)
    }

    /// Whether it has the extension `tenon.sizes`, which the next two functions need.
    pub fn takes_free_sizes(&self) -> bool {
        self.offered(&self.shared.sizes).is_some()
    }

    /// A region as source code for many sizes, and the guards of those sizes.
    pub fn emit_free(&self, region: &FreeGraph) -> Result<(Project, Symbols)> {
        let (table, free) = (self.required(&self.shared.sizes)?, region.free_sizes().to_abi());
        // SAFETY: the extension belongs to this backend.
        let emitted = unsafe { (table.emit)(&self.shared.table.this, region.hinted(), &free) };
        let emitted = self.answer("emit", emitted)?;
        Ok((self.confined(emitted.project)?, self.guards("emit", &free, &emitted.symbols)?))
    }

    /// Compiles a region for many sizes.
    pub fn template(&self, region: &FreeGraph) -> Result<Template> {
        let (table, free) = (self.required(&self.shared.sizes)?, region.free_sizes().to_abi());
        // SAFETY: the extension belongs to this backend.
        let template = unsafe { (table.template)(&self.shared.table.this, region.hinted(), &free) };
        let template = self.answer("template", template)?;
        let symbols = self.guards("template", &free, &template.symbols)?;
        let template = Template::new(self.clone(), template, symbols);
        Ok(match self.fingerprint()?.zip(self.shared.description.archive.as_ref()) {
            Some((fingerprint, archive)) => {
                let entry = archive.template_entry(self, &fingerprint, region, template.symbols());
                template.kept_in(entry)
            }
            None => template,
        })
    }

    /// Whether it has the extension with this name.
    pub(crate) fn offers(&self, name: &str) -> bool {
        call!(self.extension(name.into())).is_some()
    }

    fn offered<T: ExtensionTable>(&self, known: &Offered<T>) -> Option<Result<&'static T>> {
        let look_up = || {
            let found = call!(self.extension(T::NAME.into())).into_option()?;
            Some(found.table().map_err(|error| self.failure("extension", error.to_string())))
        };
        known.get_or_init(look_up).clone()
    }

    fn required<T: ExtensionTable>(&self, known: &Offered<T>) -> Result<&'static T> {
        let missing = || Err(self.failure("extension", format!("it has no `{}`", T::NAME)));
        self.offered(known).unwrap_or_else(missing)
    }

    /// The symbols that it answers with, which must be those that it was shown.
    fn guards(
        &self,
        call: &'static str,
        shown: &sizes::FreeSizes,
        answer: &sizes::Symbols,
    ) -> Result<Symbols> {
        if answer.hints != shown.symbols.hints {
            return Err(
                self.failure(call, "it answers with other symbols than it was shown".into())
            );
        }
        Symbols::from_abi(answer).map_err(|error| self.failure(call, error.to_string()))
    }

    fn confined(&self, project: Project) -> Result<Project> {
        let escapes = |part: &str| matches!(part, "" | "." | "..") || part.contains(['\\', ':']);
        match project.files.iter().find(|file| file.path.split('/').any(escapes)) {
            Some(file) => {
                Err(self.failure("emit", format!("`{}` is not inside the project", file.path)))
            }
            None => Ok(project),
        }
    }

    /// What its saved executables depend on, if it saves any.
    pub fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        let Some(table) = self.offered(&self.shared.load).transpose()? else { return Ok(None) };
        // SAFETY: the extension belongs to this backend.
        self.answer("fingerprint", unsafe { (table.fingerprint)(&self.shared.table.this) })
            .map(Some)
    }

    /// Makes a region runnable, from a saved executable if there is one.
    pub fn compile(&self, region: &Graph) -> Result<Executable> {
        match (self.fingerprint()?, &self.shared.description.archive) {
            (Some(_), _) if self.reloads => self.load(region, &self.compile_anew(region)?.save()?),
            (Some(fingerprint), Some(archive)) => archive.compile(self, &fingerprint, region),
            _ => self.compile_anew(region),
        }
    }

    pub(crate) fn load(&self, region: &Graph, saved: &Blob) -> Result<Executable> {
        let table = self.required(&self.shared.load)?;
        // SAFETY: the extension belongs to this backend.
        let loaded = unsafe { (table.load)(&self.shared.table.this, region, saved) };
        Ok(Executable::new(self.clone(), self.answer("load", loaded)?))
    }

    pub(crate) fn compile_anew(&self, region: &Graph) -> Result<Executable> {
        Ok(Executable::new(self.clone(), self.answer("compile", call!(self.compile(region)))?))
    }

    pub(crate) fn answer<T>(&self, call: &'static str, outcome: Outcome<T>) -> Result<T> {
        outcome.into_result().map_err(|reason| self.failure(call, reason.into()))
    }

    pub(crate) fn failure(&self, call: &'static str, reason: String) -> Error {
        Error::Call { plugin: self.name().into(), call, reason }
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.name()).finish()
    }
}

fn is_well_formed(pattern: &Pattern) -> bool {
    let looks_back = |(index, node): (usize, &abi::PatternNode)| {
        node.inputs.iter().filter_map(|operand| operand.as_node()).all(|used| used < index)
    };
    !pattern.name.is_empty()
        && !pattern.nodes.is_empty()
        && pattern.nodes.iter().enumerate().all(looks_back)
}
