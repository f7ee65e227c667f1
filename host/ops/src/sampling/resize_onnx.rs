//! Lowers all versions of Resize and Upsample.

use super::resize::repetitions;
use crate::framework::prelude::*;

/// The operand at `index`, unless it is left out or empty.
fn given(cx: &mut Lowering, index: usize) -> Result<Option<Tensor>> {
    let value = cx.optional(index)?.filter(|&value| !cx.graph.is_empty(value));
    value.map(|value| cx.known(value)).transpose()
}

/// `defaults`, with `values` in place of the items at `axes`.
fn placed<T: Clone + std::fmt::Debug>(
    values: &[T],
    axes: &[usize],
    mut defaults: Vec<T>,
) -> Result<Vec<T>> {
    ensure!(values.len() == axes.len(), "{values:?} must have {} items", axes.len());
    axes.iter().zip(values).for_each(|(&axis, value)| defaults[axis] = value.clone());
    Ok(defaults)
}

/// The operator, whose `sizes` are left empty, and the shape of its result.
struct Resizing {
    op: Resize,
    sizes: Shape,
}

/// The scale as a number that multiplies a free size, if that is exact in f32.
fn whole_scale(scale: f32, size: &Size) -> Option<i64> {
    let is_whole = scale.fract() == 0. && scale < 4096. && size.fixed().is_none();
    (is_whole && (size * scale as i64).at_most(1 << 24)).then_some(scale as i64)
}

/// Resizes by `scales`, and otherwise as the versions before opset 11 do.
fn by_scales(shape: &[Size], scales: Vec<f32>, mode: Interpolation) -> Result<Resizing> {
    ensure!(scales.len() == shape.len(), "scales {scales:?} do not fit shape {shape:?}");
    let valid = scales.iter().all(|&scale| scale > 0. && scale.is_finite());
    ensure!(valid, "scales {scales:?} must be positive and finite");
    let size = |(size, &scale): (&Size, &f32)| match scale {
        1. => size.clone(),
        _ if let Some(scale) = whole_scale(scale, size) => size * scale,
        // The product is rounded to f32, so that 0.7 of 10 is 7.
        _ => ((scale * size.pin() as f32) as usize).into(),
    };
    let sizes = shape.iter().zip(&scales).map(size).collect();
    let op = Resize {
        sizes: Vec::new(),
        scales,
        mode,
        coordinate_transformation_mode: Coordinates::Asymmetric,
        nearest_mode: Nearest::Floor,
        cubic_coeff_a: -0.75,
        exclude_outside: false,
        antialias: false,
        roi: Vec::new(),
        extrapolation_value: 0.,
    };
    Ok(Resizing { op, sizes })
}

/// Applies the operator, without its scales if they say no more than its sizes.
fn apply(b: &mut Builder, Resizing { mut op, sizes }: Resizing, x: ValueId) -> Result<ValueId> {
    let shape = b.sizes(x);
    let is_implied = |((&scale, x), y): ((&f32, &Size), &Size)| match whole_scale(scale, x) {
        Some(scale) => y.equals(x * scale),
        None => scale == (y.pin() as f64 / x.pin() as f64) as f32,
    };
    if op.scales.iter().zip(&shape).zip(&sizes).all(is_implied) {
        op.scales.clear();
    }
    if op.scales.is_empty() && op.roi.is_empty() {
        if sizes == shape {
            return Ok(x);
        }
        let needs_table = |(from, to): (&Size, &Size)| {
            from != to
                && from.fixed().and(to.fixed()).is_none()
                && repetitions(&op, from, to).is_none()
        };
        let is_free = shape.iter().zip(&sizes).any(needs_table);
        if is_free && op.mode == Interpolation::Nearest && !b.graph.is_empty(x) {
            return gather_nearest(b, &op, x, sizes);
        }
    }
    append(b, &op, x, sizes)
}

fn append(b: &mut Builder, op: &Resize, x: ValueId, sizes: Shape) -> Result<ValueId> {
    let mut attrs = op.to_attrs();
    attrs.remove("sizes");
    Ok(b.apply_sized::<Resize>(attrs, [("sizes", sizes)], &[x])?[0])
}

/// Resizes each axis's positions, which depend on sizes alone, and gathers the elements at those.
/// The operator's own decomposition has tables for one size.
fn gather_nearest(b: &mut Builder, op: &Resize, mut x: ValueId, sizes: Shape) -> Result<ValueId> {
    for (axis, (from, to)) in b.sizes(x).into_iter().zip(sizes).enumerate().rev() {
        if from != to {
            let positions = b.positions(from, 0, 1)?;
            let nearest = append(b, op, positions, vec![to])?;
            x = b.apply(Gather { axis }, &[x, nearest])?;
        }
    }
    Ok(x)
}

fn lower_early(cx: &mut Lowering) -> Result<ValueId> {
    let (mut x, mode) = (cx.input(0)?, cx.attr("mode", Interpolation::Nearest)?);
    let mut scales: Vec<f32> = match cx.opset {
        ..9 => cx.required_attr("scales")?,
        _ => given(cx, 1)?.map_or_else(Vec::new, |scales| elements(&scales)),
    };
    // ONNX leaves the rounding open. Like ONNX Runtime, round up along an axis that shrinks.
    if mode == Interpolation::Nearest && scales.iter().any(|&scale| scale < 1.) {
        let shrinking = scales.iter_mut().map(|scale| std::mem::replace(scale, scale.max(1.)));
        let shrinking = shrinking.map(|scale| scale.clamp(0., 1.)).collect();
        let mut resizing = by_scales(&cx.sizes(x), shrinking, mode)?;
        resizing.op.nearest_mode = Nearest::Ceil;
        x = apply(cx, resizing, x)?;
    }
    let resizing = by_scales(&cx.sizes(x), scales, mode)?;
    apply(cx, resizing, x)
}

