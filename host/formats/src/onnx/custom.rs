//! Gives the nodes of other domains the definitions that plugins have for them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Name, Node};
use tenon_ops::{Declared, define};
use tenon_plugin_api::{Result, bail, ensure};

/// Where custom operators come from. Each is named `domain::name`.
pub trait Catalog {
    /// Whether it has the operator. This loads no code.
    fn declares(&self, op: &str) -> bool;
    /// Loads the operator.
    fn load(&self, op: &str) -> Result<Arc<dyn Declared>>;
    /// Tells a user where it has looked in vain.
    fn searched(&self) -> String;
}

/// The catalog of a model that is opened without plugins.
pub struct NoPlugins;

impl Catalog for NoPlugins {
    fn declares(&self, _: &str) -> bool {
        false
    }

    fn load(&self, op: &str) -> Result<Arc<dyn Declared>> {
        bail!("{op} needs a plugin")
    }

    fn searched(&self) -> String {
        "no plugin folder was searched".into()
    }
}

/// Whether an operator is of a domain other than ONNX's, and not one that Tenon has itself.
pub(super) fn is_custom(op: &str) -> bool {
    op.contains("::") && tenon_ops::onnx_operator(op).is_none()
}

/// Defines every custom node of a graph and its bodies, and checks their attributes.
pub fn bind(graph: &mut Graph, catalog: &dyn Catalog) -> Result<()> {
    Binder { catalog, loaded: FxHashMap::default() }.graph(graph)
}

struct Binder<'a> {
    catalog: &'a dyn Catalog,
    loaded: FxHashMap<Name, Arc<dyn Declared>>,
}

impl Binder<'_> {
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        for id in graph.node_ids() {
            let node = &mut graph[id];
            // A plugin's operator wins over one of ONNX Runtime's that has its name.
            if is_custom(&node.op) || (node.op.contains("::") && self.catalog.declares(&node.op)) {
                self.node(node).map_err(|error| error.context(&node.origin))?;
            }
            node.bodies.iter_mut().try_for_each(|body| self.graph(&mut body.graph))?;
        }
        Ok(())
    }

    fn node(&mut self, node: &mut Node) -> Result<()> {
        ensure!(node.bodies.is_empty(), "a custom operator has no body");
        let declared = match self.loaded.entry(node.op.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.catalog.load(&node.op)?),
        };
        define(node, &**declared)
    }
}
