//! ReverseSequence: reverses a prefix of each sequence in a batch.

use crate::framework::prelude::*;

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, lengths) = (cx.input(0)?, cx.input(1)?);
    let given = [cx.attr("time_axis", 0)?, cx.attr("batch_axis", 1)?];
    let (shape, axes) = (cx.shape(x), shape::axes(&given, cx.rank(x))?);
    let (time, batch) = (axes[0], axes[1]);
    let (found, needed) = (cx.ty(lengths), TensorType::new(DType::I64, [shape[batch]]));
    ensure!(*found == needed, "the lengths must be {needed}, but are {found}");
    if shape.contains(&0) {
        return Ok(x);
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn each_sequence_has_its_own_length() {
        let reverse = |lengths: [i64; 2]| {
            onnx("ReverseSequence", 10, Attrs::new(), &[counting(&[3, 2]), vector(&lengths)])
        };
        assert_eq!(reverse([2, 3]).unwrap(), whole(DType::F32, &[3, 2], &[2, 5, 0, 3, 4, 1]));
        assert_eq!(reverse([0, 1]).unwrap(), counting(&[3, 2]));
        for lengths in [[4, 1], [1, -1]] {
            assert_refused(reverse(lengths), "is out of range for axis 0 of f32[3, 2]");
        }
    }
}
