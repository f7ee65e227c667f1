//! Attention over caches whose heads are shared, and whose lengths are operands.

use super::dot_product::{apply_masks, capped, probabilities, scores};
use super::multi_head::repeat_heads;
use crate::framework::prelude::*;
use crate::linear::matmul::product_work;
use crate::linear::product::{Matrix, add_product};
use crate::normalization::softmax::softmax;

impl Op for GroupedAttention {
    const ARITY: std::ops::RangeInclusive<usize> = 5..=7;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::same_float(&[&inputs[..3], &inputs[5..]].concat())?;
        let (q, k, v) = (inputs[0], inputs[1], inputs[2]);
        let (&[batch, heads, queries, size], &[_, groups, keys, value_size]) =
            (&*q.shape, &*v.shape)
        else {
            bail!("queries {q} and values {v} must have four axes");
        };
        let fits = k.shape == [batch, groups, keys, size] && v.shape[0] == batch;
        ensure!(fits, "queries {q}, keys {k} and values {v} do not fit together");
        ensure!(
            groups > 0 && heads.is_multiple_of(groups),
            "{heads} heads cannot share {groups} evenly"
        );
        ensure!(self.softcap >= 0., "softcap is {}", self.softcap);
        let each = TensorType::new(DType::I64, [batch]);
        for (name, &ty) in ["positions", "lengths"].iter().zip(&inputs[3..]) {
            ensure!(*ty == each, "the {name} are {ty}, not {each}");
        }
        if let Some(sinks) = inputs.get(5) {
            ensure!(sinks.shape == [heads], "the sinks are {sinks}, but there are {heads} heads");
        }
        if let Some(bias) = inputs.get(6) {
            shape::require_broadcast("the bias", &bias.shape, &[batch, heads, queries, keys])?;
        }
        Ok(vec![q.with_shape([batch, heads, queries, value_size])])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
        let heads = [&q[1], &k[1]].into_iter().chain(inputs.get(5).into_iter().flatten());
        heads.for_each(|size| _ = size.pin());
        let scores = [&q[..3], &k[2..3]].concat();
        let fits = |bias: &Shape| shape::require_broadcast_sizes("the bias", bias, &scores).is_ok();
        let agree = inputs[1..5].iter().all(|operand| operand[0].equals(&q[0]))
            && q[3].equals(&k[3])
            && shape::are_equal(&k[..3], &v[..3]);
        (agree && inputs.get(6).is_none_or(fits)).then(|| vec![[&q[..3], &v[3..]].concat()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => attend::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (q, shape) = (inputs[0], b.sizes(inputs[0]));
        let (heads, keys) = (shape[1].pin() as usize, b.sizes(inputs[1]).swap_remove(2));
        let [starts, lengths] =
            [3, 4].map(|i| b.reshape(inputs[i], shape::along(shape[0].clone(), 0, 4)));
        let (zero, hidden) = (b.scalar(0, q)?, b.scalar(f64::NEG_INFINITY, q)?);
        let (lengths, rows) = (lengths?, b.positions(&keys, 0, 2)?);
        let is_in_use = b.apply(Less, &[rows, lengths])?;
        let v = b.apply(Where, &[is_in_use, inputs[2], zero])?;
        let (k, v) = (repeat_heads(b, inputs[1], 1, heads)?, repeat_heads(b, v, 1, heads)?);
        let is_seen = sight(self, b, [&shape[2], &keys], starts?, lengths)?;
        let bias = inputs.get(6).copied().unwrap_or(zero);
        let masks = [b.apply(Where, &[is_seen, bias, hidden])?, b.cast_like(is_seen, q)?];
        let op = MaskedAttention { scale: self.scale, zero_rows: ZeroRows::Hidden };
        if self.softcap == 0. && inputs.len() == 5 {
            return b.apply_all(op, &[q, k, v, masks[0], masks[1]]).map(Some);
        }
        let raw = scores(b, &op, q, k)?;
        let bounded = capped(b, raw, self.softcap)?;
        let mut logits = apply_masks(b, bounded, &masks)?;
        if let Some(&sinks) = inputs.get(5) {
            let sinks = b.reshape(sinks, [heads, 1, 1])?;
            let column = b.expand(sinks, [&shape[..3], &[1.into()]].concat())?;
            logits = b.concat(&[logits, column], 3)?;
        }
        let weights = probabilities(b, &op, logits, &masks)?;
        let weights = b.narrow(weights, 3, 0, keys)?;
        b.apply_all(MatMul, &[weights, v]).map(Some)
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        let keys = inputs[1].shape[2];
        product_work(inputs[0], keys).saturating_add(product_work(outputs[0], keys))
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(GroupedAttention);

/// Whether each query of each sample sees each key.
fn sight(
    op: &GroupedAttention,
    b: &mut Builder,
    [queries, keys]: [&Size; 2],
    starts: ValueId,
    lengths: ValueId,
) -> Result<ValueId> {
    let (query, key) = (b.positions(queries, 0, 2)?, b.positions(keys, 1, 2)?);
    let position = b.apply(Add, &[starts, query])?;
    let mut conditions = vec![b.apply(Less, &[key, lengths])?];
    if op.causal {
        conditions.push(b.apply(LessOrEqual, &[key, position])?);
    }
    if op.window > 0 {
        let distance = b.apply(Sub, &[position, key])?;
        conditions.push(b.with_scalar(Less, distance, op.window as f64)?);
    }
    conditions[1..].iter().try_fold(conditions[0], |all, &next| b.apply(And, &[all, next]))
}

fn attend<F: Float>(op: &GroupedAttention, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| inputs[0].shape[axis]);
    let [groups, keys, value_size] = [1, 2, 3].map(|axis| inputs[2].shape[axis]);
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].numbers::<F>());
    let (q, k, v) = (q?, k?, v?);
    let [sinks, bias] = [5, 6].map(|i| inputs.get(i).map(|it| it.numbers::<F>()).transpose());
    let (sinks, bias) = (sinks?, bias?);
    let strides = shape::broadcast_strides(inputs.get(6).map_or(&[], |it| &it.shape), 4);
    let (before, after) =
        MaskedAttention { scale: op.scale, zero_rows: ZeroRows::Never }.scale_factors();
    let (before, after, cap) =
        (F::of(before.into()), F::of(after.into()), F::of(op.softcap.into()));
    let (mut scaled, mut scores) = (Temporary::<F>::zeros(size)?, Temporary::<F>::zeros(keys + 1)?);
    output.write(|y: &mut [F]| {
        y.fill(F::zero());
        for (row, y) in y.chunks_exact_mut(value_size).enumerate() {
            let (sample, head) = (row / queries / heads, row / queries % heads);
            let [start, length] = [3, 4].map(|i| inputs[i].raw::<i64>()[sample]);
            let (start, length) = GroupedAttention::extent(start, length, keys)?;
            let seen = op.visible(start + row % queries, length);
            if seen.is_empty() {
                continue;
            }
            let first = (sample * groups + head / (heads / groups)) * keys + seen.start;
            let scores = &mut scores[..=seen.len()];
            scores.fill(F::zero());
            scaled.iter_mut().zip(&q[row * size..]).for_each(|(to, &q)| *to = q * before);
            let k = Matrix::new(&k[first * size..], seen.len(), size).transposed();
            add_product(Matrix::new(&scaled, 1, size), k, scores, seen.len())?;
            let terms = shape::offset(row, &[batch, heads, queries], &strides);
            for (key, score) in seen.clone().zip(&mut *scores) {
                *score *= after;
                if op.softcap > 0. {
                    *score = cap * (*score / cap).tanh();
                }
                *score +=
                    bias.as_ref().map_or(F::zero(), |it| it[terms + key * strides[3] as usize]);
            }
            scores[seen.len()] = sinks.as_ref().map_or(F::of(f64::NEG_INFINITY), |it| it[head]);
            softmax(scores);
            let v = Matrix::new(&v[first * value_size..], seen.len(), value_size);
            add_product(Matrix::new(scores, 1, seen.len()), v, y, value_size)?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::evaluate_node;
    use crate::framework::testing::*;

    /// With equal scores, each query gives the mean of the values that it sees.
    #[test]
    fn rows_that_are_not_in_use_have_no_effect() {
        let cache = |used: [f32; 3]| tensor(&[1, 1, 4, 1], &[used[0], used[1], used[2], f32::NAN]);
        let q = tensor(&[1, 1, 2, 1], &[1f32; 2]);
        let inputs = [q, cache([0.; 3]), cache([2., 4., 12.]), vector(&[1_i64]), vector(&[3_i64])];
        for (causal, window, expected) in
            [(false, 0, [6f32, 6.]), (true, 0, [3., 6.]), (true, 2, [3., 8.])]
        {
            let op = GroupedAttention { scale: 1., softcap: 0., causal, window };
            let node = Node { attrs: op.to_attrs(), ..Node::new(GroupedAttention::NAME, [], []) };
            assert_close(
                &evaluate_node(&node, &inputs).unwrap()[0],
                &tensor(&[1, 1, 2, 1], &expected),
            );
            assert_decomposes(op, &inputs);
        }
    }

    #[test]
    fn the_decomposition_agrees_with_every_operand() {
        let inputs = [
            varied(&[3, 4, 3, 5]),
            varied(&[3, 2, 9, 5]),
            varied(&[3, 2, 9, 2]),
            vector(&[4_i64, 0, 0]),
            vector(&[7_i64, 2, 0]),
            varied(&[4]),
            varied(&[4, 3, 9]),
        ];
        for (count, softcap, window) in [(5, 0., 2), (5, 3., 0), (6, 0., 0), (7, 2., 4)] {
            let op = GroupedAttention { scale: 0.5, softcap, causal: true, window };
            assert_decomposes(op, &inputs[..count]);
        }
    }
}
