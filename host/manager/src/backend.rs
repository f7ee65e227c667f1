//! Safe calls into a backend's table. Answers are checked here, so later layers can trust them.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use tenon_plugin_api::abi::ExtensionTable;
use tenon_plugin_api::abi::sizes::{self, Sizes};
use tenon_plugin_api::abi::{self, Graph, Group, Outcome, Pattern, Project, ValueLayout};
use tenon_plugin_api::sdk::{self, FreeGraph};
use tenon_plugin_api::sizes::Symbols;

use crate::manifest::{Device, Placement};
use crate::{Error, Executable, Result, Template};

/// A live instance of a backend. Clones share it.
#[derive(Clone)]
pub struct Backend(Arc<Instance>);

struct Instance {
    name: String,
    table: abi::Backend,
    placement: Placement,
    build: String,
    threads: usize,
}

/// Calls a function of the backend's table.
macro_rules! call {
    ($backend:ident.$function:ident($($arg:expr),*)) => {{
        let table = &$backend.0.table;
        // SAFETY: the function and `this` are from one table.
        unsafe { (table.$function)(&table.this, $($arg),*) }
    }};
}

impl Backend {
    pub(crate) fn new(name: &str, table: abi::Backend, placement: Placement) -> Self {
        Self::described(name, table, placement, String::new(), 1)
    }

    pub(crate) fn described(
        name: &str,
        table: abi::Backend,
        placement: Placement,
        build: String,
        threads: usize,
    ) -> Self {
        Self(Arc::new(Instance { name: name.into(), table, placement, build, threads }))
    }

    /// Its version and its options. With the processor, they decide how it packs weights.
    pub fn build(&self) -> &str {
        &self.0.build
    }

    /// How many threads it computes on.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// A backend that is part of this program, behind the same interface as a loaded one.
    pub fn in_process(name: &str, backend: impl sdk::Backend) -> Self {
        Self::new(name, sdk::wrap_backend(backend), Placement::default())
    }

    /// The name in its manifest.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The kind of hardware that it computes on.
    pub fn device(&self) -> Device {
        self.0.placement.device
    }

    /// The fewest arithmetic operations that pay for a region's boundary.
    pub fn min_region_work(&self) -> u64 {
        self.0.placement.min_region_work
    }

    /// Whether `qnn-canonicalize` expands the quantised operators that it declines.
    pub fn expands_quantized(&self) -> bool {
        self.0.placement.expand_quantized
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
        Ok(self.answer("check", call!(self.check(graph, group)))?.into_option().map(String::from))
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
        call!(self.extension(Sizes::NAME.into())).is_some()
    }

    /// A region as source code for many sizes, and the guards of those sizes.
    pub fn emit_free(&self, region: &FreeGraph) -> Result<(Project, Symbols)> {
        let (table, free) = (self.extension::<Sizes>()?, region.free_sizes().to_abi());
        // SAFETY: the extension belongs to this backend.
        let emitted = unsafe { (table.emit)(&self.0.table.this, region.hinted(), &free) };
        let emitted = self.answer("emit", emitted)?;
        Ok((self.confined(emitted.project)?, self.guards("emit", &free, &emitted.symbols)?))
    }

    /// Compiles a region for many sizes.
    pub fn template(&self, region: &FreeGraph) -> Result<Template> {
        let (table, free) = (self.extension::<Sizes>()?, region.free_sizes().to_abi());
        // SAFETY: the extension belongs to this backend.
        let template = unsafe { (table.template)(&self.0.table.this, region.hinted(), &free) };
        let template = self.answer("template", template)?;
        let symbols = self.guards("template", &free, &template.symbols)?;
        Ok(Template::new(self.clone(), template, symbols))
    }

    fn extension<T: ExtensionTable>(&self) -> Result<&'static T> {
        let found = call!(self.extension(T::NAME.into())).into_option();
        let found =
            found.ok_or_else(|| self.failure("extension", format!("it has no `{}`", T::NAME)))?;
        found.table().map_err(|error| self.failure("extension", error.to_string()))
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

    /// Makes a region runnable.
    pub fn compile(&self, region: &Graph) -> Result<Executable> {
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
