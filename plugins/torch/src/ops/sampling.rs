//! Reading between elements. The host decomposes any other `Resize`.

use tenon_kit::python::rules::{plain, require_elements, sized};
use tenon_kit::python::{ImageResize, Script, Types, literal};
use tenon_plugin_api::ops::{GridSample, Interpolation, Resize};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Layout, Result, ensure, register};

register!(
    Script,
    sized(Types::WIDE_FLOATS, |script, op: &Resize, node| {
        let (size, options) =
            (script.write_all(&node.sizes("sizes")?[2..]), interpolation(op, node)?);
        script.apply(node, &Layout::plain(), &format!("F.interpolate($0, {size}, {options})"))
    })
    .check(|op, node| interpolation(op, node).map(drop)),
    plain(Types::WIDE_FLOATS, grid_sample).check(require_elements).check(|op, node| {
        let (x, grid) = (node.input(0), node.input(1));
        ensure!(grid.dtype() == x.dtype(), "the grid is {}, not {}", grid.dtype(), x.dtype());
        let has_kernel = x.rank() == 4 || (x.rank() == 5 && op.mode != Interpolation::Cubic);
        ensure!(has_kernel, "{} sampling at rank {} is not supported", op.mode.as_str(), x.rank());
        Ok(())
    }),
);

/// The arguments of `F.interpolate` that follow the size.
fn interpolation(op: &Resize, node: Node) -> Result<&'static str> {
    Ok(match ImageResize::of(op, node)? {
        ImageResize::Repeated => "mode=\"nearest\"",
        ImageResize::Bilinear { align_corners: false } => "mode=\"bilinear\"",
        ImageResize::Bilinear { align_corners: true } => "mode=\"bilinear\", align_corners=True",
    })
}

fn grid_sample(op: &GridSample, _: Node) -> String {
    let mode = match op.mode {
        Interpolation::Nearest => "nearest",
        Interpolation::Linear => "bilinear",
        Interpolation::Cubic => "bicubic",
    };
    let (padding, align) = (op.padding_mode.as_str(), literal(&op.align_corners));
    format!("F.grid_sample($0, $1, \"{mode}\", \"{padding}\", align_corners={align})")
}
