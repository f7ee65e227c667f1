//! The plans that a graph has needed. Nothing is planned under the cache's lock, so a run waits
//! only for a plan that it needs itself.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use tenon_passes::signature::{Arguments, Scope, Signature};

use crate::Result;

/// How many plans may be kept for each node at which a stage starts. They are searched in turn.
const MOST_PLANS: usize = 64;
/// How many are kept whatever they hold.
const FEWEST_PLANS: usize = 2;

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

/// What a run looks for.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The position at which the stage starts.
    pub start: usize,
    pub scope: &'a Scope,
    /// Whether a plan with free sizes will do.
    pub may_be_free: bool,
}

impl Query<'_> {
    fn arguments(&self, signature: &Signature) -> Option<Arguments> {
        (self.may_be_free || signature.symbols.is_none())
            .then(|| signature.arguments(self.scope))?
    }
}

impl<P> PlanCache<P> {
    /// A plan that fits the query, and its arguments.
    ///
    /// If there is none, `lower` is shown the signatures of the stage's other plans and gives one
    /// that fits, and `make` turns the rest into a plan. Runs that start together may each lower the
    /// stage, but only one makes the plan.
    pub fn get_or_make<Lowered>(
        &self,
        query: Query,
        lower: impl Fn(&[&Signature]) -> Result<(Signature, Lowered)>,
        make: impl FnOnce(Lowered, &Arguments) -> Result<P>,
    ) -> Result<(Arc<P>, Arguments)> {
        loop {
            if let Some(found) = self.find(query) {
                return Ok(found);
            }
            let others = self.lock().get(&query.start).cloned().unwrap_or_default();
            let (signature, lowered) =
                lower(&Vec::from_iter(others.iter().map(|it| &it.signature)))?;
            let arguments =
                query.arguments(&signature).expect("a stage fits the scope that it is for");
            let Some(claim) = self.claim(query, signature) else { continue };
            let plan = Arc::new(make(lowered, &arguments)?);
            claim.entry.plan.get_or_init(|| Some(plan.clone()));
            return Ok((plan, arguments));
        }
    }

    /// Drops a stage's least recently used plans for as long as `is_full` says so.
    pub fn trim(&self, start: usize, is_full: impl Fn() -> bool) {
        let evict = || self.lock().get_mut(&start).filter(|it| it.len() > FEWEST_PLANS)?.pop_back();
        while is_full() && evict().is_some() {}
    }

    fn find(&self, query: Query) -> Option<(Arc<P>, Arguments)> {
        loop {
            let mut entries = self.lock();
            let kept = entries.get_mut(&query.start)?;
            // Making a plan adds guards, so whether it is ready must be known before they are read.
            let fits = |(index, entry): (usize, &Arc<Entry<P>>)| {
                Some((
                    index,
                    entry.plan.get().cloned().flatten(),
                    query.arguments(&entry.signature)?,
                ))
            };
            let (index, plan, arguments) = kept.iter().enumerate().find_map(fits)?;
            kept.make_contiguous()[..=index].rotate_right(1);
            if let Some(plan) = plan {
                return Some((plan, arguments));
            }
            let unfinished = kept[0].clone();
            drop(entries);
            unfinished.plan.wait();
        }
    }

    /// Adds an entry with no plan yet, unless another run has just added one that fits.
    fn claim(&self, query: Query, signature: Signature) -> Option<Claim<'_, P>> {
        let mut entries = self.lock();
        let kept = entries.entry(query.start).or_default();
        if kept.iter().any(|entry| query.arguments(&entry.signature).is_some()) {
            return None;
        }
        let entry = Arc::new(Entry { signature, plan: OnceLock::new() });
        kept.push_front(entry.clone());
        Some(Claim { cache: self, start: query.start, entry })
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
        let evicted = kept.split_off(kept.len().min(MOST_PLANS));
        // Dropping a plan calls its backends, which may take long.
        drop(entries);
        drop(evicted);
    }
}
