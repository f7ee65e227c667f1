//! Waiting that spins at first, and sleeps only if it takes long.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core to itself: longer than the gap between two kernels.
const SPIN: Duration = Duration::from_micros(50);
/// How long it stays awake while offering the core to others, before it sleeps.
pub const LINGER: Duration = Duration::from_millis(1);

/// Lets threads wait for a condition on `SeqCst` atomics. While nobody sleeps, ringing is one load.
#[derive(Default)]
pub struct Bell {
    sleepers: AtomicUsize,
    /// Whether the condition is known to be far off.
    hushed: AtomicBool,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Bell {
    /// Says whether the condition is far off, in which case waiting threads sleep at once.
    pub fn hush(&self, is_far: bool) {
        self.hushed.store(is_far, Relaxed);
    }

    pub fn wait_until(&self, ready: impl Fn() -> bool) {
        let mut since = None;
        loop {
            for _ in 0..64 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            match since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited > LINGER || self.hushed.load(Relaxed) => break,
                waited if waited > SPIN => thread::yield_now(),
                _ => {}
            }
        }
        self.sleepers.fetch_add(1, SeqCst);
        let lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.wake.wait_while(lock, |()| !ready()));
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// To be called after making the condition true.
    pub fn ring(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // Taking the lock waits out a sleeper that is between its last look and its sleep.
            drop(self.lock.lock());
            self.wake.notify_all();
        }
    }
}