/// Resizes `axes` to `wanted`, or as near as their aspect ratio allows under `policy`.
fn by_sizes(
    shape: &[Size],
    axes: &[usize],
    wanted: &[Size],
    policy: &str,
    Resizing { op, sizes }: &mut Resizing,
) -> Result<()> {
    *sizes = placed(wanted, axes, shape.into())?;
    let ratios = axes.iter().map(|&axis| sizes[axis].pin() as f64 / shape[axis].pin() as f64);
    let scale = match policy {
        "stretch" => {
            op.scales.clear();
            return Ok(());
        }
        "not_larger" => ratios.fold(f64::INFINITY, f64::min),
        "not_smaller" => ratios.fold(0., f64::max),
        _ => bail!("keep_aspect_ratio_policy `{policy}` is not stretch, not_larger or not_smaller"),
    };
    for &axis in axes {
        sizes[axis] = ((scale * shape[axis].pin() as f64).round() as usize).into();
        op.scales[axis] = scale as f32;
    }
    Ok(())
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    if cx.opset < 11 {
        return lower_early(cx);
    }
    let (x, mode) = (cx.input(0)?, cx.attr("mode", Interpolation::Nearest)?);
    let (shape, rank) = (cx.sizes(x), cx.rank(x));
    let (mut axes, mut policy, mut antialias) = (None, "stretch".to_owned(), false);
    if cx.opset >= 18 {
        axes = cx.optional_attr("axes")?.filter(|axes: &Vec<i64>| !axes.is_empty());
        policy = cx.attr("keep_aspect_ratio_policy", policy)?;
        antialias = cx.attr("antialias", false)?;
    }
    let axes = shape::axes_or_leading(axes, rank, rank)?;
    let mut resizing = by_scales(&shape, vec![1.; rank], mode)?;
    match (given(cx, 2)?, cx.optional(3)?.is_some_and(|sizes| !cx.graph.is_empty(sizes))) {
        (Some(scales), false) => {
            resizing =
                by_scales(&shape, placed(&elements(&scales), &axes, resizing.op.scales)?, mode)?
        }
        (None, true) => {
            by_sizes(&shape, &axes, &shape::as_axes(&cx.size_list(3)?)?, &policy, &mut resizing)?
        }
        _ => bail!("exactly one of scales and sizes must be given"),
    }
    let op = &mut resizing.op;
    op.coordinate_transformation_mode =
        cx.attr("coordinate_transformation_mode", Coordinates::HalfPixel)?;
    op.nearest_mode = cx.attr("nearest_mode", Nearest::RoundPreferFloor)?;
    op.cubic_coeff_a = cx.attr("cubic_coeff_a", -0.75)?;
    op.exclude_outside = cx.attr("exclude_outside", false)?;
    op.extrapolation_value = cx.attr("extrapolation_value", 0.)?;
    op.antialias = antialias && mode != Interpolation::Nearest;
    if op.coordinate_transformation_mode == Coordinates::TfCropAndResize {
        let roi = given(cx, 1)?.ok_or_else(|| error!("tf_crop_and_resize needs a roi"))?;
        let bounds: Vec<_> =
            axes.iter().copied().chain(axes.iter().map(|axis| rank + axis)).collect();
        op.roi = placed(&elements(&roi), &bounds, [vec![0.; rank], vec![1.; rank]].concat())?;
    }
    apply(cx, resizing, x)
}

onnx_ops! {
    "Resize" => lower,
    "Upsample" => lower_early,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    fn resize(opset: u32, attrs: &[(&str, &str)], scale: f32) -> Result<Tensor> {
        let attrs =
            attrs.iter().fold(Attrs::new(), |all, &(name, text)| all.with(name, text.to_owned()));
        let mut inputs = vec![tensor(&[3], &[0f32, 4., 8.]), tensor(&[1], &[scale])];
        if opset > 10 {
            inputs.insert(1, varied(&[0]));
        }
        onnx("Resize", opset, attrs, &inputs)
    }

    #[test]
    fn each_version_has_its_own_coordinates() {
        let (linear, coordinates) = (("mode", "linear"), "coordinate_transformation_mode");
        for (opset, attrs, scale, expected) in [
            (10, &[][..], 2., &[0f32, 0., 4., 4., 8., 8.][..]),
            (10, &[], 0.7, &[0., 8.]),
            (10, &[linear], 2., &[0., 2., 4., 6., 8., 8.]),
            (13, &[], 0.5, &[0.]),
            (13, &[linear], 2., &[0., 1., 3., 5., 7., 8.]),
            (13, &[linear], 0.5, &[2.]),
            (13, &[linear, (coordinates, "pytorch_half_pixel")], 0.5, &[0.]),
            (13, &[linear, (coordinates, "align_corners")], 1.7, &[0., 2., 4., 6., 8.]),
            (19, &[linear, (coordinates, "half_pixel_symmetric")], 0.5, &[4.]),
        ] {
            assert_close(
                &resize(opset, attrs, scale).unwrap(),
                &tensor(&[expected.len()], expected),
            );
        }
    }

    #[test]
    fn hostile_scales_are_errors() {
        for scale in [0., -1., f32::NAN, 1e30] {
            assert!(resize(13, &[], scale).is_err(), "{scale}");
        }
    }
}
