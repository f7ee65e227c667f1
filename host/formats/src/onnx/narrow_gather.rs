//! `GatherBlockQuantized` on 4-bit integers, as ONNX's own operators.
//!
//! Tenon may store such integers as bytes when it writes a graph, and to this operator bytes mean
//! something else. `DequantizeLinear` means the same for both.

use tenon_ir::{Attrs, Graph, Node, Type};
use tenon_plugin_api::{Result, bail, ensure};

pub(super) const OP: &str = "com.microsoft::GatherBlockQuantized";

/// Appends what the node computes.
pub(super) fn push(graph: &mut Graph, node: Node) -> Result<()> {
    let [data, indices, parameters @ ..] = &node.inputs[..] else {
        bail!("the indices are missing")
    };
    ensure!(graph.opset >= Some(21), "4-bit integers need opset 21");
    node.attrs.allow_only(&["bits", "block_size", "gather_axis", "quantize_axis"])?;
    let attr = |name: &str, default: i64| node.attrs.get(name).map(|it| it.unwrap_or(default));
    let blocks = Attrs::new()
        .with("axis", attr("quantize_axis", 1)?)
        .with("block_size", attr("block_size", 128)?);
    let real = graph.add_value(format!("{}_table", node.name()), Type::Unknown);
    let dequantize = Node::new("DequantizeLinear", [&[*data], parameters].concat(), [real]);
    graph.push(Node { attrs: blocks, origin: node.origin.clone(), ..dequantize });
    let attrs = Attrs::new().with("axis", attr("gather_axis", 0)?);
    graph.push(Node {
        attrs,
        origin: node.origin.clone(),
        ..Node::new("Gather", [real, *indices], &*node.outputs)
    });
    Ok(())
}
