//! Memory for the results of runs, which is used again once a result has been dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tenon_plugin_api::Result;
use tenon_plugin_api::memory::Buffer;

/// The bytes that a pool may keep besides those that [`TensorPool::expect`] allows.
const BASE_LIMIT: usize = 1 << 20;

/// Buffers that wait for the next result of about their size. A result may outlive its pool.
#[derive(Default)]
pub struct TensorPool(Arc<Mutex<Spares>>);

#[derive(Default)]
struct Spares {
    /// Each buffer under the time at which it came back.
    by_age: BTreeMap<u64, Buffer>,
    by_size: BTreeSet<(usize, u64)>,
    clock: u64,
    bytes: usize,
    limit: usize,
}

/// The start of a pool's buffer.
pub(crate) struct Loan {
    buffer: Option<Buffer>,
    len: usize,
    pool: Weak<Mutex<Spares>>,
}

impl TensorPool {
    /// The size of the buffer that is allocated for `len` bytes. It is up to an eighth larger, or
    /// a small one up to a half, so that a tensor which grows from run to run seldom needs a new one.
    pub fn capacity_for(len: usize) -> usize {
        let bound = len.next_power_of_two();
        len.next_multiple_of((bound / 16).max((bound / 4).clamp(64, 64 << 10)))
    }

    /// Says that the results of one stage take this many bytes. The pool then keeps enough for two
    /// such sets, since a caller may hold one run's results during the next.
    pub fn expect(&self, bytes: usize) {
        let mut spares = lock(&self.0);
        spares.limit = spares.limit.max(2 * bytes);
    }

    pub(crate) fn lend(&self, len: usize) -> Result<Loan> {
        let capacity = Self::capacity_for(len);
        let spare = lock(&self.0).take(capacity);
        let buffer = spare.map_or_else(|| Buffer::zeroed(capacity), Ok)?;
        Ok(Loan { buffer: Some(buffer), len, pool: Arc::downgrade(&self.0) })
    }
}

impl Spares {
    /// The smallest buffer that is large enough, unless half of it would be wasted.
    fn take(&mut self, capacity: usize) -> Option<Buffer> {
        let &(_, age) = self.by_size.range((capacity, 0)..(2 * capacity + 1, 0)).next()?;
        self.remove(age)
    }

    fn put(&mut self, buffer: Buffer) {
        self.clock += 1;
        self.bytes += buffer.len();
        self.by_size.insert((buffer.len(), self.clock));
        self.by_age.insert(self.clock, buffer);
        while self.bytes > self.limit + BASE_LIMIT
            && let Some(&oldest) = self.by_age.keys().next()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, age: u64) -> Option<Buffer> {
        let buffer = self.by_age.remove(&age)?;
        self.by_size.remove(&(buffer.len(), age));
        self.bytes -= buffer.len();
        Some(buffer)
    }
}

impl Loan {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.buffer.as_deref().map_or(&[], |buffer| &buffer[..self.len])
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.buffer.as_deref_mut().map_or(&mut [], |buffer| &mut buffer[..self.len])
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some((pool, buffer)) = self.pool.upgrade().zip(self.buffer.take()) {
            lock(&pool).put(buffer);
        }
    }
}

fn lock(spares: &Mutex<Spares>) -> MutexGuard<'_, Spares> {
    spares.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_serves_the_next_result_of_a_near_size_and_the_rest_are_freed() {
        let pool = TensorPool::default();
        pool.expect(BASE_LIMIT);
        let address = pool.lend(100_000).unwrap().bytes().as_ptr();
        let (small, near) = (pool.lend(100).unwrap(), pool.lend(100_100).unwrap());
        assert_ne!(small.bytes().as_ptr(), address);
        assert_eq!((near.bytes().as_ptr(), near.bytes().len()), (address, 100_100));

        drop(Vec::from_iter((0..10).map(|_| pool.lend(BASE_LIMIT).unwrap())));
        assert_eq!(lock(&pool.0).bytes, 3 * BASE_LIMIT);
    }
}
