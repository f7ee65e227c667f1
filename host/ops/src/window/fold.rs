//! Operators that put the elements of windows back into an image.

use super::attributes::explicit_window;
use super::conv_transpose::unfolded_shape;
use super::geometry::image_shape;
use crate::framework::prelude::*;

/// Zeros of `shape`, with `updates` at `indices` along the last axis.
fn scatter(
    b: &mut Builder,
    shape: &[usize],
    [indices, updates]: [ValueId; 2],
    reduction: ScatterReduction,
) -> Result<ValueId> {
    let zeros = b.scalar(0, updates).and_then(|zero| b.expand(zero, shape))?;
    b.apply(ScatterElements { axis: shape.len() - 1, reduction }, &[zeros, indices, updates])
}

fn lower_col2im(cx: &mut Lowering) -> Result<ValueId> {
    let (x, image, block) =
        (cx.input(0)?, shape::sizes(&cx.ints(1)?)?, shape::sizes(&cx.ints(2)?)?);
    ensure!(!image.is_empty(), "image_shape is empty");
    let window = explicit_window(cx, block, image.len())?;
    let stops = window.positions(&image)?;
    for shape in [&image, &stops] {
        cx.ty(x).with_shape(&**shape).check_limits()?;
    }
    let sliding = window.slide(&image, &stops);
    let (taps, blocks, pixels) = (sliding.taps, sliding.outputs, sliding.inputs);
    let (batch, channels) = match cx.shape(x)[..] {
        [batch, rows, columns] if rows % taps == 0 && columns == blocks => (batch, rows / taps),
        _ => {
            bail!("{} does not hold {blocks} blocks of {taps} elements for each channel", cx.ty(x))
        }
    };
    // What falls on the padding goes to one more element past the image.
    let mut places = tabulate(TensorType::new(DType::I64, [taps, blocks]), |_| pixels as i64)?;
    let table: &mut [i64] =
        bytemuck::cast_slice_mut(places.bytes_mut().expect("a new tensor is not shared"));
    sliding.for_each_run(0..blocks, &mut |run| {
        let row = &mut table[run.tap * blocks + run.output..][..run.len];
        row.iter_mut()
            .zip((run.input..).step_by(run.step))
            .for_each(|(place, at)| *place = at as i64);
    });
    let (places, rows) =
        (cx.constant(places.reshaped([taps * blocks])?), [batch * channels, taps * blocks]);
    let operands = [cx.expand(places, rows)?, cx.reshape(x, rows)?];
    let sums = scatter(cx, &[rows[0], pixels + 1], operands, ScatterReduction::Add)?;
    let sums = cx.narrow(sums, 1, 0, pixels)?;
    cx.reshape(sums, [vec![batch, channels], image].concat())
}

fn lower_unpool(cx: &mut Lowering) -> Result<ValueId> {
    let (x, indices, kernel) = (cx.input(0)?, cx.input(1)?, cx.required_attr("kernel_shape")?);
    let ty = cx.ty(x).clone();
    ensure!(cx.shape(indices) == ty.shape, "the indices {} do not fit {ty}", cx.ty(indices));
    let (batch, channels, pooled) = image_shape(&ty)?;
    let window = explicit_window(cx, kernel, pooled.len())?;
    let y = ty.with_shape(match cx.optional_ints(2)? {
        Some(shape) => shape::sizes(&shape)?,
        None => [vec![batch, channels], unfolded_shape(&window, pooled, &vec![0; pooled.len()])?]
            .concat(),
    });
    y.check_limits()?;
    ensure!(y.rank() == ty.rank(), "output_shape {:?} does not fit {ty}", y.shape);
    let operands = [cx.reshape(indices, [ty.elements()])?, cx.reshape(x, [ty.elements()])?];
    let flat = scatter(cx, &[y.elements()], operands, ScatterReduction::None)?;
    cx.reshape(flat, y.shape)
}

onnx_ops! {
    "Col2Im" => lower_col2im,
    "MaxUnpool" => lower_unpool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn blocks_add_where_they_overlap_and_vanish_on_the_padding() {
        let x = tensor(&[1, 2, 3], &[1, 2, 3, 10, 20, 30]);
        let inputs = [x, tensor(&[1], &[3i64]), tensor(&[1], &[2i64])];
        let y = onnx("Col2Im", 18, Attrs::new().with("pads", vec![1i64, 0]), &inputs);
        assert_eq!(y, Ok(tensor(&[1, 1, 3], &[12, 23, 30])));
    }

    #[test]
    fn unpooling_returns_each_maximum_to_its_place() {
        let attrs = Attrs::new().with("kernel_shape", vec![2i64]).with("strides", vec![2i64]);
        let x = tensor(&[1, 2, 2], &[1f32, 5., 7., 7.]);
        let pooled = run_onnx(("MaxPool", 12), attrs.clone(), &[x], 2).unwrap();
        assert_eq!(pooled[1], tensor(&[1, 2, 1], &[1i64, 2]));
        let y = onnx("MaxUnpool", 11, attrs, &pooled);
        assert_eq!(y, Ok(tensor(&[1, 2, 2], &[0f32, 5., 7., 0.])));
    }
}
