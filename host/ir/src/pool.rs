//! Memory for the results of runs, which is used again once a result has been dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tenon_plugin_api::Result;
use tenon_plugin_api::memory::Buffer;

/// The bytes that a pool may keep besides those that [`Pool::expect`] allows.
const BASE_LIMIT: usize = 1 << 20;

/// Memory that a [`Pool`] can keep.
pub trait Block {
    /// Its size in bytes.
    fn capacity(&self) -> usize;
}

impl Block for Buffer {
    fn capacity(&self) -> usize {
        self.len()
    }
}

/// Blocks that wait for the next result of about their size. A result may outlive its pool.
pub struct Pool<B>(Arc<Mutex<Spares<B>>>);

/// A pool of main memory.
pub type TensorPool = Pool<Buffer>;

struct Spares<B> {
    /// Each block under the time at which it came back.
    by_age: BTreeMap<u64, B>,
    by_size: BTreeSet<(usize, u64)>,
    clock: u64,
    bytes: usize,
    limit: usize,
}

/// The start of a pool's block.
pub struct Loan<B: Block> {
    buffer: Option<B>,
    len: usize,
    pool: Weak<Mutex<Spares<B>>>,
}

impl<B> Default for Pool<B> {
    fn default() -> Self {
        let (by_age, by_size) = Default::default();
        Self(Arc::new(Mutex::new(Spares { by_age, by_size, clock: 0, bytes: 0, limit: 0 })))
    }
}

impl<B: Block> Pool<B> {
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

    /// At least `len` bytes. `allocate` is given the capacity, if no spare block fits.
    pub fn lend_with<E>(
        &self,
        len: usize,
        allocate: impl FnOnce(usize) -> Result<B, E>,
    ) -> Result<Loan<B>, E> {
        let capacity = Self::capacity_for(len);
        let spare = lock(&self.0).take(capacity);
        let buffer = spare.map_or_else(|| allocate(capacity), Ok)?;
        Ok(Loan { buffer: Some(buffer), len, pool: Arc::downgrade(&self.0) })
    }

    /// Frees the spare blocks.
    pub fn clear(&self) {
        lock(&self.0).trim(0);
    }
}

impl TensorPool {
    pub(crate) fn lend(&self, len: usize) -> Result<Loan<Buffer>> {
        self.lend_with(len, Buffer::zeroed)
    }
}

impl<B: Block> Spares<B> {
    /// The smallest buffer that is large enough, unless half of it would be wasted.
    fn take(&mut self, capacity: usize) -> Option<B> {
        let &(_, age) = self.by_size.range((capacity, 0)..(2 * capacity + 1, 0)).next()?;
        self.remove(age)
    }

    fn put(&mut self, buffer: B) {
        self.clock += 1;
        self.bytes += buffer.capacity();
        self.by_size.insert((buffer.capacity(), self.clock));
        self.by_age.insert(self.clock, buffer);
        self.trim(self.limit + BASE_LIMIT);
    }

    fn trim(&mut self, most_bytes: usize) {
        while self.bytes > most_bytes
            && let Some(&oldest) = self.by_age.keys().next()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, age: u64) -> Option<B> {
        let buffer = self.by_age.remove(&age)?;
        self.by_size.remove(&(buffer.capacity(), age));
        self.bytes -= buffer.capacity();
        Some(buffer)
    }
}

impl<B: Block> Loan<B> {
    /// The whole block.
    pub fn block(&self) -> &B {
        self.buffer.as_ref().expect("it is there until the loan is dropped")
    }
}

impl Loan<Buffer> {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.buffer.as_deref().map_or(&[], |buffer| &buffer[..self.len])
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.buffer.as_deref_mut().map_or(&mut [], |buffer| &mut buffer[..self.len])
    }
}

impl<B: Block> Drop for Loan<B> {
    fn drop(&mut self) {
        if let Some((pool, buffer)) = self.pool.upgrade().zip(self.buffer.take()) {
            lock(&pool).put(buffer);
        }
    }
}

fn lock<B>(spares: &Mutex<Spares<B>>) -> MutexGuard<'_, Spares<B>> {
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
