//! The core Attention operator: scaled dot products with an additive mask.

use crate::framework::prelude::*;
use crate::linear::matmul::{offset, product_work};
use crate::linear::product::{Matrix, add_product};
use crate::normalization::softmax::softmax;

/// How many queries' scores are held at a time.
const QUERIES: usize = 64;

impl Op for Attention {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=4;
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
        if let Some(mask) = inputs.get(3) {
            shape::require_broadcast("the mask", &mask.shape, &[batch, heads, queries, keys])?;
        }
        Ok(vec![q.with_shape([batch, heads, queries, value_size])])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => attend::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let mut scores = scores(b, inputs[0], inputs[1], self.scale)?;
        if let Some(&mask) = inputs.get(3) {
            scores = b.apply(Add, &[scores, mask])?;
        }
        let weights = probabilities(b, scores, self.nan_to_zero)?;
        Ok(Some(vec![b.apply(MatMul, &[weights, inputs[2]])?]))
    }

    fn work(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        let keys = inputs[1].shape[2];
        product_work(inputs[0], keys).saturating_add(product_work(outputs[0], keys))
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(Attention);

/// `scale * q @ k^T`.
pub fn scores(b: &mut Builder, q: ValueId, k: ValueId, scale: f32) -> Result<ValueId> {
    // Scaling first keeps the products within the range of f16.
    let q = if scale == 1. { q } else { b.with_scalar(Mul, q, scale)? };
    let k = b.transpose(k, [0, 1, 3, 2])?;
    b.apply(MatMul, &[q, k])
}

/// The softmax over the keys.
pub fn probabilities(b: &mut Builder, scores: ValueId, nan_to_zero: bool) -> Result<ValueId> {
    let weights = b.apply(Softmax { axis: 3 }, &[scores])?;
    if !nan_to_zero {
        return Ok(weights);
    }
    let (is_nan, zero) = (b.apply(IsNaN, &[weights])?, b.scalar(0, weights)?);
    b.apply(Where, &[is_nan, zero, weights])
}

fn attend<F: Float>(op: &Attention, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let (rows, size) = (&inputs[0].shape[..3], inputs[0].shape[3]);
    let (queries, keys, value_size) = (rows[2], inputs[2].shape[2], inputs[2].shape[3]);
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].numbers::<F>());
    let (q, k, v, scale) = (q?, k?, v?, F::of(op.scale.into()));
    let mask = inputs.get(3).map(|mask| mask.numbers::<F>()).transpose()?;
    let strides = shape::broadcast_strides(inputs.get(3).map_or(&[], |mask| &mask.shape), 4);
    let weigh = |row: usize, scores: &mut [F]| {
        scores.iter_mut().for_each(|score| *score *= scale);
        match mask.as_ref().map(|mask| &mask[offset(row, rows, &strides)..]) {
            Some(mask) if strides[3] == 0 => scores.iter_mut().for_each(|x| *x += mask[0]),
            Some(mask) => scores.iter_mut().zip(mask).for_each(|(x, &mask)| *x += mask),
            None => {}
        }
        softmax(scores);
        if op.nan_to_zero {
            scores.iter_mut().filter(|weight| weight.is_nan()).for_each(|x| *x = F::zero());
        }
    };
    output.write(|y: &mut [F]| {
        y.fill(F::zero());
        for head in (0..rows[0] * rows[1]).filter(|_| keys > 0) {
            let k = Matrix::new(&k[head * keys * size..], keys, size).transposed();
            let v = Matrix::new(&v[head * keys * value_size..], keys, value_size);
            for start in (0..queries).step_by(QUERIES) {
                let (first, count) = (head * queries + start, QUERIES.min(queries - start));
                let mut scores = Temporary::<F>::zeros(count * keys)?;
                add_product(Matrix::new(&q[first * size..], count, size), k, &mut scores, keys)?;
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
}
