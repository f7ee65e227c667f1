//! Writes new keys or values into a cache.

use crate::framework::prelude::*;
use crate::movement::pad::crop_and_pad;

impl Op for CacheUpdate {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=3;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (new, result) = (inputs[0], inputs[0].with_shape(&*self.shape));
        ensure!(result.rank() == 4, "the cache {result} must have four axes");
        for &part in [new].iter().chain(inputs.get(2)) {
            let fits =
                part.rank() == 4 && [0, 1, 3].iter().all(|&at| part.shape[at] == self.shape[at]);
            ensure!(fits && part.dtype == new.dtype, "{part} does not fit the cache {result}");
            let (len, capacity) = (part.shape[2], self.shape[2]);
            ensure!(len <= capacity, "a sequence of {len} is longer than its cache of {capacity}");
        }
        let starts = TensorType::new(DType::I64, [self.shape[0]]);
        ensure!(*inputs[1] == starts, "the positions are {}, not {starts}", inputs[1]);
        Ok(vec![result])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let shape = node.sizes("shape")?;
        let fits = |part: &Shape| {
            [0, 1, 3].iter().all(|&at| part[at].equals(&shape[at])) && part[2].at_most(&shape[2])
        };
        let all_fit = fits(&inputs[0]) && inputs.get(2).is_none_or(fits);
        (all_fit && inputs[1][0].equals(&shape[0])).then(|| vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (new, row) = (inputs[0], self.shape[3] * inputs[0].dtype.size());
        let (old, earlier) = inputs.get(2).map_or((&[][..], 0), |old| (old.bytes, old.shape[2]));
        for (head, cache) in outputs[0].bytes.chunks_exact_mut(self.shape[2] * row).enumerate() {
            let start = inputs[1].raw::<i64>()[head / self.shape[1]];
            let place = self.place(start, new.shape[2], earlier)?;
            let (kept, rest) = cache.split_at_mut(earlier * row);
            kept.copy_from_slice(&old[head * earlier * row..][..earlier * row]);
            rest.fill(0);
            let len = place.len() * row;
            cache[place.start * row..][..len].copy_from_slice(&new.bytes[head * len..][..len]);
        }
        Ok(())
    }

    /// Each row of the result picks its source, since more backends can gather than scatter.
    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        let (new, shape) = (inputs[0], b.attribute("shape", &self.shape));
        let (batch, capacity, rows) = (&shape[0], &shape[2], b.sizes(new).swap_remove(2));
        let old = match inputs.get(2) {
            Some(&old) => {
                let margins = [(2, [0.into(), capacity - &b.sizes(old)[2]])];
                crop_and_pad(b, old, margins, PadMode::Constant, None)?
            }
            None => b.scalar(0, new)?,
        };
        if b.graph.is_empty(new) {
            return Ok(Some(vec![b.expand(old, shape)?]));
        }
        let starts = b.reshape(inputs[1], shape::along(batch.clone(), 0, 2))?;
        let (places, last_row) =
            (b.positions(capacity, 0, 1)?, b.size_scalar(&rows - 1, DType::I64)?);
        // Looking the last place up fails if it is past the end.
        let ends = b.apply(Add, &[starts, last_row])?;
        let ends = b.apply(Gather { axis: 0 }, &[places, ends])?;
        let bounds =
            [b.apply(LessOrEqual, &[starts, places])?, b.apply(LessOrEqual, &[places, ends])?];
        let is_new = b.apply(And, &bounds)?;
        let (row, zero) = (b.apply(Sub, &[places, starts])?, b.scalar(0, starts)?);
        let row = b.apply(Where, &[is_new, row, zero])?;
        let sample = [b.positions(batch, 0, 2)?, b.size_scalar(&rows, DType::I64)?];
        let first = b.apply(Mul, &sample)?;
        let sources = b.apply(Add, &[first, row])?;
        let by_row = b.transpose(new, [0, 2, 1, 3])?;
        let by_row = b.reshape(by_row, vec![batch * &rows, shape[1].clone(), shape[3].clone()])?;
        let picked = b.apply(Gather { axis: 0 }, &[by_row, sources])?;
        let picked = b.transpose(picked, [0, 2, 1, 3])?;
        let is_new =
            b.reshape(is_new, vec![batch.clone(), 1.into(), capacity.clone(), 1.into()])?;
        b.apply_all(Where, &[is_new, picked, old]).map(Some)
    }

    fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
        node.decomposed = true;
        Ok(())
    }
}

core_ops!(CacheUpdate);

/// A cache of `capacity` rows that holds the `old` one, and `new` rows from `starts` on.
pub fn update_cache(
    b: &mut Builder,
    [new, starts]: [ValueId; 2],
    old: Option<ValueId>,
    capacity: &Size,
) -> Result<ValueId> {
    let mut shape = b.sizes(new);
    shape[2] = capacity.as_axis();
    let mut operands = vec![new, starts];
    if let Some(old) = old {
        let own = b.sizes(old);
        let fits = own.len() == 4 && [0, 1, 3].iter().all(|&at| own[at].equals(&shape[at]));
        ensure!(fits, "the cache {} does not fit the new rows {}", b.ty(old), b.ty(new));
        operands.extend((!b.graph.is_empty(old)).then_some(old));
    }
    Ok(b.apply_sized::<CacheUpdate>(Attrs::new(), [("shape", shape)], &operands)?[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::evaluate_node;
    use crate::framework::testing::*;

    fn update(starts: &[i64]) -> Result<Vec<Tensor>> {
        let op = CacheUpdate { shape: vec![2, 1, 3, 1] };
        let node = Node { attrs: op.to_attrs(), ..Node::new(CacheUpdate::NAME, [], []) };
        let new = tensor(&[2, 1, 1, 1], &[8f32, 9.]);
        evaluate_node(&node, &[new, vector(starts), counting(&[2, 1, 2, 1])])
    }

    #[test]
    fn each_sample_has_its_own_position() {
        assert_eq!(update(&[2, 0]).unwrap(), [tensor(&[2, 1, 3, 1], &[0f32, 1., 8., 9., 3., 0.])]);
        assert_refused(update(&[3, 0]), "new rows cannot start at 3 in a cache of 2");
    }

    #[test]
    fn the_decomposition_agrees_with_and_without_an_earlier_cache() {
        let (op, new) = (CacheUpdate { shape: vec![2, 3, 7, 4] }, varied(&[2, 3, 2, 4]));
        assert_decomposes(op.clone(), &[new.clone(), vector(&[0_i64, 0])]);
        for earlier in [5, 7] {
            let inputs = [new.clone(), vector(&[5_i64, 1]), varied(&[2, 3, earlier, 4])];
            assert_decomposes(op.clone(), &inputs);
        }
    }
}
