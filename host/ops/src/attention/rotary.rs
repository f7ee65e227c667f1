//! Rotary position embeddings.

use super::multi_head::split_heads;
use crate::framework::prelude::*;

impl Op for Rotary {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::same_float(inputs)?;
        let (x, cos, sin) = (inputs[0], inputs[1], inputs[2]);
        let fits = x.rank() == 4 && cos.rank() == 4 && cos == sin && 2 * cos.shape[3] <= x.shape[3];
        ensure!(fits, "{x} cannot be turned by the cosines {cos} and the sines {sin}");
        shape::require_broadcast("the table", &cos.shape[..3], &x.shape[..3])?;
        Ok(vec![x.clone()])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let (x, cos) = (&inputs[0], &inputs[1]);
        shape::require_broadcast_sizes("the table", &cos[..3], &x[..3]).ok()?;
        (shape::are_equal(cos, &inputs[2]) && x[3].at_least(2 * cos[3].pin()))
            .then(|| vec![x.clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => turn::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (x, cos, sin, mut pairs) = (inputs[0], inputs[1], inputs[2], b.sizes(inputs[0]));
        let half = b.sizes(cos)[3].pin() as usize;
        let rest = std::mem::replace(&mut pairs[3], half.into()) - 2 * half;
        let (second, step) = if self.interleaved { (1, 2) } else { (half, 1) };
        let mut part = |start: usize| {
            b.slice(x, [0, 0, 0, start].map(Size::from).into(), vec![1, 1, 1, step], pairs.clone())
        };
        let (re, im) = (part(0)?, part(second)?);
        let terms = [b.apply(Mul, &[re, cos])?, b.apply(Mul, &[im, sin])?];
        let mut parts = vec![b.apply(Sub, &terms)?];
        let terms = [b.apply(Mul, &[re, sin])?, b.apply(Mul, &[im, cos])?];
        parts.push(b.apply(Add, &terms)?);
        if self.interleaved {
            let column = [&pairs[..], &[1.into()]].concat();
            let columns = [b.reshape(parts[0], &*column)?, b.reshape(parts[1], column)?];
            let joined = b.concat(&columns, 4)?;
            parts = vec![b.reshape(joined, [&pairs[..3], &[(2 * half).into()]].concat())?];
        }
        if rest.at_least(1) {
            parts.push(b.narrow(x, 3, 2 * half, rest)?);
        }
        Ok(Some(vec![b.concat(&parts, 3)?]))
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(Rotary);

fn turn<F: Float>(op: &Rotary, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let [x, cos, sin] = [0, 1, 2].map(|i| inputs[i].numbers::<F>());
    let (x, cos, sin, shape) = (x?, cos?, sin?, &inputs[0].shape);
    let (strides, half) = (shape::broadcast_strides(&inputs[1].shape, 4), inputs[1].shape[3]);
    output.write(|y: &mut [F]| {
        y.copy_from_slice(&x);
        for (row, y) in y.chunks_exact_mut(shape[3]).enumerate() {
            let angles = shape::offset(row, &shape[..3], &strides);
            for pair in 0..half {
                let [i, j] =
                    if op.interleaved { [2 * pair, 2 * pair + 1] } else { [pair, half + pair] };
                let (cos, sin) = (cos[angles + pair], sin[angles + pair]);
                (y[i], y[j]) = (y[i] * cos - y[j] * sin, y[i] * sin + y[j] * cos);
            }
        }
        Ok(())
    })
}

/// Turns `x`, which is `[batch, heads, length, size]` or `[batch, length, heads * size]`, by the
/// cosines and sines of each token: `[batch, length, half]`.
pub fn rotate(
    b: &mut Builder,
    op: Rotary,
    x: ValueId,
    heads: usize,
    angles: [ValueId; 2],
) -> Result<ValueId> {
    let (split, head_axis) = if b.rank(x) == 4 { (x, 1) } else { (split_heads(b, x, heads)?, 2) };
    let mut operands = vec![split];
    for table in angles {
        let mut shape = b.sizes(table);
        ensure!(shape.len() == 3, "the cache gives {shape:?}, not [batch, length, pairs]");
        shape.insert(head_axis, 1.into());
        operands.push(b.reshape(table, shape)?);
    }
    let (y, shape) = (b.apply(op, &operands)?, b.sizes(x));
    b.reshape(y, shape)
}

/// Fails unless the `table` has an angle for each pair of the elements that rotate in a head.
pub fn require_pairs(cx: &mut Lowering, x: ValueId, heads: usize, table: ValueId) -> Result<()> {
    let split = if cx.rank(x) == 4 { x } else { split_heads(cx, x, heads)? };
    let size = cx.sizes(split)[3].pin() as usize;
    let rotated = Some(cx.attr("rotary_embedding_dim", 0)?).filter(|&len| len > 0).unwrap_or(size);
    let is_even = rotated % 2 == 0 && rotated <= size;
    ensure!(is_even, "{rotated} of a head's {size} elements cannot rotate in pairs");
    let fits = cx.sizes(table).last().is_some_and(|pairs| pairs.equals(rotated / 2));
    ensure!(fits, "the cache {} does not have {} angles in a row", cx.ty(table), rotated / 2);
    Ok(())
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    let (x, heads, mut angles) =
        (cx.input(0)?, cx.attr("num_heads", 0)?, [cx.input(1)?, cx.input(2)?]);
    require_pairs(cx, x, heads, angles[0])?;
    if let Some(positions) = cx.optional(3)? {
        for table in &mut angles {
            *table = cx.apply(Gather { axis: 0 }, &[*table, positions])?;
        }
    }
    let interleaved = cx.attr("interleaved", false)?;
    rotate(cx, Rotary { interleaved }, x, heads, angles)
}

onnx_ops!("RotaryEmbedding" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_decomposition_agrees() {
        for (interleaved, size) in [(false, 6), (true, 6), (false, 7), (true, 9)] {
            let table = varied(&[2, 1, 4, 3]);
            let inputs = [varied(&[2, 3, 4, size]), table, counting(&[2, 1, 4, 3])];
            assert_decomposes(Rotary { interleaved }, &inputs);
        }
    }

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
