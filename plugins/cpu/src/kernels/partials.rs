//! Where tasks leave their parts of a result, for the last of them to combine.
//!
//! That spares a second kernel, and the wait for all threads that would come before it.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub struct Partials {
    floats: Vec<UnsafeCell<f32>>,
    /// For each result, how many of its tasks have finished.
    counters: Vec<AtomicUsize>,
}

impl Partials {
    /// Makes room for one kernel's floats, whose contents are arbitrary, and counters.
    pub fn prepare(&mut self, [floats, counters]: [usize; 2]) {
        self.floats.resize_with(floats.max(self.floats.len()), UnsafeCell::default);
        self.counters.clear();
        self.counters.resize_with(counters, AtomicUsize::default);
    }

    pub fn at(&self, index: usize) -> *mut f32 {
        UnsafeCell::raw_get(self.floats.as_ptr()).wrapping_add(index)
    }

    /// Counts one of a result's `parts` as written. If it is the last, the task may read them all.
    pub fn completes(&self, result: usize, parts: usize) -> bool {
        self.counters[result].fetch_add(1, Ordering::AcqRel) + 1 == parts
    }
}
