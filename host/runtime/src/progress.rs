//! Tells the user how far a long loop has come.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);

/// Counts steps, and logs the count at most every two seconds.
pub struct Progress<'a> {
    task: &'a str,
    done: usize,
    total: usize,
    last: Instant,
}

impl<'a> Progress<'a> {
    /// Starts to count `total` steps of some work.
    pub fn new(task: &'a str, total: usize) -> Self {
        Self { task, done: 0, total, last: Instant::now() }
    }

    /// Counts one step.
    pub fn step(&mut self) {
        self.done += 1;
        if self.last.elapsed() >= INTERVAL {
            tracing::info!("  {}: {} of {}", self.task, self.done, self.total);
            self.last = Instant::now();
        }
    }
}
