//! The one budget of bytes that a session's plans and bindings share, and the bindings that fit.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;

use crate::Binding;

/// What a session may hold besides its weights. Plans come first, since they take longer to make.
const BUDGET: usize = 32 << 20;

/// What any binding counts for at least. It stands for what backends hold, which the host cannot see.
const LEAST_BYTES: usize = BUDGET / 256;

/// About what a backend keeps for each node that it compiles, besides the weights that plans share.
pub const BYTES_PER_NODE: usize = 1 << 10;

/// A template's identity, and the values of its symbols.
type Key = (u64, Vec<i64>);

/// Is empty while a run makes the binding, and holds `None` if the template does not suit the sizes.
type Slot = Arc<OnceLock<Option<Arc<Binding>>>>;

pub struct Budget {
    bindings: Mutex<Kept>,
    plan_bytes: Arc<AtomicUsize>,
}

/// Counts a plan's bytes for as long as it lives.
pub struct Charge {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Kept {
    /// Each with the bytes that have been counted for it.
    slots: LruCache<Key, (Slot, usize)>,
    bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        let bindings = Mutex::new(Kept { slots: LruCache::unbounded(), bytes: 0 });
        Self { bindings, plan_bytes: Arc::default() }
    }
}

impl Budget {
    pub fn charge_plan(&self, bytes: usize) -> Charge {
        self.plan_bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge { total: self.plan_bytes.clone(), bytes }
    }

    /// How much the plans leave for bindings, unless they alone hold too much.
    pub fn room(&self) -> Option<usize> {
        BUDGET.checked_sub(self.plan_bytes.load(Ordering::Relaxed))
    }

    /// The binding for a key. Only runs that need the same one wait while it is made.
    pub fn binding(
        &self,
        key: Key,
        make: impl FnOnce() -> Option<Binding>,
    ) -> Option<Arc<Binding>> {
        let slot = self.lock().slots.get_or_insert(key.clone(), Default::default).0.clone();
        let mut is_new = false;
        let binding = slot.get_or_init(|| {
            is_new = true;
            make().map(Arc::new)
        });
        if is_new {
            let bytes = binding.as_ref().map_or(0, |binding| binding.bytes).max(LEAST_BYTES);
            // Dropping a binding calls its backends, so that waits until the lock is free.
            let _evicted = self.lock().count(key, (slot.clone(), bytes), self.room().unwrap_or(0));
        }
        binding.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.bindings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Kept {
    /// Counts a new binding, and takes out the least recently used ones that no longer fit in
    /// `room`. The new one stays even if it is larger.
    fn count(&mut self, key: Key, entry: (Slot, usize), room: usize) -> Vec<Slot> {
        self.bytes += entry.1;
        let mut evicted = Vec::new();
        let mut removed = self.slots.put(key, entry);
        loop {
            if let Some((slot, bytes)) = removed {
                self.bytes -= bytes;
                evicted.push(slot);
            }
            if self.bytes <= room || self.slots.len() == 1 {
                return evicted;
            }
            removed = self.slots.pop_lru().map(|(_, entry)| entry);
        }
    }
}
