//! Quantised operators as plain arithmetic, and the evaluator of constant expressions that uses it.
//!
//! A model's own graph is expanded during placement, and only for the backends that need it.

use tenon_ir::{Graph, Node, Tensor};
use tenon_ops::{Builder, decode, evaluate_graph};
use tenon_plugin_api::Operator;
use tenon_plugin_api::ops::*;

use crate::rewrite::Rewriter;
use crate::{PassContext, Result};

/// The name of the pass that expands quantised operators.
pub const CANONICALIZE: &str = "qnn-canonicalize";

const QUANTIZED: [&str; 17] = [
    ConvInteger::NAME,
    DequantizeLinear::NAME,
    DynamicQMatMul::NAME,
    DynamicQuantizeLinear::NAME,
    Lookup::NAME,
    MatMulInteger::NAME,
    QAdd::NAME,
    QAveragePool::NAME,
    QConv::NAME,
    QConvTranspose::NAME,
    QMatMul::NAME,
    QMul::NAME,
    QReduceMean::NAME,
    QSoftmax::NAME,
    QSub::NAME,
    QuantizeLinear::NAME,
    Requantize::NAME,
];

/// Whether a node is one that `qnn-canonicalize` expands.
pub fn is_quantized(node: &Node) -> bool {
    QUANTIZED.contains(&&*node.op)
}

/// The outputs of a graph in normal form that has no inputs. It is lowered and run under the
/// [derived](PassContext::derived) context, so the passes that `cx` disables cannot break it.
pub fn evaluate_constant(mut expression: Graph, cx: &PassContext) -> Result<Vec<Tensor>> {
    let cx = &cx.derived();
    cx.instrument(CANONICALIZE, &mut expression, |graph| expand_all(graph, cx))?;
    Ok(evaluate_graph(&expression, &[])?)
}

fn expand_all(graph: &mut Graph, cx: &PassContext) -> Result<()> {
    let mut rewriter = Rewriter::new(graph, cx);
    while let Some((node, _)) = rewriter.next_node() {
        let mut b = Builder::new(rewriter.graph, node.origin.clone());
        let parts = match is_quantized(&node) {
            true => decode(&node.op, &node.attrs)?.decomposition(&mut b, &node.inputs)?,
            false => None,
        };
        match parts {
            Some(results) => rewriter.replace(node, &results),
            None => rewriter.keep(node),
        }
    }
    rewriter.finish();
    Ok(())
}
