//! The cache of packed weights. It holds them weakly: they last as long as a plan uses them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tenon_plugin_api::Result;
use tenon_plugin_api::memory::Buffer;

/// A plugin's name, its own key, and the size in bytes.
type Key = (String, Vec<u8>, usize);

/// Locked while its weights are packed, so that only those who want the same weights wait.
type Slot = Arc<Mutex<Weak<Buffer>>>;

#[derive(Default)]
pub(super) struct PackedCache {
    slots: Mutex<HashMap<Key, Slot>>,
    fills: AtomicUsize,
}

impl PackedCache {
    /// The weights that somebody still holds for this key, or else what `fill` writes.
    pub fn get_or_fill(
        &self,
        plugin: &str,
        key: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Arc<Buffer>> {
        let slot = self.slot((plugin.into(), key.into(), len));
        let mut held = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = held.upgrade() {
            return Ok(buffer);
        }
        let mut buffer = Buffer::zeroed(len)?;
        fill(&mut buffer)?;
        self.fills.fetch_add(1, Ordering::Relaxed);
        let buffer = Arc::new(buffer);
        *held = Arc::downgrade(&buffer);
        Ok(buffer)
    }

    /// How many times weights have been packed.
    pub fn fills(&self) -> usize {
        self.fills.load(Ordering::Relaxed)
    }

    fn slot(&self, key: Key) -> Slot {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        // Sweeping only when the map is full, and leaving it half empty, costs O(1) for each key.
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| {
                Arc::strong_count(slot) > 1 || slot.lock().is_ok_and(|held| held.strong_count() > 0)
            });
            let live = slots.len();
            slots.reserve(live);
        }
        Arc::clone(slots.entry(key).or_default())
    }
}

#[cfg(test)]
mod tests {
    use tenon_plugin_api::bail;

    use super::*;

    fn pack(cache: &PackedCache, plugin: &str, key: &[u8], byte: u8) -> Arc<Buffer> {
        let fill = |bytes: &mut [u8]| {
            bytes.fill(byte);
            Ok(())
        };
        cache.get_or_fill(plugin, key, 4, fill).unwrap()
    }

    #[test]
    fn weights_are_shared_while_held_and_within_one_plugin() {
        let cache = PackedCache::default();
        let held = pack(&cache, "a", b"key", 1);
        assert_eq!(pack(&cache, "a", b"key", 2)[0], 1);
        assert_eq!(pack(&cache, "b", b"key", 3)[0], 3);
        drop(held);
        assert_eq!(pack(&cache, "a", b"key", 4)[0], 4);
        assert_eq!(cache.fills(), 3);
    }

    #[test]
    fn threads_that_want_the_same_weights_pack_them_once() {
        let cache = PackedCache::default();
        let _held = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| pack(&cache, "a", b"key", 1)))
                .map(|t| t.join().unwrap())
        });
        assert_eq!(cache.fills(), 1);
    }

    #[test]
    fn a_failed_fill_is_not_kept() {
        let cache = PackedCache::default();
        assert!(cache.get_or_fill("a", b"key", 4, |_| bail!("no")).is_err());
        assert_eq!(pack(&cache, "a", b"key", 1)[0], 1);
    }

    #[test]
    fn keys_of_dropped_weights_are_forgotten() {
        let cache = PackedCache::default();
        let _held = pack(&cache, "a", b"held", 1);
        (0..1000u64).for_each(|key| drop(pack(&cache, "a", &key.to_le_bytes(), 0)));
        assert!(cache.slots.lock().unwrap().len() < 16);
        assert_eq!(pack(&cache, "a", b"held", 2)[0], 1);
    }
}
