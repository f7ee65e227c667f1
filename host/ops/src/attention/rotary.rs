//! Rotary position embeddings.

use super::multi_head::split_heads;
use crate::framework::prelude::*;

/// The cosines or sines in operand `index`, shaped to broadcast against `pairs`, which has the
/// heads along `head_axis`.
fn read_table(
    cx: &mut Lowering,
    index: usize,
    pairs: &[Size],
    head_axis: usize,
) -> Result<ValueId> {
    let mut table = cx.input(index)?;
    if let Some(positions) = cx.optional(3)? {
        table = cx.apply(Gather { axis: 0 }, &[table, positions])?;
    }
    let (mut shape, half) = (cx.sizes(table), &pairs[3]);
    ensure!(
        shape.len() == 3 && shape[2].equals(half),
        "the cache gives {shape:?}, not [batch, length, {half}]"
    );
    shape.insert(head_axis, 1.into());
    shape::require_broadcast_sizes("the cache", &shape, pairs)?;
    cx.reshape(table, shape)
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (input, heads) = (cx.input(0)?, cx.attr("num_heads", 0)?);
    let (x, head_axis) =
        if cx.rank(input) == 4 { (input, 1) } else { (split_heads(cx, input, heads)?, 2) };
    let (mut pairs, interleaved) = (cx.sizes(x), cx.attr("interleaved", false)?);
    let size = pairs[3].pin() as usize;
    let rotated = Some(cx.attr("rotary_embedding_dim", 0)?).filter(|&len| len > 0).unwrap_or(size);
    ensure!(
        rotated % 2 == 0 && rotated <= size,
        "{rotated} of a head's {size} elements cannot rotate in pairs"
    );
    pairs[3] = (rotated / 2).into();
    let (cos, sin) = (read_table(cx, 1, &pairs, head_axis)?, read_table(cx, 2, &pairs, head_axis)?);
    if cx.graph.is_empty(x) {
        return Ok(input);
    }
    let (second, step) = if interleaved { (1, 2) } else { (rotated / 2, 1) };
    let mut half = |start: usize| {
        cx.slice(x, [0, 0, 0, start].map(Size::from).into(), vec![1, 1, 1, step], pairs.clone())
    };
    let (re, im) = (half(0)?, half(second)?);
    let terms = [cx.apply(Mul, &[re, cos])?, cx.apply(Mul, &[im, sin])?];
    let mut parts = vec![cx.apply(Sub, &terms)?];
    let terms = [cx.apply(Mul, &[re, sin])?, cx.apply(Mul, &[im, cos])?];
    parts.push(cx.apply(Add, &terms)?);
    if interleaved {
        let column = [&pairs[..], &[1.into()]].concat();
        let columns = [cx.reshape(parts[0], &*column)?, cx.reshape(parts[1], column)?];
        let joined = cx.concat(&columns, 4)?;
        parts = vec![cx.reshape(joined, [&pairs[..3], &[rotated.into()]].concat())?];
    }
    if rotated < size {
        parts.push(cx.narrow(x, 3, rotated, size - rotated)?);
    }
    let (y, shape) = (cx.concat(&parts, 3)?, cx.sizes(input));
    cx.reshape(y, shape)
}

onnx_ops!("RotaryEmbedding" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn a_quarter_turn_swaps_each_pair() {
        let x = tensor(&[1, 1, 5], &[1f32, 2., 3., 4., 5.]);
        let inputs = [x, tensor(&[1, 1, 2], &[0f32; 2]), tensor(&[1, 1, 2], &[1f32; 2])];
        let attrs = Attrs::new().with("num_heads", 1i64).with("rotary_embedding_dim", 4i64);
        for (interleaved, expected) in
            [(false, [-3f32, -4., 1., 2., 5.]), (true, [-2., 1., -4., 3., 5.])]
        {
            let y = onnx(
                "RotaryEmbedding",
                23,
                attrs.clone().with("interleaved", interleaved),
                &inputs,
            );
            assert_close(&y.unwrap(), &tensor(&[1, 1, 5], &expected));
        }
    }
}
