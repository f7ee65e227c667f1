//! The passes that turn float operators between dequantises and quantises into integer operators.

mod alone;
pub(crate) mod blocks;
mod boundary;
mod canonicalize;
mod legalize;
mod notes;
mod subgraphs;
mod table;
mod whole;

pub use canonicalize::{CANONICALIZE, evaluate_constant, is_quantized};
pub use legalize::legalize;
pub use notes::TO_INTEGER;
use tenon_ir::{Graph, Node};
use tenon_plugin_api::ops::DequantizeLinear;

use crate::fold::fold_where;
use crate::{Folder, PassContext, Result};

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
