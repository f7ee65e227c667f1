//! Finds a model's custom operators among the manifests, and loads only their libraries.

use std::sync::Arc;

use tenon_formats::onnx::Catalog;
use tenon_ops::Declared;
use tenon_plugin_api::bail;

use super::{Entry, Functions, Native, Operator, OperatorSpec};
use crate::isolation::IsolatedOperator;
use crate::{Kind, Plugin, Registry, Result};

impl Plugin {
    /// Loads the library, and gives every operator that the manifest declares.
    pub fn operators(&self) -> Result<Vec<Operator>> {
        let manifest = self.manifest()?;
        if manifest.plugin.kind != Kind::Operators || manifest.operators.is_empty() {
            return Err(self.cannot_load("its manifest declares no operator"));
        }
        manifest.operators.iter().map(|spec| self.operator(spec)).collect()
    }

    fn operator(&self, spec: &OperatorSpec) -> Result<Operator> {
        self.check_abi()?;
        let library = self.library()?;
        let entry = Entry::new(&library, &spec.declaration);
        let load = || {
            let functions: Arc<dyn Functions> = match self.isolation() {
                Some((timeout, watch)) => Arc::new(IsolatedOperator::start(entry, timeout, watch)?),
                None => Arc::new(Native::open(&entry)?),
            };
            Operator::new(self.name(), spec, (&library, self.files()), functions)
        };
        load().map_err(|error| self.cannot_load(error.to_string()))
    }
}

impl Registry {
    /// The plugins in use that declare `domain::name`.
    fn declarers<'a>(&'a self, op: &str) -> impl Iterator<Item = (&'a Plugin, &'a OperatorSpec)> {
        let wanted = op.split_once("::");
        let plugins = self.plugins().iter().filter(|plugin| plugin.shadowed_by().is_none());
        plugins.filter_map(move |plugin| {
            let mut specs = plugin.manifest().ok()?.operators.iter();
            let spec = specs.find(|OperatorSpec { declaration: it, .. }| {
                wanted == Some((it.domain.as_str(), it.name.as_str()))
            });
            Some((plugin, spec?))
        })
    }
}

impl Catalog for Registry {
    fn declares(&self, op: &str) -> bool {
        self.declarers(op).next().is_some()
    }

    fn load(&self, op: &str) -> tenon_plugin_api::Result<Arc<dyn Declared>> {
        match &self.declarers(op).take(2).collect::<Vec<_>>()[..] {
            [] => bail!("no plugin declares {op}"),
            [(plugin, spec)] => Ok(Arc::new(plugin.operator(spec)?)),
            [(first, _), (second, _), ..] => bail!(
                "{op} is declared by both plugin `{}` ({}) and plugin `{}` ({})",
                first.name(),
                first.source(),
                second.name(),
                second.source()
            ),
        }
    }

    fn searched(&self) -> String {
        let dirs: Vec<_> = Registry::searched(self).iter().map(|it| it.to_string_lossy()).collect();
        let invalid = self.plugins().iter().filter_map(|plugin| plugin.manifest().err());
        let invalid: String = invalid.take(5).map(|error| format!("\n  skipped {error}")).collect();
        format!("no plugin for them is in {}{invalid}", dirs.join(", "))
    }
}
