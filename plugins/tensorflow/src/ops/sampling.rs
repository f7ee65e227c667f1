//! Resizes of images. The host decomposes any other.

use tenon_kit::python::rules::channels_last;
use tenon_kit::python::{ImageResize, Script, Types, literal};
use tenon_plugin_api::ops::Resize;
use tenon_plugin_api::{DType, register};

register!(
    Script,
    channels_last(Types(&[&[DType::F32]]), |_, op: &Resize, node, x| {
        let size = literal(&op.sizes[2..]);
        Ok(match ImageResize::of(op, node)? {
            ImageResize::Repeated => format!("tf.image.resize({x}, {size}, \"nearest\")"),
            ImageResize::Bilinear { align_corners: false } => {
                format!("tf.image.resize({x}, {size})")
            }
            ImageResize::Bilinear { align_corners: true } => {
                format!("tf.raw_ops.ResizeBilinear(images={x}, size={size}, align_corners=True)")
            }
        })
    })
    .check(|op, node| ImageResize::of(op, node).map(drop)),
);
