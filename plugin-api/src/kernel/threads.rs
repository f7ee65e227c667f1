//! The host's threads, as a kernel is lent them.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{Result, abi};

/// Calls a task once with each index below a count. The task does not panic.
pub type ParallelFor<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + 'a;

/// The threads that a kernel may compute on. It starts none of its own.
#[derive(Clone, Copy)]
pub struct Threads<'a> {
    count: usize,
    run: &'a ParallelFor<'a>,
}

/// The caller's thread alone.
impl Default for Threads<'_> {
    fn default() -> Self {
        Self { count: 1, run: &|count, task| (0..count).for_each(task) }
    }
}

impl<'a> Threads<'a> {
    /// A pool of `count` threads, the caller's included.
    pub fn new(count: usize, run: &'a ParallelFor<'a>) -> Self {
        Self { count, run }
    }

    /// How many there are, the caller's included.
    pub fn count(self) -> usize {
        self.count
    }

    /// Calls `body` once with each index below `count`, and fails if a call panicked. The calls may
    /// run one after another, so one must never wait for another.
    pub fn parallel_for(self, count: usize, body: impl Fn(usize) + Sync) -> Result<()> {
        let failure = OnceLock::new();
        (self.run)(count, &|index| {
            let outcome = abi::guard(|| {
                body(index);
                Ok(())
            });
            if let Err(error) = abi::result(outcome) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Like [`parallel_for`](Self::parallel_for), with each part and its index. The parts may be the
    /// `chunks_mut` of an output.
    pub fn for_each<T: Send>(
        self,
        parts: impl IntoIterator<Item = T>,
        body: impl Fn(usize, T) + Sync,
    ) -> Result<()> {
        let parts = Vec::from_iter(parts.into_iter().map(|part| Mutex::new(Some(part))));
        self.parallel_for(parts.len(), |index| {
            let part = parts[index].lock().unwrap_or_else(PoisonError::into_inner).take();
            part.into_iter().for_each(|part| body(index, part));
        })
    }
}
