//! The plans that a graph has needed. Nothing is planned under the cache's lock, so a run waits
//! only for a plan that it needs itself.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use tenon_ir::Tensor;
use tenon_passes::signature::{Scope, Signature};

use crate::Result;

/// How many plans are kept for each node at which a stage starts.
const PLANS_KEPT: usize = 64;

/// The entries for each starting position, most recently used first.
type Entries<P> = FxHashMap<usize, VecDeque<Arc<Entry<P>>>>;

pub struct PlanCache<P>(Mutex<Entries<P>>);

struct Entry<P> {
    signature: Signature,
    /// Is empty while a run makes the plan, and holds `None` if that run failed.
    plan: OnceLock<Option<Arc<P>>>,
}

impl<P> Default for PlanCache<P> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<P> PlanCache<P> {
    /// The plan for the stage at `start` that fits the scope, and its inputs.
    ///
    /// If there is none, `lower` gives the stage's signature, and `make` turns the rest into a
    /// plan. Runs that start together may each lower the stage, but only one makes the plan.
    pub fn get_or_make<Lowered>(
        &self,
        start: usize,
        scope: &Scope,
        lower: impl Fn() -> Result<(Signature, Lowered)>,
        make: impl FnOnce(Lowered, &[Tensor]) -> Result<P>,
    ) -> Result<(Arc<P>, Vec<Tensor>)> {
        loop {
            if let Some((entry, inputs)) = self.find(start, scope) {
                let Some(plan) = entry.plan.wait() else { continue };
                return Ok((plan.clone(), inputs));
            }
            let (signature, lowered) = lower()?;
            let inputs = signature.inputs(scope).expect("a stage fits the scope that it is for");
            let Some(claim) = self.claim(start, scope, signature) else { continue };
            let plan = Arc::new(make(lowered, &inputs)?);
            claim.entry.plan.get_or_init(|| Some(plan.clone()));
            return Ok((plan, inputs));
        }
    }

    fn find(&self, start: usize, scope: &Scope) -> Option<(Arc<Entry<P>>, Vec<Tensor>)> {
        let mut entries = self.lock();
        let kept = entries.get_mut(&start)?;
        let fits =
            |(index, entry): (usize, &Arc<Entry<P>>)| Some((index, entry.signature.inputs(scope)?));
        let (index, inputs) = kept.iter().enumerate().find_map(fits)?;
        kept.make_contiguous()[..=index].rotate_right(1);
        Some((kept[0].clone(), inputs))
    }

    /// Adds an entry with no plan yet, unless another run has just added one that fits.
    fn claim(&self, start: usize, scope: &Scope, signature: Signature) -> Option<Claim<'_, P>> {
        let mut entries = self.lock();
        let kept = entries.entry(start).or_default();
        if kept.iter().any(|entry| entry.signature.inputs(scope).is_some()) {
            return None;
        }
        let entry = Arc::new(Entry { signature, plan: OnceLock::new() });
        kept.push_front(entry.clone());
        Some(Claim { cache: self, start, entry })
    }

    fn lock(&self) -> MutexGuard<'_, Entries<P>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The duty to make an entry's plan. If that ends in an error or a panic, the entry is withdrawn,
/// and the runs that wait for it try for themselves.
struct Claim<'a, P> {
    cache: &'a PlanCache<P>,
    start: usize,
    entry: Arc<Entry<P>>,
}

impl<P> Drop for Claim<'_, P> {
    fn drop(&mut self) {
        let mut entries = self.cache.lock();
        let kept = entries.entry(self.start).or_default();
        if self.entry.plan.set(None).is_ok() {
            kept.retain(|entry| !Arc::ptr_eq(entry, &self.entry));
        }
        let evicted = kept.split_off(kept.len().min(PLANS_KEPT));
        // Dropping a plan calls its backends, which may take long.
        drop(entries);
        drop(evicted);
    }
}
