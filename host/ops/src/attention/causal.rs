//! Attention in which no query sees a later key, with no mask in memory.

use super::dot_product::attend;
use crate::framework::prelude::*;

/// The operator that does all but hide the keys.
fn unmasked(op: &CausalAttention) -> MaskedAttention {
    MaskedAttention { scale: op.scale, zero_rows: ZeroRows::Never }
}

impl Op for CausalAttention {
    const ARITY: std::ops::RangeInclusive<usize> = 3..=3;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (types, q, k) = (unmasked(self).infer(inputs)?, inputs[0], inputs[1]);
        ensure!(
            !self.after_past || q.shape[2] <= k.shape[2],
            "keys {k} are fewer than queries {q}"
        );
        Ok(types)
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        (!self.after_past || inputs[0][2].at_most(&inputs[1][2])).then_some(())?;
        unmasked(self).shapes(node, inputs)
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let past = self.past(inputs[0].shape[2], inputs[1].shape[2]);
        with_float!(inputs[0].dtype, F => attend::<F>(&unmasked(self), Some(past), inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let operands = [inputs, &[mask(self, b, inputs[0], inputs[1])?]].concat();
        b.apply_all(Attention { scale: self.scale, nan_to_zero: false }, &operands).map(Some)
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        unmasked(self).products(inputs, outputs)
    }

    fn export(&self, node: &mut Export, _inputs: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(CausalAttention);

/// The matrix to add to the scores. With fixed sizes it is a constant, which any backend can read.
fn mask(op: &CausalAttention, b: &mut Builder, q: ValueId, k: ValueId) -> Result<ValueId> {
    let [queries, keys] = [q, k].map(|x| b.sizes(x).swap_remove(2));
    if let (Some(queries), Some(keys)) = (queries.fixed(), keys.fixed()) {
        let (queries, keys) = (queries as usize, keys as usize);
        let is_seen = |index: usize| index % keys <= index / keys + op.past(queries, keys);
        let term = |index| if is_seen(index) { 0. } else { f64::NEG_INFINITY };
        return Ok(b.constant(tabulate(TensorType::new(b.dtype(q), [queries, keys]), term)?));
    }
    // After a past, the last query and the last key meet, so both are counted from their ends.
    let one = b.tensor(&[], &[1_i64])?;
    let mut positions = |len: Size, axis: usize| {
        let ones = b.expand(one, shape::along(len, axis, 2))?;
        b.apply(CumSum { axis, exclusive: true, reverse: op.after_past }, &[ones])
    };
    let (query, key) = (positions(queries, 0)?, positions(keys, 1)?);
    let is_seen = b.apply(LessOrEqual, &if op.after_past { [query, key] } else { [key, query] })?;
    let terms = [is_seen, b.scalar(0, q)?, b.scalar(f64::NEG_INFINITY, q)?];
    b.apply(Where, &terms)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_decomposition_agrees_with_and_without_a_past() {
        for (queries, after_past) in [(70, false), (80, false), (3, false), (3, true), (70, true)] {
            let inputs =
                [varied(&[2, 3, queries, 4]), varied(&[2, 3, 70, 4]), varied(&[2, 3, 70, 2])];
            assert_decomposes(CausalAttention { scale: 0.25, after_past }, &inputs);
        }
    }
}
