//! A stage's backends, loaded.

use std::path::Path;
use std::sync::Arc;

use tenon_formats::{NamedTensors, suggest};
use tenon_ir::Graph;
use tenon_manager::{Isolation, Need, Plugin, Registry, Services, Source};
use tenon_partition::{Policy, REFERENCE};
use tenon_passes::PassContext;
use tenon_plugin_api::{Result, bail, ensure, error};
use tenon_runtime::{Choices, Session, SessionOptions, load_policy, names_reference};
use tenon_tools::{build_project, emit, explain, write_project};

use crate::config::Backends;
use crate::workspace::Key;

/// Where a stage runs models.
#[derive(Clone)]
pub struct Target {
    pub options: SessionOptions,
    /// What its results depend on: the settings, and the plugins' files.
    pub key: Key,
}

impl Target {
    pub fn load(
        table: &Backends,
        registry: &Registry,
        services: &Arc<Services>,
        need: Need,
    ) -> Result<Self> {
        let mut choices = Choices::default();
        choices.backends.clone_from(&table.backends);
        choices.rules = table.place.iter().map(|rule| rule.parse()).collect::<Result<_, _>>()?;
        choices.strict = table.strict;
        choices.options.clone_from(&table.options);
        let policy = load_policy(&choices, registry, services, need)?;
        let mut key = Key::of_bytes(&[]).and((table, services.threads()));
        let mut is_beside = policy.backends.is_empty() || names_reference(&choices);
        for backend in &policy.backends {
            let plugin = registry.find(backend.name())?;
            key = key.and(plugin_key(plugin)?);
            is_beside |= plugin.manifest()?.backend.isolation == Isolation::InProcess;
        }
        let policy = Policy { stands_alone: !is_beside || need != Need::Run, ..policy };
        Ok(Self { options: SessionOptions { policy, passes: pass_context(table)? }, key })
    }

    pub fn names(&self) -> Vec<String> {
        let names = self.options.policy.backends.iter().map(|backend| backend.name().into());
        Some(names.collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
            .unwrap_or(vec![REFERENCE.into()])
    }

    /// The same passes, with no backend but `reference`.
    pub fn on_reference(&self) -> Self {
        let options = SessionOptions { policy: Policy::default(), ..self.options.clone() };
        Self { options, key: self.key.and(REFERENCE) }
    }

    pub fn session(&self, model: Graph) -> Result<Session> {
        Ok(Session::new(model, self.options.clone())?)
    }

    /// Fails if none of the backends takes one of the model's custom operators, whole or in parts.
    pub fn require_operators(&self, model: &Graph, inputs: &NamedTensors) -> Result<()> {
        let mut nodes = model.with_bodies().flat_map(Graph::nodes);
        if !self.options.policy.stands_alone || nodes.all(|node| node.definition.is_none()) {
            return Ok(());
        }
        let mut options = self.options.clone();
        options.policy.strict = false;
        let report = explain(model.clone(), inputs, options)?;
        let is_left = |name: &str| self.options.policy.backends.iter().all(|it| it.name() != name);
        let left = report.regions.iter().filter(|region| is_left(&region.backend));
        let mut left = left.flat_map(|region| region.ops.iter().zip(&region.nodes));
        let Some((op, node)) = left.find(|(op, _)| op.contains("::")) else { return Ok(()) };
        let reasons = report.declined.iter().filter(|declined| declined.node == *node);
        let reasons: String =
            reasons.map(|it| format!("; {}: {}", it.backend, it.reason)).collect();
        bail!("no backend of this stage takes {op} `{node}`{reasons}")
    }

    /// Has the first backend write the model as a project, and builds that.
    pub fn build(&self, model: &Graph, inputs: &NamedTensors, folder: &Path) -> Result<()> {
        let project = emit(model, inputs, &self.options.policy.backends[0], &self.options.passes)?;
        write_project(&project, folder)?;
        build_project(&project, folder)
    }
}

/// A hash of a plugin's manifest and library.
pub fn plugin_key(plugin: &Plugin) -> Result<Key> {
    match plugin.source() {
        Source::File(manifest) => {
            Ok(Key::of_file(manifest)?.and(Key::of_file(&plugin.library()?)?))
        }
        Source::BuiltIn(_) => Ok(Key::of_bytes(plugin.name().as_bytes())),
    }
}

fn pass_context(table: &Backends) -> Result<PassContext> {
    let mut cx = PassContext {
        disabled: table.disable_passes.iter().cloned().collect(),
        ..Default::default()
    };
    cx.opt_level = table.opt_level.unwrap_or(cx.opt_level);
    ensure!(cx.opt_level <= 2, "`opt_level` is 0, 1 or 2");
    let known = || {
        tenon_passes::PASSES
            .iter()
            .map(|pass| pass.name)
            .chain(tenon_partition::PASSES.iter().copied())
    };
    if let Some(name) = cx.disabled.iter().find(|name| known().all(|pass| pass != *name)) {
        bail!("there is no pass `{name}`: {}", suggest(name, known()));
    }
    for option in &table.pass_options {
        let pair = option.split_once('=').ok_or_else(|| error!("`{option}` is not KEY=VALUE"))?;
        cx.set_option(pair.0.trim(), pair.1.trim())?;
    }
    Ok(cx)
}
