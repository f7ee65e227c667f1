//! The bindings that a session keeps, within one budget of bytes.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;

use crate::Binding;

/// What all the bindings of a session may hold. The newest one stays even if it is larger.
const BUDGET: usize = 32 << 20;

/// What any binding counts for at least. It stands for what backends hold, which the host cannot see.
const LEAST_BYTES: usize = BUDGET / 256;

/// A template's identity, and the values of its symbols.
type Key = (u64, Vec<i64>);

/// Is empty while a run makes the binding, and holds `None` if the template does not suit the sizes.
type Slot = Arc<OnceLock<Option<Arc<Binding>>>>;

pub struct Bindings(Mutex<Kept>);

struct Kept {
    /// Each with the bytes that have been counted for it.
    slots: LruCache<Key, (Slot, usize)>,
    bytes: usize,
}

impl Default for Bindings {
    fn default() -> Self {
        Self(Mutex::new(Kept { slots: LruCache::unbounded(), bytes: 0 }))
    }
}

impl Bindings {
    /// The binding for a key. Only runs that need the same one wait while it is made.
    pub fn get_or_make(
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
            let _evicted = self.lock().count(key, (slot.clone(), bytes));
        }
        binding.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Kept {
    /// Counts a new binding, and takes out the least recently used ones that no longer fit.
    fn count(&mut self, key: Key, entry: (Slot, usize)) -> Vec<Slot> {
        self.bytes += entry.1;
        let mut evicted = Vec::new();
        let mut removed = self.slots.put(key, entry);
        loop {
            if let Some((slot, bytes)) = removed {
                self.bytes -= bytes;
                evicted.push(slot);
            }
            if self.bytes <= BUDGET || self.slots.len() == 1 {
                return evicted;
            }
            removed = self.slots.pop_lru().map(|(_, entry)| entry);
        }
    }
}
