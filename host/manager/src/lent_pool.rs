//! Runs loops on the thread pool of a program in which Tenon is a guest.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, PoisonError};

/// Calls a body once with each index below a count, and returns when all calls have. The body never
/// unwinds.
pub type LentPool<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

thread_local! {
    static LENT: Cell<Option<LentPool<'static>>> = const { Cell::new(None) };
}

/// Puts back what the thread had before.
struct Restore(Option<LentPool<'static>>);

impl Drop for Restore {
    fn drop(&mut self) {
        LENT.set(self.0);
    }
}

/// Does `work`, during which this thread's loops on [guest](crate::Services::guest) services use
/// `pool`.
pub fn lend_pool<T>(pool: LentPool, work: impl FnOnce() -> T) -> T {
    // SAFETY: only this thread sees the reference, and it is taken away before this function ends.
    let pool = unsafe { std::mem::transmute::<LentPool<'_>, LentPool<'static>>(pool) };
    let _restore = Restore(LENT.replace(Some(pool)));
    work()
}

/// A loop inside this one finds no pool, on any thread, and so runs where it is.
pub(crate) fn parallel_for(count: usize, body: &(dyn Fn(usize) + Sync)) {
    let lent = Restore(if count > 1 { LENT.take() } else { LENT.get() });
    let Some(pool) = lent.0.filter(|_| count > 1) else { return (0..count).for_each(body) };
    let first_panic = Mutex::new(None);
    pool(count, &|index| {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| body(index))) {
            first_panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    });
    if let Ok(Some(payload)) = first_panic.into_inner() {
        panic::resume_unwind(payload);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn only_outer_loops_use_the_pool_and_only_while_it_is_lent() {
        let (loops, calls) = (Cell::new(0), AtomicUsize::new(0));
        let pool = |count, body: &(dyn Fn(usize) + Sync)| {
            loops.set(loops.get() + 1);
            (0..count).for_each(body);
        };
        let nested = || parallel_for(3, &|_| parallel_for(2, &|_| _ = calls.fetch_add(1, Relaxed)));
        lend_pool(&pool, || (nested(), nested()));
        nested();
        assert_eq!((loops.get(), calls.into_inner()), (2, 18));
    }

    #[test]
    fn a_panic_goes_round_the_pool() {
        let has_returned = Cell::new(false);
        let pool = |count, body: &(dyn Fn(usize) + Sync)| {
            (0..count).for_each(body);
            has_returned.set(true);
        };
        let work = || lend_pool(&pool, || parallel_for(2, &|_| panic!("in a task")));
        let payload = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_err();
        assert_eq!((payload.downcast_ref(), has_returned.get()), (Some(&"in a task"), true));
    }
}
