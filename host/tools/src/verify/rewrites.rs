//! Bisects to the first rewrite that changes a model's results.

use std::sync::{Arc, Mutex, PoisonError};

use tenon_ir::Origin;
use tenon_passes::{Instrument, PassContext};
use tenon_runtime::Result;

use super::verdict::Culprit;

/// Allows the first `limit` rewrites, and records them.
struct Limit {
    limit: usize,
    made: Mutex<Vec<(String, Origin)>>,
}

impl Instrument for Limit {
    fn allow_rewrite(&self, rewrite: &str, node: &Origin) -> bool {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        let allowed = made.len() < self.limit;
        if allowed {
            made.push((rewrite.into(), Origin::new(node.op.clone(), node.name())));
        }
        allowed
    }
}

/// The rewrite to blame if `is_right` fails under `passes`, and holds with no rewrite made.
pub fn first_wrong(
    passes: &PassContext,
    mut is_right: impl FnMut(PassContext) -> Result<bool>,
) -> Result<Option<Culprit>> {
    tracing::info!("checking the rewrites");
    let mut try_first = |limit| -> Result<_> {
        let (mut passes, limit) =
            (passes.clone(), Arc::new(Limit { limit, made: Mutex::default() }));
        passes.instruments.push(limit.clone());
        Ok((is_right(passes)?, limit))
    };
    let (false, all) = try_first(usize::MAX)? else { return Ok(None) };
    let mut made = std::mem::take(&mut *all.made.lock().unwrap_or_else(PoisonError::into_inner));
    if made.is_empty() || !try_first(0)?.0 {
        return Ok(None);
    }
    let (mut right, mut wrong) = (0, made.len());
    while wrong - right > 1 {
        let middle = right.midpoint(wrong);
        *if try_first(middle)?.0 { &mut right } else { &mut wrong } = middle;
    }
    let (name, node) = made.swap_remove(right);
    Ok(Some(Culprit::Rewrite { position: right, name, node }))
}
