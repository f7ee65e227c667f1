//! The core attention operators: scaled dot products with masks that add or select.

use std::ops::Deref;

use crate::framework::prelude::*;
use crate::linear::matmul::product_work;
use crate::linear::product::{Matrix, add_product};
use crate::normalization::softmax::softmax;

/// How many queries' scores are held at a time.
const QUERIES: usize = 64;

impl Op for Attention {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=4;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        MaskedAttention::from(self).infer(inputs)
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        MaskedAttention::from(self).shapes(node, inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        MaskedAttention::from(self).run(inputs, outputs)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        Ok(Some(vec![spell_out(b, &self.into(), inputs)?]))
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        MaskedAttention::from(self).products(inputs, outputs)
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

impl Op for MaskedAttention {
    const ARITY: std::ops::RangeInclusive<usize> = 4..=5;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        shape::same_float(inputs)?;
        let (q, k, v) = (inputs[0], inputs[1], inputs[2]);
        let (&[batch, heads, queries, size], &[_, _, keys, value_size]) = (&*q.shape, &*v.shape)
        else {
            bail!("queries {q} and values {v} must have four axes");
        };
        let fits = k.shape == [batch, heads, keys, size] && v.shape[..2] == [batch, heads];
        ensure!(fits, "queries {q}, keys {k} and values {v} do not fit together");
        for (name, ty) in ["the mask", "the selection"].iter().zip(&inputs[3..]) {
            shape::require_broadcast(name, &ty.shape, &[batch, heads, queries, keys])?;
        }
        Ok(vec![q.with_shape([batch, heads, queries, value_size])])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
        let scores = [&q[..3], &k[2..3]].concat();
        let fits = |mask: &Shape| shape::require_broadcast_sizes("a mask", mask, &scores).is_ok();
        let agree = shape::are_equal(&q[..2], &k[..2])
            && q[3].equals(&k[3])
            && shape::are_equal(&k[..3], &v[..3]);
        (agree && inputs[3..].iter().all(fits)).then(|| vec![[&q[..3], &v[3..]].concat()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => attend::<F>(self, None, inputs, &mut outputs[0]))
    }

    /// Without a selection the work stays in one [`Attention`], for the backends that fuse that.
    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let &[_, _, v, mask] = inputs else { return Ok(Some(vec![spell_out(b, self, inputs)?])) };
        let nan_to_zero = self.zero_rows == ZeroRows::Nan;
        let y = b.apply(Attention { scale: self.scale, nan_to_zero }, inputs)?;
        if self.zero_rows != ZeroRows::Hidden {
            return Ok(Some(vec![y]));
        }
        // Probabilities of zero still give NaN with a value that is not finite.
        let wide = b.widen(v)?;
        let terms = b.with_scalar(Mul, wide, 0)?;
        let sums = b.apply(ReduceSum { axes: vec![2], keepdims: true }, &[terms])?;
        let blank = b.cast_like(sums, v)?;
        let hidden = hidden_rows(b, mask)?;
        b.apply_all(Where, &[hidden, blank, y]).map(Some)
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        let keys = inputs[1].shape[2];
        product_work(inputs[0], keys).saturating_add(product_work(outputs[0], keys))
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(Attention, MaskedAttention);

fn spell_out(b: &mut Builder, op: &MaskedAttention, inputs: &[ValueId]) -> Result<ValueId> {
    let raw = scores(b, op, inputs[0], inputs[1])?;
    let logits = apply_masks(b, raw, &inputs[3..])?;
    let weights = probabilities(b, op, logits, &inputs[3..])?;
    b.apply(MatMul, &[weights, inputs[2]])
}

/// `scale * q @ k^T`.
pub fn scores(b: &mut Builder, op: &MaskedAttention, q: ValueId, k: ValueId) -> Result<ValueId> {
    let scaled = |b: &mut Builder, x, factor: f32| {
        if factor == 1. { Ok(x) } else { b.with_scalar(Mul, x, factor) }
    };
    let (before, after) = op.scale_factors();
    let q = scaled(b, q, before)?;
    let k = b.transpose(k, [0, 1, 3, 2])?;
    let products = b.apply(MatMul, &[q, k])?;
    scaled(b, products, after)
}

/// `cap * tanh(scores / cap)`, or the scores if the cap is not positive.
pub fn capped(b: &mut Builder, scores: ValueId, cap: f32) -> Result<ValueId> {
    if cap <= 0. {
        return Ok(scores);
    }
    let ratio = b.with_scalar(Div, scores, cap)?;
    let bounded = b.apply(Tanh, &[ratio])?;
    b.with_scalar(Mul, bounded, cap)
}

/// The scores under `masks`, which are the operands after the values.
pub fn apply_masks(b: &mut Builder, scores: ValueId, masks: &[ValueId]) -> Result<ValueId> {
    let mut selected = scores;
    if let Some(&keep) = masks.get(1) {
        let zero = b.scalar(0, scores)?;
        let is_kept = b.apply(Greater, &[keep, zero])?;
        selected = b.apply(Where, &[is_kept, scores, zero])?;
    }
    masks.first().map_or(Ok(selected), |&mask| b.apply(Add, &[selected, mask]))
}

/// The softmax over the keys. `masks` are the operands after the values.
pub fn probabilities(
    b: &mut Builder,
    op: &MaskedAttention,
    logits: ValueId,
    masks: &[ValueId],
) -> Result<ValueId> {
    let weights = b.apply(Softmax { axis: 3 }, &[logits])?;
    let is_zero = match (op.zero_rows, masks.first()) {
        (ZeroRows::Nan, _) => b.apply(IsNaN, &[weights])?,
        (ZeroRows::Hidden, Some(&mask)) => hidden_rows(b, mask)?,
        _ => return Ok(weights),
    };
    let zero = b.scalar(0, weights)?;
    b.apply(Where, &[is_zero, zero, weights])
}

/// For each query, whether the mask is minus infinity for every key.
fn hidden_rows(b: &mut Builder, mask: ValueId) -> Result<ValueId> {
    let shape = [vec![1.into(); 4 - b.rank(mask)], b.sizes(mask)].concat();
    let mask = b.reshape(mask, shape)?;
    let largest = b.apply(ReduceMax { axes: vec![3], keepdims: true }, &[mask])?;
    b.with_scalar(Equal, largest, f64::NEG_INFINITY)
}

/// The elements that an operand which broadcasts to the scores has for one query's keys.
fn row_of<'a, F: Float>(
    (elements, strides): &'a (impl Deref<Target = [F]>, Vec<isize>),
    row: usize,
    scores: &[usize; 4],
) -> impl Iterator<Item = F> + 'a {
    let (start, step) = (shape::offset(row, &scores[..3], strides), strides[3] as usize);
    (0..scores[3]).map(move |key| elements[start + key * step])
}

/// With a `past`, a query sees only that many more keys than there are queries up to itself.
pub fn attend<F: Float>(
    op: &MaskedAttention,
    past: Option<usize>,
    inputs: &[View],
    output: &mut ViewMut,
) -> Result<()> {
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| inputs[0].shape[axis]);
    let (keys, value_size) = (inputs[2].shape[2], inputs[2].shape[3]);
    let shape = [batch, heads, queries, keys];
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].numbers::<F>());
    let (q, k, v) = (q?, k?, v?);
    let [mask, keep] = [3, 4].map(|i| {
        let x = inputs.get(i)?;
        Some(x.numbers::<F>().map(|elements| (elements, shape::broadcast_strides(&x.shape, 4))))
    });
    let (mask, keep) = (mask.transpose()?, keep.transpose()?);
    let (before, after) = op.scale_factors();
    let (before, after) = (F::of(before.into()), F::of(after.into()));
    let weigh = |row: usize, scores: &mut [F]| {
        scores.iter_mut().for_each(|score| *score *= after);
        if let Some(keep) = &keep {
            for (score, keep) in scores.iter_mut().zip(row_of(keep, row, &shape)) {
                *score = if keep > F::zero() { *score } else { F::zero() };
            }
        }
        if let Some(mask) = &mask {
            let hides = |term: F| term.as_f64() == f64::NEG_INFINITY;
            if op.zero_rows == ZeroRows::Hidden && row_of(mask, row, &shape).all(hides) {
                return scores.fill(F::zero());
            }
            scores.iter_mut().zip(row_of(mask, row, &shape)).for_each(|(x, term)| *x += term);
        }
        let later = past.and_then(|past| scores.get_mut(past + row % queries + 1..));
        later.into_iter().flatten().for_each(|score| *score += F::of(f64::NEG_INFINITY));
        softmax(scores);
        if op.zero_rows == ZeroRows::Nan {
            scores.iter_mut().filter(|weight| weight.is_nan()).for_each(|x| *x = F::zero());
        }
    };
    output.write(|y: &mut [F]| {
        y.fill(F::zero());
        for head in (0..batch * heads).filter(|_| keys > 0) {
            let k = Matrix::new(&k[head * keys * size..], keys, size).transposed();
            let v = Matrix::new(&v[head * keys * value_size..], keys, value_size);
            for start in (0..queries).step_by(QUERIES) {
                let (first, count) = (head * queries + start, QUERIES.min(queries - start));
                let mut scores = Temporary::<F>::zeros(count * keys)?;
                let mut scaled = Temporary::<F>::zeros(count * size)?;
                scaled.iter_mut().zip(&q[first * size..]).for_each(|(to, &q)| *to = q * before);
                add_product(Matrix::new(&scaled, count, size), k, &mut scores, keys)?;
                (first..).zip(scores.chunks_exact_mut(keys)).for_each(|(row, x)| weigh(row, x));
                let y = &mut y[first * value_size..];
                add_product(Matrix::new(&scores, count, keys), v, y, value_size)?;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_decomposition_agrees_for_every_mask() {
        let hidden = tensor(&[2, 1, 1, 1], &[0., f32::NEG_INFINITY]);
        for mask in [varied(&[]), varied(&[70, 5]), varied(&[2, 3, 1, 5]), hidden] {
            let inputs =
                [varied(&[2, 3, 70, 4]), varied(&[2, 3, 5, 4]), varied(&[2, 3, 5, 2]), mask];
            assert_decomposes(Attention { scale: 0.25, nan_to_zero: true }, &inputs);
        }
    }

    #[test]
    fn the_masked_decomposition_agrees_on_keys_and_values_that_are_not_finite() {
        let (nan, hide) = (f32::NAN, f32::NEG_INFINITY);
        let inputs = [
            varied(&[1, 1, 4, 1]),
            tensor(&[1, 1, 2, 1], &[1., nan]),
            tensor(&[1, 1, 2, 2], &[5., 6., 7., nan]),
            tensor(&[4, 2], &[0., hide, hide, hide, f32::MIN, f32::MIN, 1., 2.]),
            tensor(&[4, 2], &[1f32, 0., 0., 0., 0., 0., 1., 1.]),
        ];
        for zero_rows in [ZeroRows::Never, ZeroRows::Nan, ZeroRows::Hidden] {
            assert_decomposes(MaskedAttention { scale: 3., zero_rows }, &inputs);
            assert_decomposes(MaskedAttention { scale: 0.5, zero_rows }, &inputs[..4]);
        }
    }
}
