//! Resizes of images. The host decomposes any other.

use tenon_kit::python::rules::{in_channels_last, sized};
use tenon_kit::python::{ImageResize, Script, Types};
use tenon_plugin_api::ops::Resize;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, register};

register!(
    Script,
    sized(Types(&[&[DType::F32]]), resize)
        .check(|op, node| ImageResize::of(op, node).map(drop))
        .layout(|_, group| in_channels_last(group)),
);

fn resize(script: &mut Script, op: &Resize, node: Node) -> Result<()> {
    let size = script.write_all(&node.sizes("sizes")?[2..]);
    let formula = match ImageResize::of(op, node)? {
        ImageResize::Repeated => format!("tf.image.resize($0, {size}, \"nearest\")"),
        ImageResize::Bilinear { align_corners: false } => format!("tf.image.resize($0, {size})"),
        ImageResize::Bilinear { align_corners: true } => {
            format!("tf.raw_ops.ResizeBilinear(images=$0, size={size}, align_corners=True)")
        }
    };
    script.apply(node, &Layout::channels_last(4), &formula)
}
