//! Operators that read a tensor between its elements.

use tenon_plugin_api::ops::{self, Coordinates, GridPadding, Interpolation, Nearest};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Result, bail, ensure, register};

use super::builder::arguments;
use super::layers::FLOATS;
use super::{Builder, rule, sized_rule};
use crate::network::{Argument, Tensor};
use crate::nvinfer::{
    InterpolationMode, ResizeCoordinateTransformation as Transformation, ResizeRoundMode,
    ResizeSelector, SampleMode,
};

register!(Builder, sized_rule(resize), rule(grid_sample));

fn resize(net: &Builder, op: &ops::Resize, node: Node) -> Result<Tensor> {
    let x = net.as_held(node.input(0));
    let (shape, resized) = (node.input(0).sizes(), node.output(0).sizes());
    net.require(format_args!("Resize"), x, FLOATS);
    ensure!(!op.antialias, "TensorRT's Resize does not antialias");
    let sizes = || shape.iter().zip(&resized);
    let is_ratio = |((from, to), &scale): ((&Size, &Size), &f32)| match scale.fract() == 0. {
        true => to.equals(from * scale as i64),
        false => from.pin() as f64 * f64::from(scale) == to.pin() as f64,
    };
    let scales = &op.scales;
    ensure!(sizes().zip(scales).all(is_ratio), "the scales {scales:?} do not give whole sizes");
    let (mode, axes) = match op.mode {
        Interpolation::Nearest => (InterpolationMode::Nearest, 3),
        Interpolation::Linear => (InterpolationMode::Linear, 3),
        Interpolation::Cubic => (InterpolationMode::Cubic, 2),
    };
    let fits = x.rank >= 2 && sizes().rev().skip(axes).all(|(from, to)| from.equals(to));
    ensure!(fits, "TensorRT resizes only the last {axes} axes of a tensor with two or more");

    let (transformation, single) = match op.coordinate_transformation_mode {
        Coordinates::HalfPixel | Coordinates::HalfPixelSymmetric => {
            (Transformation::HalfPixel, ResizeSelector::Formula)
        }
        Coordinates::PytorchHalfPixel => (Transformation::HalfPixel, ResizeSelector::Upper),
        Coordinates::AlignCorners => (Transformation::AlignCorners, ResizeSelector::Upper),
        Coordinates::Asymmetric => (Transformation::Asymmetric, ResizeSelector::Formula),
        other => bail!("TensorRT's Resize has no coordinates `{}`", other.as_str()),
    };
    let rounding = match op.nearest_mode {
        Nearest::RoundPreferFloor => ResizeRoundMode::HalfDown,
        Nearest::RoundPreferCeil => ResizeRoundMode::HalfUp,
        Nearest::Floor => ResizeRoundMode::Floor,
        Nearest::Ceil => ResizeRoundMode::Ceil,
    };
    let (coefficient, exclude) = (op.cubic_coeff_a, op.exclude_outside);
    let filter = arguments![mode, transformation, single, rounding, coefficient, exclude];
    Ok(net.layer("resize", arguments![x, net.sizes(&resized), Argument::Fields(filter)], x))
}

fn grid_sample(net: &Builder, op: &ops::GridSample, node: Node) -> Result<Tensor> {
    let (x, grid) = (net.get(node.input(0)), net.get(node.input(1)));
    net.require(format_args!("GridSample"), x, FLOATS);
    ensure!(x.rank == 4, "TensorRT's GridSample takes 4 axes, not {}", x.rank);
    ensure!(x.dtype == grid.dtype, "the grid is {}, and the input {}", grid.dtype, x.dtype);
    let mode = match op.mode {
        Interpolation::Nearest => InterpolationMode::Nearest,
        Interpolation::Linear => InterpolationMode::Linear,
        Interpolation::Cubic => InterpolationMode::Cubic,
    };
    let outside = match op.padding_mode {
        GridPadding::Zeros => SampleMode::Fill,
        GridPadding::Border => SampleMode::Clamp,
        GridPadding::Reflection => SampleMode::Reflect,
    };
    Ok(net.layer("grid_sample", arguments![x, grid, mode, outside, op.align_corners], x))
}
