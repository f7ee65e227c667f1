//! Turns all that hides keys from ONNX's Attention into the masks of a core operator.

use crate::framework::prelude::*;
use crate::movement::pad::crop_and_pad;

/// What decides which keys a query sees.
pub struct Visibility {
    /// The shape of the scores: batch, heads, queries and keys.
    pub scores: [Size; 4],
    /// The model's own mask, of bools or of numbers to add.
    pub mask: Option<ValueId>,
    /// How many keys come from the cache.
    pub past: Size,
    /// How many keys of each sample are not padding.
    pub lengths: Option<ValueId>,
    /// How far before and after its own position a query sees.
    pub before: Option<usize>,
    pub after: Option<usize>,
}

impl Visibility {
    /// Whether a query may be left with no key.
    pub fn may_hide_all(&self) -> bool {
        self.mask.is_some() || self.lengths.is_some() || self.before.is_some()
    }

    /// The operator that hides the same keys with no mask, if there is one.
    pub fn as_causal(&self, scale: f32) -> Option<CausalAttention> {
        let [.., queries, keys] = &self.scores;
        let after_past = self.past.fixed() != Some(0);
        let is_causal = self.after == Some(0) && !self.may_hide_all() && self.hides_later_keys();
        (is_causal && (!after_past || &self.past + queries == *keys))
            .then_some(CausalAttention { scale, after_past })
    }

    /// The last query sees the last key, so one query alone needs no causal mask.
    fn hides_later_keys(&self) -> bool {
        self.lengths.is_some() || (&self.scores[3] - &self.past).fixed().is_none_or(|new| new > 1)
    }

    /// The operands that follow the values, in the type of `like`: what to add to the scores, and
    /// which of them to keep. As in ONNX Runtime, only padding is selected away, since a cache may
    /// hold anything there. The other masks are added, so a NaN under them shows.
    pub fn masks(&self, b: &mut Builder, like: ValueId) -> Result<Vec<ValueId>> {
        let in_use = self.lengths.map(|lengths| self.in_use(b, lengths)).transpose()?;
        let bias = self.bias(b, in_use, like)?;
        let keep = in_use.map(|in_use| b.cast_like(in_use, like)).transpose()?;
        Ok(bias.into_iter().chain(keep).collect())
    }

    /// Whether each key of each sample comes before the padding.
    fn in_use(&self, b: &mut Builder, lengths: ValueId) -> Result<ValueId> {
        let ([batch, _, _, keys], ty) = (&self.scores, b.hint(lengths));
        let fits = shape::are_equal(&b.sizes(lengths), &self.scores[..1]);
        ensure!(fits, "nonpad_kv_seqlen is {ty}, but the batch is {batch}");
        let (key, lengths) =
            (b.positions(keys, 1, 2)?, b.reshape(lengths, shape::along(batch.clone(), 0, 4))?);
        b.apply(Less, &[key, lengths])
    }

    fn bias(
        &self,
        b: &mut Builder,
        in_use: Option<ValueId>,
        like: ValueId,
    ) -> Result<Option<ValueId>> {
        let mut conditions = Vec::from_iter(in_use);
        conditions.extend(self.conditions(b)?);
        let mut bias = None;
        if let Some(mask) = self.mask {
            let is_bool = b.dtype(mask) == DType::BOOL;
            let mask = if is_bool { mask } else { b.cast(mask, b.dtype(like))? };
            let mask = self.padded(b, mask, if is_bool { 0. } else { f64::NEG_INFINITY })?;
            if is_bool { conditions.push(mask) } else { bias = Some(mask) }
        }
        let Some((&first, rest)) = conditions.split_first() else { return Ok(bias) };
        let visible = rest.iter().try_fold(first, |all, &next| b.apply(And, &[all, next]))?;
        let bias = bias.map_or_else(|| b.scalar(0, like), Ok)?;
        let hidden = b.scalar(f64::NEG_INFINITY, like)?;
        b.apply(Where, &[visible, bias, hidden]).map(Some)
    }

    /// The model's mask, with `filler` for the keys past its end.
    fn padded(&self, b: &mut Builder, mut mask: ValueId, filler: f64) -> Result<ValueId> {
        let shape = b.sizes(mask);
        if let Some(len) = shape.last().filter(|len| len.is_below(&self.scores[3])) {
            let margins = [(shape.len() - 1, [0.into(), &self.scores[3] - len])];
            let filler = b.scalar(filler, mask)?;
            mask = crop_and_pad(b, mask, margins, PadMode::Constant, Some(filler))?;
        }
        shape::require_broadcast_sizes("the mask", &b.sizes(mask), &self.scores)?;
        Ok(mask)
    }

    /// The conditions on positions that a visible key meets.
    fn conditions(&self, b: &mut Builder) -> Result<Vec<ValueId>> {
        let ([batch, _, queries, keys], mut conditions) = (&self.scores, Vec::new());
        let after = self.after.filter(|_| self.hides_later_keys());
        if (self.before, after) == (None, None) {
            return Ok(conditions);
        }
        let (key, query) = (b.positions(keys, 1, 2)?, b.positions(queries, 0, 2)?);
        let query = match self.lengths {
            None => {
                let past = b.size_scalar(&self.past, DType::I64)?;
                b.apply(Add, &[query, past])?
            }
            Some(lengths) => {
                let lengths = b.reshape(lengths, shape::along(batch.clone(), 0, 4))?;
                let count = b.size_scalar(queries, DType::I64)?;
                let from_end = b.apply(Sub, &[query, count])?;
                b.apply(Add, &[from_end, lengths])?
            }
        };
        for (reach, from, to) in [(self.before, key, query), (after, query, key)] {
            if let Some(reach) = reach {
                let distance = b.apply(Sub, &[to, from])?;
                conditions.push(b.with_scalar(LessOrEqual, distance, reach as f64)?);
            }
        }
        Ok(conditions)
    }
}
