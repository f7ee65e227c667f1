//! Writes new keys or values into a cache.

use crate::framework::prelude::*;
use crate::movement::pad::crop_and_pad;

impl Op for CacheUpdate {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=4;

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
        for &given in inputs.iter().skip(1).step_by(2) {
            ensure!(*given == starts, "the positions are {given}, not {starts}");
        }
        Ok(vec![result])
    }

    fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let shape = node.sizes("shape")?;
        let fits = |part: &Shape| {
            [0, 1, 3].iter().all(|&at| part[at].equals(&shape[at])) && part[2].at_most(&shape[2])
        };
        let all_fit = fits(&inputs[0]) && inputs.get(2).is_none_or(fits);
        let mut positions = inputs.iter().skip(1).step_by(2);
        (all_fit && positions.all(|given| given[0].equals(&shape[0]))).then(|| vec![shape])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (new, row) = (inputs[0], self.shape[3] * inputs[0].dtype.size());
        let (old, earlier) = inputs.get(2).map_or((&[][..], 0), |old| (old.bytes, old.shape[2]));
        for (head, cache) in outputs[0].bytes.chunks_exact_mut(self.shape[2] * row).enumerate() {
            let of_sample = |numbers: &View| numbers.raw::<i64>()[head / self.shape[1]];
            let place = self.place(of_sample(&inputs[1]), new.shape[2], earlier)?;
            let dropped = Self::dropped(inputs.get(3).map_or(0, of_sample), earlier)?;
            let (kept, rest) = cache.split_at_mut((earlier - dropped) * row);
            kept.copy_from_slice(&old[(head * earlier + dropped) * row..][..kept.len()]);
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
        let old = match inputs[2..] {
            [old, counts] => drop_rows(b, old, counts, capacity)?,
            [old] => {
                let margins = [(2, [0.into(), capacity - &b.sizes(old)[2]])];
                crop_and_pad(b, old, margins, PadMode::Constant, None)?
            }
            _ => b.scalar(0, new)?,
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
        let picked = pick_rows(b, new, row)?;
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

/// The rows of `x` that a list for each sample names.
fn pick_rows(b: &mut Builder, x: ValueId, picks: ValueId) -> Result<ValueId> {
    let [batch, heads, rows, size] = [0, 1, 2, 3].map(|axis| b.sizes(x).swap_remove(axis));
    let sample = [b.positions(&batch, 0, 2)?, b.size_scalar(&rows, DType::I64)?];
    let first = b.apply(Mul, &sample)?;
    let sources = b.apply(Add, &[first, picks])?;
    let by_row = b.transpose(x, [0, 2, 1, 3])?;
    let by_row = b.reshape(by_row, vec![&batch * &rows, heads, size])?;
    let picked = b.apply(Gather { axis: 0 }, &[by_row, sources])?;
    b.transpose(picked, [0, 2, 1, 3])
}

/// The `len` rows of a cache that follow each sample's first `counts`. Zeros follow its end.
pub fn drop_rows(b: &mut Builder, cache: ValueId, counts: ValueId, len: &Size) -> Result<ValueId> {
    let shape = b.sizes(cache);
    let padded = crop_and_pad(b, cache, [(2, [0.into(), 1.into()])], PadMode::Constant, None)?;
    let terms = [b.reshape(counts, shape::along(shape[0].clone(), 0, 2))?, b.positions(len, 0, 1)?];
    let bounds = [b.apply(Add, &terms)?, b.size_scalar(&shape[2], DType::I64)?];
    let picks = b.apply(Min, &bounds)?;
    pick_rows(b, padded, picks)
}

/// A cache of `capacity` rows that holds `new` rows from `starts` on. `earlier` is the optional
/// operands of [`CacheUpdate`].
pub fn update_cache(
    b: &mut Builder,
    [new, starts]: [ValueId; 2],
    earlier: &[ValueId],
    capacity: &Size,
) -> Result<ValueId> {
    let mut shape = b.sizes(new);
    shape[2] = capacity.as_axis();
    let mut operands = vec![new, starts];
    if let Some(&old) = earlier.first() {
        let own = b.sizes(old);
        let fits = own.len() == 4 && [0, 1, 3].iter().all(|&at| own[at].equals(&shape[at]));
        ensure!(fits, "the cache {} does not fit the new rows {}", b.ty(old), b.ty(new));
        operands.extend(earlier.iter().filter(|_| !b.graph.is_empty(old)));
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
            assert_decomposes(op.clone(), &[&inputs[..], &[vector(&[0_i64, 3])]].concat());
        }
    }
}
