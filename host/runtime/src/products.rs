//! The arithmetic of a plan's products, and which kernel does each.

use rustc_hash::FxHashMap;
use tenon_ir::{Graph, Id, Name, Node, ValueId};
use tenon_passes::quant::is_quantized;

use crate::Timing;
use crate::timing::WHOLE_REGION;

/// The nodes of a stage, producers first.
pub struct Products(Vec<Share>);

struct Share {
    node: Name,
    op: Name,
    operations: u64,
    is_integer: bool,
    /// The first node that reads its result.
    user: Option<usize>,
}

/// The multiplications and additions of a convolution, a matrix product or the like. Other nodes,
/// which do about one thing to each element, have none.
pub fn operations(graph: &Graph, node: &Node) -> u64 {
    let types =
        |values: &[ValueId]| values.iter().map(|&value| graph.ty(value)).collect::<Vec<_>>();
    let op = tenon_ops::decode(&node.op, &node.attrs);
    op.map_or(0, |op| op.product_cost(&types(&node.inputs), &types(&node.outputs)))
}

impl Products {
    pub fn of(graph: &Graph) -> Self {
        let share = |node: &Node| Share {
            node: node.origin.names.first().cloned().unwrap_or_default(),
            op: node.origin.op.clone(),
            operations: operations(graph, node),
            is_integer: is_quantized(node),
            user: None,
        };
        let mut shares: Vec<_> = graph.nodes().iter().map(share).collect();
        for (index, node) in graph.nodes().iter().enumerate() {
            for producer in node.inputs.iter().filter_map(|&input| graph.producer(input)) {
                shares[producer.index()].user.get_or_insert(index);
            }
        }
        Self(shares)
    }

    /// Gives each kernel its operator, and each node's operations to its longest kernel. A node with
    /// none has been fused into one after it.
    pub fn attribute(&self, timings: &mut [Timing]) {
        let ops = FxHashMap::from_iter(self.0.iter().map(|share| (&*share.node, &*share.op)));
        for timing in timings.iter_mut().filter(|timing| timing.op.is_empty()) {
            timing.op = ops.get(&*timing.node).map_or(&*timing.kernel, |op| op).into();
        }
        let mut longest = FxHashMap::<String, usize>::default();
        for (index, timing) in timings.iter().enumerate().filter(|(_, timing)| timing.computes) {
            let known = longest.entry(timing.node.clone()).or_insert(index);
            *known = if timings[*known].time < timing.time { index } else { *known };
        }
        let mut kernels = vec![None; self.0.len()];
        for (index, share) in self.0.iter().enumerate().rev() {
            kernels[index] = longest.get(&*share.node).copied().or_else(|| kernels[share.user?]);
            if let Some(kernel) = kernels[index].filter(|_| share.operations > 0) {
                timings[kernel].operations += share.operations;
                timings[kernel].is_integer = share.is_integer;
                if timings[kernel].op != WHOLE_REGION {
                    timings[kernel].op = share.op.to_string();
                }
            }
        }
    }
}
