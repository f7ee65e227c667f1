//! The passes that turn float operators between dequantises and quantises into integer operators.

mod alone;
mod boundary;
mod canonicalize;
mod legalize;
mod subgraphs;
mod table;
mod whole;

use tenon_ir::{Graph, Node, Origin};
use tenon_plugin_api::error;
use tenon_plugin_api::ops::DequantizeLinear;

pub use canonicalize::{CANONICALIZE, evaluate_constant, is_quantized};
pub use legalize::legalize;

use super::fold::fold_where;
use super::{Folder, Note, PassContext, Result};

/// The name of [`fake_quant_to_integer`].
pub const TO_INTEGER: &str = "fake-quant-to-integer";

/// Rewrites each subgraph between dequantises and quantises whole. With `use_qat` it then converts
/// single operators among what is left.
pub fn fake_quant_to_integer(graph: &mut Graph, cx: &PassContext, folder: &Folder) -> Result<()> {
    if !graph.nodes().iter().any(Node::is::<DequantizeLinear>) {
        return Ok(());
    }
    // Scales, and weights that the model quantises itself, must be constants to be seen as such.
    fold_where(graph, cx, folder, &|node| !node.is::<DequantizeLinear>())?;
    whole::rewrite_subgraphs(graph, cx)?;
    if cx.use_qat {
        alone::rewrite_operators(graph, cx)?;
    }
    Ok(())
}

/// Tells the instruments why a node stays in float.
fn note(cx: &PassContext, node: &Origin, reason: &str) {
    let (op, node, reason) = (node.op.to_string(), node.name().into(), reason.into());
    let note = Note { pass: TO_INTEGER, node, op, reason };
    cx.instruments.iter().for_each(|instrument| instrument.note(&note));
}

/// Reports a missing or failing rule, which under `hard_fail` is an error.
fn give_up(cx: &PassContext, node: &Origin, reason: &str) -> Result<()> {
    if cx.hard_fail {
        return Err(error!("{node} cannot run in integers: {reason}").into());
    }
    note(cx, node, reason);
    Ok(())
}
