//! ReverseSequence: reverses a prefix of each sequence in a batch.

use crate::framework::prelude::*;

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, lengths) = (cx.input(0)?, cx.input(1)?);
    let given = [cx.attr("time_axis", 0)?, cx.attr("batch_axis", 1)?];
    let (shape, axes) = (cx.shape(x), shape::axes(&given, cx.rank(x))?);
    let (time, batch) = (axes[0], axes[1]);
    let (found, needed) = (cx.ty(lengths), TensorType::new(DType::I64, [shape[batch]]));
    ensure!(*found == needed, "the lengths must be {needed}, but are {found}");
    let lengths = cx.reshape(lengths, shape::along(shape[batch], batch, shape.len()))?;
    let steps = cx.positions(shape[time], time, shape.len())?;
    let last = cx.with_scalar(Sub, lengths, 1)?;
    let mirrored = cx.apply(Sub, &[last, steps])?;
    // A negative length mirrors every step, so that it fails as a length that is too large does.
    let (inside, negative) =
        (cx.apply(Less, &[steps, lengths])?, cx.with_scalar(Less, lengths, 0)?);
    let moves = cx.apply(Or, &[inside, negative])?;
    let sources = cx.apply(Where, &[moves, mirrored, steps])?;
    let indices = cx.expand(sources, shape)?;
    cx.apply(GatherElements { axis: time }, &[x, indices])
}

onnx_ops!("ReverseSequence" => lower);
