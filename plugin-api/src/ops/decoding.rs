//! The steps of attention in a language model that keeps its keys and values from run to run.
//!
//! Tensors are `[batch, heads, length, size]`. A *cache* may be longer than the part of it that is in
//! use, so that it keeps its shape, and each sample may use another length.

use std::ops::Range;

operators! {
    /// Turns pairs of the first `2 * half` elements in each row, and copies the rest. Compound.
    ///
    /// The operands are `x`, and the cosines and the sines, which have four axes and broadcast to
    /// `[batch, heads, length, half]`. A pair `(a, b)` becomes `(a * cos - b * sin, a * sin + b * cos)`.
    Rotary {
        /// Whether a pair is two neighbours. Otherwise its elements are `half` apart.
        interleaved: bool,
    }
    /// A cache with new rows in it. Compound.
    ///
    /// The operands are the new rows, the i64 position of each sample's first new row, and perhaps
    /// the earlier cache. That is no longer than the result, and is padded with zeros. It is an error
    /// if the rows start past its end, or do not fit into the result.
    ///
    /// The optional fourth operand is an i64 for each sample: how many of its first rows the earlier
    /// cache drops beforehand. The others move forward, and zeros follow them.
    CacheUpdate {
        /// The result's shape.
        shape: Vec<usize>,
    }
    /// Attention over caches, in which each run of neighbouring query heads shares one head of the
    /// keys and the values. Compound.
    ///
    /// The operands are `q`, `k` and `v`, and then two i64 for each sample: the position of its first
    /// query, and how many of its keys are in use. Rows that are not in use have no effect, whatever
    /// they hold. A value in use that is not finite may reach a query that does not see it. A query
    /// that sees no key gives zero.
    ///
    /// The optional sixth operand has a *sink* for each query head: one more score in the softmax,
    /// whose value is zero. The optional seventh is added to the scores after the cap, and
    /// broadcasts to `[batch, heads, queries, keys]`.
    GroupedAttention {
        /// The scale of the scores.
        scale: f32,
        /// Unless it is zero, each score becomes `softcap * tanh(score / softcap)`.
        softcap: f32,
        /// Whether a query sees no key after its own position.
        causal: bool,
        /// Unless it is zero, a query sees no key that lies this far before it, or farther.
        window: usize,
    }
}

impl CacheUpdate {
    /// How many rows are dropped from a cache that has held `earlier` rows.
    pub fn dropped(count: i64, earlier: usize) -> crate::Result<usize> {
        let fits = (0..=earlier as i64).contains(&count);
        crate::ensure!(fits, "a cache of {earlier} cannot drop {count} rows");
        Ok(count as usize)
    }

    /// Where `rows` new rows go, in a cache that has held `earlier` rows.
    pub fn place(&self, start: i64, rows: usize, earlier: usize) -> crate::Result<Range<usize>> {
        if rows == 0 {
            return Ok(0..0);
        }
        let is_inside = usize::try_from(start).ok().filter(|&start| start <= earlier);
        let Some(start) = is_inside else {
            crate::bail!("new rows cannot start at {start} in a cache of {earlier}");
        };
        let (end, capacity) = (start + rows, self.shape[2]);
        crate::ensure!(
            end <= capacity,
            "a sequence of {end} is longer than its cache of {capacity}"
        );
        Ok(start..end)
    }
}

impl GroupedAttention {
    /// A sample's first position and its number of keys in use, if a cache of `keys` can hold them.
    pub fn extent(start: i64, length: i64, keys: usize) -> crate::Result<(usize, usize)> {
        let fits = |number: i64| (0..=keys as i64).contains(&number);
        crate::ensure!(fits(length), "a sequence of {length} does not fit its cache of {keys}");
        crate::ensure!(fits(start), "queries cannot start at {start} in a cache of {keys}");
        Ok((start as usize, length as usize))
    }

    /// The keys that the query at a position sees, of the `length` that are in use.
    pub fn visible(&self, position: usize, length: usize) -> Range<usize> {
        let end = if self.causal { length.min(position + 1) } else { length };
        let start = if self.window > 0 { (position + 1).saturating_sub(self.window) } else { 0 };
        start.min(end)..end
    }
}
