//! `fold-constants`: computes before the run whatever depends on constants alone.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Node, Tensor, ValueId};
use tenon_ops::{
    Item, Timing, evaluate_graph, evaluate_node, lower_on_constants, onnx_operator, recipe,
};
use tenon_plugin_api::abi::Key;
use tenon_plugin_api::ops::DequantizeLinear;

use super::rewrite::{Replacement, Rewriter};
use super::{PassContext, Result};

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
    results: FxHashMap<Key, Vec<Tensor>>,
    bytes: usize,
}

impl Folder {
    /// A folder that keeps up to `budget` bytes of results. The default one keeps none.
    pub fn keeping(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// New constants for a node's outputs, if all its operands are constants.
    pub(super) fn fold(&self, graph: &mut Graph, node: &Node) -> Result<Replacement> {
        let Some(inputs) = constant_operands(graph, node) else { return Ok(None) };
        let results = self.evaluate(node, &inputs)?;
        Ok(Some(results.into_iter().map(|result| graph.add_constant("", result)).collect()))
    }

    fn evaluate(&self, node: &Node, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.budget == 0 || !node.bodies.is_empty() {
            return Ok(evaluate_node(node, inputs)?);
        }
        let key = recipe(node, inputs);
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(results) = kept.results.get(&key) {
            return Ok(results.clone());
        }
        let results = evaluate_node(node, inputs)?;
        let bytes = results.iter().map(|result| result.bytes().len()).sum();
        if (WORTH_KEEPING..=self.budget).contains(&bytes) {
            if kept.bytes + bytes > self.budget {
                *kept = Kept::default();
            }
            kept.bytes += bytes;
            kept.results.insert(key, results.clone());
        }
        Ok(results)
    }
}

fn constant_operands(graph: &Graph, node: &Node) -> Option<Vec<Tensor>> {
    node.inputs.iter().map(|&input| graph.constant(input).cloned()).collect()
}

/// The pass, on either form.
pub fn fold_constants(graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
    // The general form keeps quantised weights, which only specialising can put to use.
    let is_general = graph.opset.is_some();
    fold_where(graph, cx, folder, &|node| !(is_general && node.is::<DequantizeLinear>()))
}

/// Folds the nodes that `chosen` picks.
pub(super) fn fold_where(
    graph: &mut Graph,
    cx: &PassContext,
    folder: &Folder,
    chosen: &dyn Fn(&Node) -> bool,
) -> Result<()> {
    let mut rewriter = Rewriter::new(graph, cx);
    while let Some((node, _)) = rewriter.next_node() {
        let results = match rewriter.graph.opset {
            _ if !chosen(&node) => None,
            None => fold_core(rewriter.graph, &node, cx, folder)?,
            Some(opset) => fold_onnx(rewriter.graph, &node, opset, cx)?,
        };
        match results {
            Some(results) => rewriter.replace(node, &results),
            None => rewriter.keep(node),
        }
    }
    rewriter.finish();
    Ok(())
}

fn fold_core(
    graph: &mut Graph,
    node: &Node,
    cx: &PassContext,
    folder: &Folder,
) -> Result<Replacement> {
    let folds = node.inputs.iter().all(|&input| graph.constant(input).is_some())
        && may_fold(cx, node, bytes(graph, &node.inputs), bytes(graph, &node.outputs));
    if folds { folder.fold(graph, node) } else { Ok(None) }
}

fn fold_onnx(graph: &mut Graph, node: &Node, opset: u32, cx: &PassContext) -> Result<Replacement> {
    let operand = |&input: &ValueId| match graph.constant(input) {
        Some(tensor) => Some(Item::Tensor(tensor.clone())),
        None => graph.is_absent(input).then_some(Item::None),
    };
    let inputs = node.inputs.iter().map(operand).collect::<Option<Vec<_>>>();
    let repeatable = onnx_operator(&node.op).is_some_and(|op| op.timing != Timing::Random);
    let Some(inputs) = inputs.filter(|_| repeatable) else { return Ok(None) };
    let (lowered, results) = lower_on_constants(node, opset, &inputs)?;
    let before = inputs.iter().flat_map(Item::tensors).map(|tensor| tensor.bytes().len()).sum();
    if !results.iter().all(|result| matches!(result, Item::Tensor(_)))
        || !may_fold(cx, node, before, bytes(&lowered, &lowered.outputs))
    {
        return Ok(None);
    }
    let tensors = evaluate_graph(&lowered, &[])?;
    Ok(Some(tensors.into_iter().map(|tensor| graph.add_constant("", tensor)).collect()))
}

/// Whether operands of `before` bytes may become results of `after` bytes.
fn may_fold(cx: &PassContext, node: &Node, before: usize, after: usize) -> bool {
    after.saturating_sub(before) <= cx.fold_growth_limit
        && cx.allow_rewrite("fold-constants", &node.origin)
}

fn bytes(graph: &Graph, values: &[ValueId]) -> usize {
    values.iter().map(|&value| graph.ty(value).byte_size()).sum()
}
