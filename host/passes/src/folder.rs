//! Evaluates nodes on constants, for `fold-constants` and for the rewrites that change weights.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Node, Tensor, ValueId};
use tenon_ops::{evaluate_node, recipe};
use tenon_plugin_api::abi::Key;

use crate::Result;

/// Results below this many bytes are as quick to compute as to look up.
const WORTH_KEEPING: usize = 16 << 10;

/// Evaluates nodes on constants. It calls their kernels and runs no pass, so no disabled pass can
/// break it. It may keep large results, so that the plans of a session share folded weights.
#[derive(Default)]
pub struct Folder {
    budget: usize,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// Each is locked while it is computed, so that only those who want the same results wait.
    results: FxHashMap<Key, Arc<Mutex<Option<Vec<Tensor>>>>>,
    bytes: usize,
}

impl Folder {
    /// A folder that keeps up to `budget` bytes of results. The default one keeps none.
    pub fn keeping(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// New constants for a node's outputs, if all its operands are constants and no size is free.
    pub(crate) fn fold(&self, graph: &mut Graph, node: &Node) -> Result<Option<Vec<ValueId>>> {
        let Some(inputs) = constant_operands(graph, node) else { return Ok(None) };
        let results = self.evaluate(node, &inputs)?;
        Ok(Some(results.into_iter().map(|result| graph.add_constant("", result)).collect()))
    }

    fn evaluate(&self, node: &Node, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.budget == 0 || !node.bodies.is_empty() {
            return Ok(evaluate_node(node, inputs)?);
        }
        let key = recipe(node, inputs);
        let slot = lock(&self.kept).results.entry(key).or_default().clone();
        let mut held = lock(&slot);
        if let Some(results) = &*held {
            return Ok(results.clone());
        }
        let results = evaluate_node(node, inputs);
        let bytes = results.iter().flatten().map(|result| result.bytes().len()).sum();
        let mut kept = lock(&self.kept);
        kept.results.remove(&key);
        if (WORTH_KEEPING..=self.budget).contains(&bytes) {
            if kept.bytes + bytes > self.budget {
                *kept = Kept::default();
            }
            kept.bytes += bytes;
            kept.results.insert(key, slot.clone());
            *held = results.as_ref().ok().cloned();
        }
        Ok(results?)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn constant_operands(graph: &Graph, node: &Node) -> Option<Vec<Tensor>> {
    node.free_attrs.is_empty().then_some(())?;
    node.inputs.iter().map(|&input| graph.constant(input).cloned()).collect()
}
