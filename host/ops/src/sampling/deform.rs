//! Deformable convolution, as sampling followed by a matrix product.

use crate::framework::prelude::*;
use crate::window::conv::{conv_shape, read_conv, require_bias};

/// The points that the taps read, for [`GridSample`]. `offsets` is `[batch, taps, axes, outputs]`.
fn grid(
    b: &mut Builder,
    conv: &Conv,
    [image, kernel, output]: [&[usize]; 3],
    offsets: ValueId,
) -> Result<ValueId> {
    let (shape, axes) = (b.shape(offsets), image.len());
    let (kernel_strides, output_strides) = (shape::strides(kernel), shape::strides(output));
    let regular = tabulate(b.ty(offsets).with_shape(&shape[1..]), |i| {
        let (tap, axis, at) = (i / shape[3] / axes, i / shape[3] % axes, i % shape[3]);
        let tap = tap / kernel_strides[axis] as usize % kernel[axis];
        let at = at / output_strides[axis] as usize % output[axis];
        (at * conv.strides[axis] + tap * conv.dilations[axis]) as f64 - conv.pads[axis] as f64 + 0.5
    })?;
    let half_sizes = tabulate(b.ty(offsets).with_shape([axes, 1]), |axis| image[axis] as f64 / 2.)?;
    let (regular, half_sizes) = (b.constant(regular), b.constant(half_sizes));
    let positions = b.apply(Add, &[offsets, regular])?;
    let from_start = b.apply(Div, &[positions, half_sizes])?;
    let points = b.with_scalar(Sub, from_start, 1)?;
    let reverse =
        Slice { starts: vec![0, 0, axes - 1, 0], steps: vec![1, 1, -1, 1], sizes: shape.clone() };
    let points = b.apply(reverse, &[points])?;
    let points = b.transpose(points, [0, 1, 3, 2])?;
    b.reshape(points, [vec![shape[0], shape[1] * shape[3]], vec![1; axes - 1], vec![axes]].concat())
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, weights, offsets) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (conv, offset_groups) = (read_conv(cx, x, weights)?, cx.attr("offset_group", 1usize)?);
    let y = cx.ty(x).with_shape(conv_shape(&conv, cx.ty(x), cx.ty(weights))?);
    y.check_limits()?;
    let (x_shape, w_shape) = (cx.shape(x), cx.shape(weights));
    let (image, kernel, output) = (&x_shape[2..], &w_shape[2..], &y.shape[2..]);
    let (batch, channels, filters, group) = (x_shape[0], x_shape[1], w_shape[0], conv.group);
    let divides = (1..=channels).contains(&offset_groups) && channels % offset_groups == 0;
    ensure!(divides, "{channels} channels do not form {offset_groups} offset groups");
    let [taps, outputs] = [kernel, output].map(|shape| shape.iter().product::<usize>());
    let per_tap = |b: &mut Builder, name: &str, operand: ValueId, count: usize| {
        let expected = [&[batch, offset_groups.saturating_mul(taps * count)], output].concat();
        ensure!(b.shape(operand) == expected, "the {name} is {}, not {expected:?}", b.ty(operand));
        b.reshape(operand, [batch * offset_groups, taps, count, outputs])
    };
    let offsets = per_tap(cx, "offset", offsets, image.len())?;
    let offsets = cx.widen(offsets)?;
    let grid = grid(cx, &conv, [image, kernel, output], offsets)?;
    let planes = [batch * offset_groups, channels / offset_groups];
    let images = cx.reshape(x, [&planes, image].concat())?;
    let op = GridSample {
        mode: Interpolation::Linear,
        padding_mode: GridPadding::Zeros,
        align_corners: false,
    };
    let patches = cx.apply(op, &[images, grid])?;
    let mut patches = cx.reshape(patches, [planes[0], planes[1], taps * outputs])?;
    if let Some(mask) = cx.optional(4)? {
        let mask = per_tap(cx, "mask", mask, 1)?;
        let mask = cx.reshape(mask, [planes[0], 1, taps * outputs])?;
        patches = cx.apply(Mul, &[patches, mask])?;
    }
    let depth = w_shape[1] * taps;
    let weights = cx.reshape(weights, [group, filters / group, depth])?;
    let patches = cx.reshape(patches, [batch, group, depth, outputs])?;
    let sums = cx.apply(MatMul, &[weights, patches])?;
    let sums = cx.reshape(sums, &*y.shape)?;
    let Some(bias) = cx.optional(3)? else { return Ok(sums) };
    require_bias(Some(cx.ty(bias)), filters)?;
    let bias = cx.reshape(bias, shape::along(filters, 1, y.rank()))?;
    cx.apply(Add, &[sums, bias])
}

onnx_ops!("DeformConv" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn offsets_move_a_tap_down_and_then_across() {
        let x = tensor(&[1, 1, 2, 2], &[1f32, 2., 10., 20.]);
        let offsets = tensor(&[1, 2, 1, 1], &[0.5f32, 1.]);
        let inputs = [x, tensor(&[1, 1, 1, 1], &[2f32]), offsets, tensor(&[1], &[100f32])];
        let y = onnx("DeformConv", 19, Attrs::new().with("strides", vec![2i64, 2]), &inputs);
        assert_close(&y.unwrap(), &tensor(&[1, 1, 1, 1], &[122f32]));
    }
}
