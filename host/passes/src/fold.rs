//! `fold-constants`: computes before the run whatever depends on constants alone.

use tenon_ir::{Graph, Node, ValueId};
use tenon_ops::{Determinacy, Item, evaluate_graph, lower_on_constants, onnx_operator};
use tenon_plugin_api::ops::DequantizeLinear;

use crate::folder::Folder;
use crate::rewrite::{Replacement, Rewriter};
use crate::{PassContext, Result};

/// The pass, on either form.
pub fn fold_constants(graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
    // The general form keeps quantised weights, which only specialising can put to use.
    let is_general = graph.opset.is_some();
    fold_where(graph, cx, folder, &|node| !(is_general && node.is::<DequantizeLinear>()))
}

/// Folds the nodes that `chosen` picks.
pub(crate) fn fold_where(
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
    let folds = node.free_attrs.is_empty()
        && node.inputs.iter().all(|&input| graph.constant(input).is_some())
        && may_fold(cx, node, bytes(graph, &node.inputs), bytes(graph, &node.outputs));
    if folds { folder.fold(graph, node) } else { Ok(None) }
}

fn fold_onnx(graph: &mut Graph, node: &Node, opset: u32, cx: &PassContext) -> Result<Replacement> {
    let operand = |&input: &ValueId| match graph.constant(input) {
        Some(tensor) => Some(Item::Tensor(tensor.clone())),
        None => graph.is_absent(input).then_some(Item::None),
    };
    let inputs = node.inputs.iter().map(operand).collect::<Option<Vec<_>>>();
    let repeatable =
        onnx_operator(&node.op).is_some_and(|op| op.determinacy != Determinacy::Random);
    let Some(inputs) = inputs.filter(|_| repeatable) else { return Ok(None) };
    let (lowered, results) = lower_on_constants(node, opset, &inputs)?;
    let before = inputs.iter().flat_map(Item::tensors).map(|tensor| tensor.ty().byte_size()).sum();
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
