//! A model's own functions, and the survey of every node that its graph can reach through them.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_plugin_api::{Result, ensure, error};

use super::Catalog;
use super::proto::{Function, Graph, Model, Node, Opset};
use super::support::{self, Unsupported, domain, is_built_in};

/// The functions by domain, name and overload.
pub(super) struct Functions<'m>(FxHashMap<[String; 3], &'m Function>);

/// What is learnt about a model before any node is imported.
pub(super) struct Survey<'m> {
    /// The version of the default domain.
    pub opset: u32,
    /// The names that the model gives its nodes.
    pub node_names: FxHashSet<&'m str>,
}

impl<'m> Functions<'m> {
    pub fn new(model: &'m Model) -> Result<Self> {
        let mut functions = FxHashMap::default();
        for function in &model.functions {
            let key =
                [domain(&function.domain), &function.name, &function.overload].map(String::from);
            let is_new = functions.insert(key, function).is_none();
            ensure!(is_new, "function `{}` is defined twice", function.name);
        }
        Ok(Self(functions))
    }

    /// The function that a node calls, if it is not one of ONNX's own operators.
    pub fn callee(&self, node: &Node) -> Option<&'m Function> {
        let key = || [domain(&node.domain), &node.op, &node.overload].map(String::from);
        if domain(&node.domain).is_empty() && is_built_in(node) {
            None
        } else {
            self.0.get(&key()).copied()
        }
    }

    /// Fails with every unsupported operator at once. Functions that nothing calls do not count.
    pub fn survey(
        &self,
        model: &'m Model,
        graph: &'m Graph,
        catalog: &dyn Catalog,
    ) -> Result<Survey<'m>> {
        let (mut unsupported, mut node_names) = (Unsupported::new(catalog), FxHashSet::default());
        let (mut called, mut needs_opset) = (FxHashSet::default(), graph.nodes.is_empty());
        // ONNX requires a function's operators to mean the same in its opset as in the model's.
        // Before its third version, the format had no list of opsets.
        let mut opset =
            version(&model.opsets, "").or((1..3).contains(&model.ir_version).then_some(1));
        let mut pending = vec![(&graph.nodes, &model.opsets)];
        while let Some((nodes, opsets)) = pending.pop() {
            opset = opset.or_else(|| version(opsets, ""));
            for node in nodes {
                node_names.insert(node.name.as_str());
                needs_opset |= domain(&node.domain).is_empty();
                pending.extend(node.bodies().map(|body| (&body.nodes, opsets)));
                match self.callee(node) {
                    Some(function) if called.insert(std::ptr::from_ref(function)) => {
                        let defaults = function.defaults.iter().filter_map(|a| a.graph.as_deref());
                        let lists = defaults.map(|graph| &graph.nodes).chain([&function.nodes]);
                        pending.extend(lists.map(|nodes| (nodes, &function.opsets)));
                    }
                    None if !is_built_in(node) => {
                        let opset = version(opsets, domain(&node.domain));
                        unsupported.add(qualified_name(node), opset, node.label());
                    }
                    _ => {}
                }
            }
        }
        // Converters of classical models leave the default domain out if no node is in it.
        let opset = opset.or((!needs_opset).then_some(PLAIN_OPSET));
        let opset = opset.map(support::check_opset).transpose()?;
        unsupported.into_result()?;
        let opset = opset.ok_or_else(|| error!("imports no opset of ONNX's default domain"))?;
        Ok(Survey { opset, node_names })
    }
}

/// A node binds to the highest version of its domain that is imported.
/// The opset of a model that neither names one nor needs one.
const PLAIN_OPSET: i64 = 17;

fn version(opsets: &[Opset], name: &str) -> Option<i64> {
    opsets.iter().filter(|opset| domain(&opset.domain) == name).map(|opset| opset.version).max()
}

pub(super) fn qualified_name(node: &Node) -> String {
    match domain(&node.domain) {
        "" => node.op.clone(),
        domain => format!("{domain}::{}", node.op),
    }
}
