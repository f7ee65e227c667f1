//! Operators on sequences of tensors.

use crate::Sequence;
use crate::framework::prelude::*;
use crate::movement::concat::join;
use crate::movement::reshape::insert_axis;

/// The most tensors that SplitToSequence may make.
const MAX_PARTS: usize = 1 << 20;

/// The first operand.
fn sequence<'a>(cx: &mut Lowering<'a>) -> Result<&'a Sequence<ValueId>> {
    match cx.item(0) {
        Item::Sequence(tensors) => Ok(tensors),
        _ => bail!("input 0 is not a sequence"),
    }
}

fn lower_construct(cx: &mut Lowering) -> Result<Item> {
    let tensors = cx.inputs()?;
    shape::same_dtype(&tensors.iter().map(|&tensor| cx.ty(tensor)).collect::<Vec<_>>())?;
    Ok(Item::Sequence(tensors.into_iter().collect()))
}

fn lower_at(cx: &mut Lowering) -> Result<ValueId> {
    sequence(cx)?.at(cx.int(1)?).copied()
}

fn lower_insert(cx: &mut Lowering) -> Result<Item> {
    let (tensors, tensor) = (sequence(cx)?, cx.input(1)?);
    shape::same_dtype(&[cx.ty(*tensors.at(0).unwrap_or(&tensor)), cx.ty(tensor)])?;
    tensors.with(tensor, cx.optional_int(2)?).map(Item::Sequence)
}

fn lower_erase(cx: &mut Lowering) -> Result<Item> {
    sequence(cx)?.without(cx.optional_int(1)?).map(Item::Sequence)
}

fn lower_split(cx: &mut Lowering) -> Result<Item> {
    let (x, given) = (cx.input(0)?, cx.optional(1)?);
    let (axis, keepdims) = (cx.axis(x, 0)?, cx.attr("keepdims", true)?);
    let mut shape = cx.shape(x);
    let size = shape.remove(axis);
    let mut split = shape::sizes(&cx.optional_ints(1)?.unwrap_or(vec![1]))?;
    if given.is_none_or(|given| cx.rank(given) == 0) {
        let each = split[0];
        ensure!(each != 0, "parts of size 0 never use up {}", cx.ty(x));
        let starts = (0..size).step_by(each).take(MAX_PARTS + 1);
        split = starts.map(|start| each.min(size - start)).collect();
    }
    ensure!(split.len() <= MAX_PARTS, "{} is cut into more than {MAX_PARTS} parts", cx.ty(x));
    if size == 0 && split.is_empty() {
        return Ok(Item::Sequence(Sequence::default()));
    }
    let mut parts = cx.apply_all(Split { axis, split }, &[x])?;
    if given.is_none() && !keepdims {
        parts = parts.into_iter().map(|part| cx.reshape(part, &*shape)).collect::<Result<_>>()?;
    }
    Ok(Item::Sequence(parts.into_iter().collect()))
}

fn lower_concat(cx: &mut Lowering) -> Result<ValueId> {
    let (mut parts, stack) =
        (Vec::from_iter(sequence(cx)?.iter().copied()), cx.attr("new_axis", false)?);
    let Some(&first) = parts.first() else { bail!("the sequence is empty") };
    let axis = cx.required_attr("axis")?;
    if !stack {
        return join(cx, &parts, axis);
    }
    let axis = shape::axis(axis, cx.rank(first) + 1)?;
    for part in &mut parts {
        let (own, wanted) = (cx.ty(*part), cx.ty(first));
        ensure!(own == wanted, "{wanted} and {own} cannot be stacked");
        *part = insert_axis(cx, *part, axis)?;
    }
    cx.concat(&parts, axis)
}

onnx_ops! {
    "SequenceEmpty" => |cx| cx.attr("dtype", DType::F32).map(|_| Item::Sequence(Sequence::default())),
    "SequenceLength" => |cx| sequence(cx).and_then(|all| cx.tensor(&[], &[all.len() as i64])),
    "SequenceConstruct" => lower_construct,
    "SequenceAt" => lower_at,
    "SequenceInsert" => lower_insert,
    "SequenceErase" => lower_erase,
    "SplitToSequence" => lower_split,
    "ConcatFromSequence" => lower_concat,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    /// The tensors that an operator gives for the sequence of the scalars 1, 2 and 3.
    fn on_three(op: &str, attrs: Attrs, others: &[i64]) -> Result<Vec<Tensor>> {
        let sequence = Item::Sequence((1_i64..=3).map(Tensor::scalar).collect());
        let others = others.iter().map(|&other| Item::Tensor(Tensor::scalar(other)));
        run_on_items((op, 11), attrs, &[sequence].into_iter().chain(others).collect::<Vec<_>>(), 1)
    }

    #[test]
    fn positions_may_count_from_the_end() {
        for (op, others, y) in [
            ("SequenceLength", &[][..], &[3_i64][..]),
            ("SequenceAt", &[-3], &[1]),
            ("SequenceInsert", &[9], &[1, 2, 3, 9]),
            ("SequenceInsert", &[9, -1], &[1, 2, 9, 3]),
            ("SequenceErase", &[], &[1, 2]),
            ("SequenceErase", &[0], &[2, 3]),
        ] {
            let expected: Vec<_> = y.iter().copied().map(Tensor::scalar).collect();
            assert_eq!(on_three(op, Attrs::new(), others).unwrap(), expected, "{op}");
        }
        let outside = on_three("SequenceAt", Attrs::new(), &[3]);
        assert_refused(outside, "position 3 is out of range for a sequence of 3");
    }

    #[test]
    fn scalars_stack_along_a_new_axis() {
        let attrs = Attrs::new().with("axis", -1_i64).with("new_axis", true);
        assert_eq!(on_three("ConcatFromSequence", attrs, &[]).unwrap(), [vector(&[1_i64, 2, 3])]);
    }

    #[test]
    fn only_the_default_split_drops_its_axis() {
        let split = |inputs: &[Tensor]| {
            run_onnx(("SplitToSequence", 11), Attrs::new().with("keepdims", false), inputs, 1)
                .unwrap()
        };
        let x = || vector(&[1, 2, 3]);
        assert_eq!(split(&[x()]), [1, 2, 3].map(Tensor::scalar));
        assert_eq!(split(&[x(), Tensor::scalar(2)]), [vector(&[1, 2]), vector(&[3])]);
        assert_eq!(split(&[x(), vector(&[1, 2])]), [vector(&[1]), vector(&[2, 3])]);
    }
}
