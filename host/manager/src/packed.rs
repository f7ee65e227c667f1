//! The cache of packed weights. It holds them weakly: they last as long as a plan uses them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tenon_formats::Packed;
use tenon_formats::disk::release_mapped_pages;
use tenon_plugin_api::Result;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::memory::Buffer;

/// A plugin's name, its own key, and the size in bytes.
type Key = (String, Vec<u8>, usize);

/// After this many bytes have been packed, the model's own copy of them is let go.
const RELEASE_BYTES: usize = 4 << 20;

/// Locked while its weights are packed, so that only those who want the same weights wait.
type Slot = Arc<Mutex<Weak<Buffer>>>;

#[derive(Default)]
pub(crate) struct PackedCache {
    slots: Mutex<HashMap<Key, Slot>>,
    /// What a bundle came with. It is mapped, so holding it costs nothing.
    stored: Mutex<HashMap<Key, Blob>>,
    fills: AtomicUsize,
    filled_bytes: AtomicUsize,
}

impl PackedCache {
    /// Offers weights that were packed earlier.
    pub fn store(&self, Packed { backend, key, bytes }: Packed) {
        let mut stored = self.stored.lock().unwrap_or_else(PoisonError::into_inner);
        stored.insert((backend, key, bytes.len()), bytes);
    }

    /// All that somebody holds, in an order that depends only on the keys.
    pub fn held(&self) -> Vec<Packed> {
        let slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let held = slots.iter().filter_map(|((backend, key, _), slot)| {
            let bytes = Blob::shared(slot.lock().ok()?.upgrade()?);
            Some(Packed { backend: backend.clone(), key: key.clone(), bytes })
        });
        let mut held: Vec<_> = held.collect();
        held.sort_by(|a, b| (&a.backend, &a.key).cmp(&(&b.backend, &b.key)));
        held
    }

    /// The weights that somebody still holds for this key, or else what `fill` writes.
    pub fn get_or_fill(
        &self,
        plugin: &str,
        key: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Blob> {
        let key = (plugin.into(), key.into(), len);
        if let Some(stored) = self.stored.lock().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(stored.clone());
        }
        let slot = self.slot(key);
        let mut held = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = held.upgrade() {
            return Ok(Blob::shared(buffer));
        }
        let mut buffer = Buffer::zeroed(len)?;
        fill(&mut buffer)?;
        self.fills.fetch_add(1, Ordering::Relaxed);
        if self.filled_bytes.fetch_add(len, Ordering::Relaxed) % RELEASE_BYTES + len
            >= RELEASE_BYTES
        {
            release_mapped_pages();
        }
        let buffer = Arc::new(buffer);
        *held = Arc::downgrade(&buffer);
        Ok(Blob::shared(buffer))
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

    fn pack(cache: &PackedCache, plugin: &str, key: &[u8], byte: u8) -> Blob {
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
