//! The caches of a `GroupQueryAttention` that hold only the latest tokens.
//!
//! The tokens lie in order from the first row on. When a cache is full, it drops all the rows that the
//! next token's window does not need. So the number of rows in use follows from the number of tokens.

use crate::attention::cache::{drop_rows, update_cache};
use crate::framework::prelude::*;

/// The keys and the values of one step.
pub(super) struct Caches {
    /// Those that the queries attend to.
    pub seen: [ValueId; 2],
    /// In those, each sample's first new row and its number of rows.
    pub extents: [ValueId; 2],
    /// Those that the next step gets.
    pub kept: [ValueId; 2],
}

/// How many rows each sample uses once it has had this many tokens.
fn rows_in_use(
    b: &mut Builder,
    tokens: ValueId,
    capacity: &Size,
    window: usize,
) -> Result<ValueId> {
    let stride = b.size_scalar(capacity - window as i64 + 1, DType::I64)?;
    let before = b.with_scalar(Sub, tokens, window as f64)?;
    let before = b.with_scalar(Max, before, 0)?;
    let drops = b.apply(Div, &[before, stride])?;
    let dropped = b.apply(Mul, &[drops, stride])?;
    b.apply(Sub, &[tokens, dropped])
}

/// `extents` counts each sample's tokens before and after the step. `is_single` promises that each has
/// exactly one more.
pub(super) fn update(
    b: &mut Builder,
    [new, pasts, extents]: [[ValueId; 2]; 3],
    window: usize,
    is_single: bool,
) -> Result<Caches> {
    let capacity = b.sizes(pasts[0]).get(2).cloned().unwrap_or(0.into());
    let fits = window > 0 && capacity.at_least(window as i64);
    ensure!(fits, "a cache of {} cannot hold a local_window_size of {window}", capacity.pin());
    let before = rows_in_use(b, extents[0], &capacity, window)?;
    let after = rows_in_use(b, extents[1], &capacity, window)?;
    let added = b.apply(Sub, &[extents[1], extents[0]])?;
    let all = b.apply(Add, &[before, added])?;
    let dropped = b.apply(Sub, &[all, after])?;
    let (mut seen, mut kept) = (pasts, pasts);
    if is_single {
        let start = b.apply(Sub, &[after, added])?;
        for (cache, new) in kept.iter_mut().zip(new) {
            *cache = update_cache(b, [new, start], &[*cache, dropped], &capacity)?;
        }
        return Ok(Caches { seen: kept, extents: [start, after], kept });
    }
    // The first of several queries needs rows that the last one drops.
    let room = &capacity + &b.sizes(new[0])[2];
    for index in 0..2 {
        seen[index] = update_cache(b, [new[index], before], &[pasts[index]], &room)?;
        kept[index] = drop_rows(b, seen[index], dropped, &capacity)?;
    }
    Ok(Caches { seen, extents: [before, all], kept })
}
