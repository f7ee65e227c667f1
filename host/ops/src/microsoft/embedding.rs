//! The first layer of BERT: the sum of three embeddings, normalised.

use super::normalization::EPSILON;
use crate::framework::prelude::*;

/// Turns the operand at an index, or some of its rows, into real numbers.
type Decode = fn(&mut Lowering, usize, ValueId) -> Result<ValueId>;

/// Gives the result, the number of ones in each row of the mask, and the sum.
fn embed(cx: &mut Lowering, positions: Option<ValueId>, decode: Decode) -> Result<Vec<ValueId>> {
    let (words, shape) = cx.input(0).map(|words| (words, cx.sizes(words)))?;
    let [batch, length] = &shape[..] else {
        bail!("the tokens {} must have two axes", cx.ty(words))
    };
    let look_up = |cx: &mut Lowering, index: usize, indices: ValueId| {
        shape::require_broadcast_sizes("a list of indices", &cx.sizes(indices), &shape)?;
        let table = cx.input(index)?;
        ensure!(cx.rank(table) == 2, "the table {} must have two axes", cx.ty(table));
        let rows = cx.apply(Gather { axis: 0 }, &[table, indices])?;
        decode(cx, index, rows)
    };
    let placed = match positions {
        Some(positions) => look_up(cx, 3, positions)?,
        None => {
            let (table, rows) = cx.input(3).map(|table| (table, cx.sizes(table)))?;
            let fits = rows.len() == 2 && length.at_most(&rows[0]);
            ensure!(fits, "{} has no row for each of {} positions", cx.ty(table), length.pin());
            let first = cx.narrow(table, 0, 0, length)?;
            decode(cx, 3, first)?
        }
    };
    let terms = [look_up(cx, 2, words)?, placed];
    let mut sum = cx.apply(Add, &terms)?;
    if let Some(segments) = cx.optional(1)? {
        let terms = [sum, look_up(cx, 4, segments)?];
        sum = cx.apply(Add, &terms)?;
    }
    let mut operands = vec![sum];
    for index in [5, 6] {
        let stored = cx.input(index)?;
        operands.push(decode(cx, index, stored)?);
    }
    let op = LayerNormalization { axis: 2, epsilon: cx.attr("epsilon", EPSILON)? };
    let lengths = match cx.optional(7)? {
        Some(mask) => {
            let fits = shape::are_equal(&cx.sizes(mask), &shape);
            ensure!(fits, "the mask is {}, but the tokens are {}", cx.ty(mask), cx.ty(words));
            let is_one = cx.with_scalar(Equal, mask, 1)?;
            let ones = cx.cast(is_one, DType::I32)?;
            cx.apply(ReduceSum { axes: vec![1], keepdims: false }, &[ones])?
        }
        None => {
            let zero = cx.tensor(&[], &[0_i32])?;
            cx.expand(zero, vec![batch.clone()])?
        }
    };
    Ok(vec![cx.apply(op, &operands)?, lengths, sum])
}

fn lower_float(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    cx.ignore_attr("mask_index_type");
    let positions = cx.optional(8)?;
    embed(cx, positions, |_, _, real| Ok(real))
}

fn lower_quantized(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    embed(cx, None, |cx, index, stored| {
        let (scale, zero_point) = (cx.input(index + 6)?, cx.input(index + 11)?);
        let operands = [stored, cx.reshape(scale, [])?, cx.reshape(zero_point, [])?];
        cx.apply(DequantizeLinear { axis: 0, block_size: 0 }, &operands)
    })
}

onnx_ops! {
    "com.microsoft::EmbedLayerNormalization" => lower_float; learns 2..7,
    "com.microsoft::QEmbedLayerNormalization" => lower_quantized,
}
