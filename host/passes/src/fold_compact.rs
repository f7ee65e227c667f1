//! Constant folding for the nodes that are built after `fold-constants` has run.

use rustc_hash::FxHashSet;
use tenon_ir::{Graph, Node, ValueId};

use crate::fold::fold_where;
use crate::{Folder, PassContext, Result};

/// Folds the nodes of a graph in normal form whose results have no more elements than their
/// constant operands. So weights are transposed or dequantised, and a broadcast stays a node.
///
/// This is part of building those nodes and not a pass, so no option or instrument stops it.
pub fn fold_compact(graph: &mut Graph) -> Result<()> {
    let elements = |values: &[ValueId]| -> usize {
        values.iter().map(|&value| graph.hint(value).elements()).sum()
    };
    let grows = |node: &&Node| elements(&node.outputs) > elements(&node.inputs);
    let growing_nodes = graph.nodes().iter().filter(grows);
    let grown: FxHashSet<_> = growing_nodes.flat_map(|node| &node.outputs).copied().collect();
    let is_compact = |node: &Node| !node.outputs.iter().any(|output| grown.contains(output));
    let cx = PassContext { fold_growth_limit: usize::MAX, ..PassContext::default() };
    fold_where(graph, &cx, &Folder::default(), &is_compact)
}
