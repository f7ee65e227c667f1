//! Lowers ONNX's Attention, with its packed heads, caches and further outputs.

use super::dot_product::{apply_masks, capped, probabilities, scores};
use super::mask::Visibility;
use crate::framework::prelude::*;

/// `[batch, length, heads * size]` as `[batch, length, heads, size]`.
pub fn split_heads(b: &mut Builder, x: ValueId, heads: usize) -> Result<ValueId> {
    let [batch, len, width] = &b.sizes(x)[..] else { bail!("{} must have three axes", b.ty(x)) };
    let splits = heads > 0 && width.is_multiple_of(heads);
    ensure!(splits, "{} does not split into {heads} heads", b.ty(x));
    b.reshape(x, vec![batch.clone(), len.clone(), heads.into(), width.div_floor(heads)])
}

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`.
pub fn heads_first(b: &mut Builder, x: ValueId, heads: usize) -> Result<ValueId> {
    let split = split_heads(b, x, heads)?;
    b.transpose(split, [0, 2, 1, 3])
}

/// Undoes [`heads_first`].
pub fn merge_heads(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let (shape, merged) = (b.sizes(x), b.transpose(x, [0, 2, 1, 3])?);
    b.reshape(merged, vec![shape[0].clone(), shape[2].clone(), &shape[1] * &shape[3]])
}

/// Repeats each of the heads along `axis` in place, until there are `heads` of them.
pub fn repeat_heads(b: &mut Builder, x: ValueId, axis: usize, heads: usize) -> Result<ValueId> {
    let mut shape = b.sizes(x);
    let own = shape[axis].pin() as usize;
    if own == heads {
        return Ok(x);
    }
    ensure!(own > 0 && heads.is_multiple_of(own), "{heads} heads cannot share {own} evenly");
    let [outer, inner] =
        [&shape[..=axis], &shape[axis + 1..]].map(|it| it.iter().product::<Size>());
    let single = b.reshape(x, vec![outer.clone(), 1.into(), inner.clone()])?;
    let repeated = b.expand(single, vec![outer, (heads / own).into(), inner])?;
    shape[axis] = heads.into();
    b.reshape(repeated, shape)
}

/// The queries, keys and values as `[batch, heads, length, size]`.
fn read_operands(cx: &mut Lowering) -> Result<[ValueId; 3]> {
    let mut operands = [cx.input(0)?, cx.input(1)?, cx.input(2)?];
    let (q_heads, kv_heads) = (cx.optional_attr("q_num_heads")?, cx.optional_attr("kv_num_heads")?);
    for (x, heads) in operands.iter_mut().zip([q_heads, kv_heads, kv_heads]) {
        match (cx.rank(*x), heads) {
            (3, Some(heads)) => *x = heads_first(cx, *x, heads)?,
            (3, None) => bail!("operands with three axes need q_num_heads and kv_num_heads"),
            (4, Some(heads)) if !cx.sizes(*x)[1].equals(heads) => {
                bail!("{} does not have {heads} heads", cx.ty(*x))
            }
            (4, _) => {}
            _ => bail!("{} must have three or four axes", cx.ty(*x)),
        }
    }
    Ok(operands)
}

/// One side of the sliding window, unless it is unbounded.
fn read_reach(cx: &mut Lowering, name: &str) -> Result<Option<usize>> {
    let reach = if cx.opset >= 25 { cx.attr(name, -1i64)? } else { -1 };
    ensure!(reach >= -1, "{name} must be -1 or more, not {reach}");
    Ok(usize::try_from(reach).ok())
}

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let [q, new_k, new_v] = read_operands(cx)?;
    let lengths = if cx.opset >= 24 { cx.optional(6)? } else { None };
    let (present_k, present_v) = match (cx.optional(4)?, cx.optional(5)?, lengths) {
        (None, None, _) => (new_k, new_v),
        (Some(k), Some(v), None) => (cx.concat(&[k, new_k], 2)?, cx.concat(&[v, new_v], 2)?),
        _ => bail!("past_key and past_value must come together, and without nonpad_kv_seqlen"),
    };
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| cx.sizes(q).swap_remove(axis));
    let (heads, keys) = (heads.pin() as usize, cx.sizes(present_k).swap_remove(2));
    let (before, after) =
        (read_reach(cx, "left_window_size")?, read_reach(cx, "right_window_size")?);
    let visibility = Visibility {
        scores: [batch, heads.into(), queries, keys.clone()],
        mask: cx.optional(3)?,
        past: keys - &cx.sizes(new_k)[2],
        lengths,
        before,
        after: if cx.attr("is_causal", 0i64)? != 0 { Some(0) } else { after },
    };
    let op = MaskedAttention {
        scale: cx.attr("scale", (size.pin().max(1) as f64).powf(-0.5) as f32)?,
        zero_rows: if visibility.may_hide_all() { ZeroRows::Hidden } else { ZeroRows::Never },
    };
    let mut operands = vec![q];
    for x in [present_k, present_v] {
        operands.push(repeat_heads(cx, x, 1, heads)?);
    }
    let (mut y, scores) = attend(cx, op, &visibility, operands)?;
    let first = cx.input(0)?;
    if cx.rank(first) == 3 {
        y = merge_heads(cx, y)?;
    }
    Ok([y, present_k, present_v].into_iter().chain(scores).collect())
}

/// Applies `op`, or spells it out if the node changes or wants a step in between. Gives that too.
fn attend(
    cx: &mut Lowering,
    op: MaskedAttention,
    visibility: &Visibility,
    mut operands: Vec<ValueId>,
) -> Result<(ValueId, Option<ValueId>)> {
    let dtype = cx.dtype(operands[0]);
    let (softcap, precision) = (cx.attr("softcap", 0f32)?, cx.attr("softmax_precision", dtype)?);
    let mode = cx.attr("qk_matmul_output_mode", 0usize)?;
    ensure!(mode <= 3, "qk_matmul_output_mode must be 0, 1, 2 or 3, not {mode}");
    operands[2] = cx.cast(operands[2], dtype)?;
    let is_whole = softcap <= 0. && precision == dtype && cx.outputs < 4;
    if is_whole && let Some(causal) = visibility.as_causal(op.scale) {
        return Ok((cx.apply(causal, &operands)?, None));
    }
    operands.extend(visibility.masks(cx, operands[0])?);
    if is_whole {
        let y = match op.zero_rows {
            ZeroRows::Never => {
                cx.apply(Attention { scale: op.scale, nan_to_zero: false }, &operands)
            }
            _ => cx.apply(op, &operands),
        };
        return Ok((y?, None));
    }
    op.infer(&operands.iter().map(|&operand| cx.ty(operand)).collect::<Vec<_>>())?;
    let raw = scores(cx, &op, operands[0], operands[1])?;
    let capped = capped(cx, raw, softcap)?;
    let masked = apply_masks(cx, capped, &operands[3..])?;
    let precise = cx.cast(masked, precision)?;
    let weights = probabilities(cx, &op, precise, &operands[3..])?;
    let weights = cx.cast(weights, dtype)?;
    let y = cx.apply(MatMul, &[weights, operands[2]])?;
    Ok((y, Some([raw, capped, masked, weights][mode])))
}

onnx_ops!("Attention" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    /// With equal scores, each query gives the mean of the values that it sees.
    #[test]
    fn queries_see_the_keys_that_nothing_hides() {
        let zeros = tensor(&[1, 1, 3, 1], &[0f32; 3]);
        let operands = [zeros.clone(), zeros, tensor(&[1, 1, 3, 1], &[2f32, 4., 12.])];
        let causal = || Attrs::new().with("is_causal", true);
        let flags = Tensor::from_bytes(TensorType::new(DType::BOOL, [2]), &[0, 1]).unwrap();
        for (attrs, mask, expected) in [
            (Attrs::new(), None, [6f32, 6., 6.]),
            (causal(), None, [2., 3., 6.]),
            (causal().with("softcap", 1f32), None, [2., 3., 6.]),
            (causal().with("left_window_size", 1i64), None, [2., 3., 8.]),
            (Attrs::new().with("right_window_size", 1i64), None, [3., 6., 6.]),
            (causal(), Some(flags), [0., 4., 4.]),
        ] {
            let inputs: Vec<_> = operands.iter().cloned().chain(mask).collect();
            let y = onnx("Attention", 25, attrs, &inputs).unwrap();
            assert_close(&y, &tensor(&[1, 1, 3, 1], &expected));
        }
    }
}
