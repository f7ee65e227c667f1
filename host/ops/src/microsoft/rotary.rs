//! Rotary embeddings that look their angles up by position.

use crate::attention::rotary::{require_pairs, rotate};
use crate::framework::prelude::*;

/// The rows of the cosines and the sines, which are the operands from `first` on.
pub fn look_up(cx: &mut Lowering, first: usize, positions: ValueId) -> Result<[ValueId; 2]> {
    // Counting from the end of the table would hide a mistake.
    let (is_negative, far) = (cx.with_scalar(Less, positions, 0)?, cx.scalar(i32::MIN, positions)?);
    let positions = cx.apply(Where, &[is_negative, far, positions])?;
    let mut rows = |index: usize| {
        let table = cx.input(index)?;
        ensure!(cx.rank(table) == 2, "the rotary table {} must have two axes", cx.ty(table));
        cx.apply(Gather { axis: 0 }, &[table, positions])
    };
    Ok([rows(first)?, rows(first + 1)?])
}

/// The positions of `length` tokens that follow each of `starts`, as `[starts, length]`.
pub fn count_from(b: &mut Builder, starts: ValueId, length: &Size) -> Result<ValueId> {
    let count = b.sizes(starts).iter().product::<Size>();
    let terms = [b.reshape(starts, vec![count, 1.into()])?, b.positions(length, 1, 2)?];
    b.apply(Add, &terms)
}

fn refuse_features(cx: &mut Lowering) -> Result<()> {
    cx.refuse_attr("is_packed_batching", false)
}

/// Turns the input by the angles that `choose` gives, which is told the number of tokens.
fn lower_with(
    cx: &mut Lowering,
    choose: impl FnOnce(&mut Lowering, &Size) -> Result<[ValueId; 2]>,
) -> Result<ValueId> {
    refuse_features(cx)?;
    let (x, table) = (cx.input(0)?, cx.input(2)?);
    let (shape, mut heads) = (cx.sizes(x), cx.attr("num_heads", 0)?);
    ensure!([3, 4].contains(&shape.len()), "{} must have three or four axes", cx.ty(x));
    if let (0, [_, _, width], Some(pairs)) = (heads, &shape[..], cx.sizes(table).last()) {
        heads = (width.pin() / (2 * pairs.pin()).max(1)) as usize;
    }
    require_pairs(cx, x, heads, table)?;
    let (angles, interleaved) =
        (choose(cx, &shape[shape.len() - 2])?, cx.attr("interleaved", false)?);
    rotate(cx, Rotary { interleaved }, x, heads, angles)
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    // The kernel for the processor does not use it.
    cx.ignore_attr("scale");
    lower_with(cx, |cx, length| {
        let mut positions = cx.input(1)?;
        if cx.rank(positions) < 2 && cx.graph.is_single(positions) {
            positions = count_from(cx, positions, length)?;
        }
        look_up(cx, 2, positions)
    })
}

/// Each token has three positions, and each angle takes one of them.
fn lower_multimodal(cx: &mut Lowering) -> Result<ValueId> {
    lower_with(cx, |cx, _| {
        let (positions, sections) =
            (cx.input(1)?, cx.required_attr::<Vec<usize>>("mrope_section")?);
        let (is_interleaved, scale) = (cx.attr("mrope_layout", false)?, cx.attr("scale", 1f32)?);
        let fits = cx.rank(positions) == 3 && cx.sizes(positions)[0].equals(3);
        ensure!(fits, "the positions {} are not [3, batch, length]", cx.ty(positions));
        let mut angles = look_up(cx, 2, positions)?;
        let shape = cx.sizes(angles[0]);
        let pairs = shape[3].pin() as usize;
        let rest = sections.iter().try_fold(pairs, |rest, &it| rest.checked_sub(it));
        ensure!(
            sections.len() == 3 && rest == Some(0),
            "{sections:?} are not three parts of {pairs}"
        );
        let stream = |pair: usize| match is_interleaved {
            true if pair / 3 < sections[pair % 3] => pair % 3,
            true => 0,
            false => {
                usize::from(pair >= sections[0]) + usize::from(pair >= sections[0] + sections[1])
            }
        };
        let ty = TensorType::new(DType::I64, [pairs]);
        let places = cx.constant(tabulate(ty, |pair| (stream(pair) * pairs + pair) as i64)?);
        for table in &mut angles {
            let side_by_side = cx.transpose(*table, [1, 2, 0, 3])?;
            let rows = cx.reshape(side_by_side, [&shape[1..3], &[(3 * pairs).into()]].concat())?;
            let chosen = cx.apply(Gather { axis: 2 }, &[rows, places])?;
            *table = cx.with_scalar(Mul, chosen, scale)?;
        }
        Ok(angles)
    })
}

constant_checks! {
    "com.microsoft::RotaryEmbedding" | "com.microsoft::MRotaryEmbedding" => refuse_features,
}

onnx_ops! {
    "com.microsoft::RotaryEmbedding" => lower,
    "com.microsoft::MRotaryEmbedding" => lower_multimodal,
}
