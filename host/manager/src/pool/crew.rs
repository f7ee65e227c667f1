//! A thread pool for loops that take microseconds.
//!
//! The caller starts on a loop at once, and workers join it as they notice it. Each thread owns a
//! range of the indices, so that it meets the same data in loop after loop, and then steals from
//! the others. The caller waits only for workers that have joined: one that the system has not
//! scheduled delays nobody.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core to itself: longer than the gap between two kernels.
const SPIN: Duration = Duration::from_micros(50);
/// How long it stays awake while offering the core to others, before it sleeps.
const LINGER: Duration = Duration::from_millis(1);

// `Shared::gate` holds the loop's number, whether it may be joined, and how many have joined it.
const JOINED: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_LOOP: u64 = OPEN << 1;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Whether some thread is in `parallel_for`.
    taken: AtomicBool,
}

#[derive(Default)]
struct Shared {
    gate: AtomicU64,
    /// The current loop. It is valid for a worker from joining until leaving.
    job: AtomicPtr<Job<'static>>,
    stopping: AtomicBool,
    /// One for each thread. The caller's is the first.
    shares: Box<[Share]>,
    opened: Bell,
    left: Bell,
}

/// The indices that a thread has yet to do, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

struct Job<'a> {
    body: &'a (dyn Fn(usize) + Sync),
    shares: &'a [Share],
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    /// Starts `threads - 1` workers, or as many as the system allows.
    pub fn new(threads: usize) -> Self {
        let shares = (0..threads).map(|_| Share::default()).collect();
        let shared = Arc::new(Shared { shares, ..Shared::default() });
        let spawn = |seat| {
            let shared = Arc::clone(&shared);
            let worker = thread::Builder::new().name(format!("tenon-{seat}"));
            let worker = worker.spawn(move || shared.serve(seat));
            worker.inspect_err(|error| tracing::warn!("using only {seat} threads: {error}")).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        Self { shared, workers, taken: AtomicBool::new(false) }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Sends idle workers to sleep now, without lingering for another loop.
    pub fn rest(&self) {
        self.shared.opened.hushed.store(true, Relaxed);
    }

    pub fn parallel_for(&self, count: usize, body: &(dyn Fn(usize) + Sync)) {
        let threads = self.threads().min(count);
        if threads < 2 || self.taken.swap(true, Acquire) {
            return (0..count).for_each(body);
        }
        let shared = &*self.shared;
        let job = Job { body, shares: &shared.shares[..threads], panic: Mutex::new(None) };
        let start = |seat: usize| seat * (count / threads) + seat.min(count % threads);
        for (seat, share) in job.shares.iter().enumerate() {
            share.next.store(start(seat), Relaxed);
            share.end.store(start(seat + 1), Relaxed);
        }
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.opened.hushed.store(false, Relaxed);
        shared.gate.fetch_add(NEXT_LOOP + OPEN, SeqCst);
        shared.opened.ring();

        job.work(0);

        shared.gate.fetch_sub(OPEN, SeqCst);
        shared.left.wait_until(|| shared.gate.load(SeqCst) & JOINED == 0);
        self.taken.store(false, Release);
        if let Ok(Some(payload)) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.opened.ring();
        for worker in self.workers.drain(..) {
            worker.join().ok();
        }
    }
}

impl Shared {
    /// A worker's life: it joins each loop that is still open when it looks.
    fn serve(&self, seat: usize) {
        let mut seen = 0;
        loop {
            let is_new = || self.gate.load(SeqCst) / NEXT_LOOP != seen;
            self.opened.wait_until(|| is_new() || self.stopping.load(SeqCst));
            if self.stopping.load(SeqCst) {
                return;
            }
            let join = |gate| (gate & OPEN != 0).then_some(gate + 1);
            let joined = self.gate.fetch_update(SeqCst, SeqCst, join);
            let (Ok(gate) | Err(gate)) = joined;
            seen = gate / NEXT_LOOP;
            if joined.is_ok() {
                // SAFETY: the job was stored before the gate opened, and its owner keeps it alive
                // until every worker that has joined has left.
                unsafe { &*self.job.load(Relaxed) }.work(seat);
                self.gate.fetch_sub(1, SeqCst);
                self.left.ring();
            }
        }
    }
}

impl Job<'_> {
    /// Does what is left of this seat's share, and then of everybody else's. Never unwinds.
    fn work(&self, seat: usize) {
        let (before, after) = self.shares.split_at(seat % self.shares.len());
        let drain = || {
            for share in after.iter().chain(before) {
                let end = share.end.load(Relaxed);
                let claim = |next| (next < end).then(|| next + 1);
                while let Ok(index) = share.next.fetch_update(Relaxed, Relaxed, claim) {
                    (self.body)(index);
                }
            }
        };
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(drain)) {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

/// Lets threads wait for a condition on `SeqCst` atomics. While nobody sleeps, ringing is one load.
#[derive(Default)]
struct Bell {
    sleepers: AtomicUsize,
    /// Whether the condition is known to be far off.
    hushed: AtomicBool,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Bell {
    fn wait_until(&self, ready: impl Fn() -> bool) {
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
    fn ring(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // Taking the lock waits out a sleeper that is between its last look and its sleep.
            drop(self.lock.lock());
            self.wake.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn assert_each_index_runs_once(pool: &Pool, count: usize) {
        let calls: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        pool.parallel_for(count, &|index| _ = calls[index].fetch_add(1, Relaxed));
        assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1), "{calls:?}");
    }

    #[test]
    fn every_index_runs_once() {
        for threads in [1, 2, 3, 16] {
            let pool = Pool::new(threads);
            (0..100).for_each(|count| assert_each_index_runs_once(&pool, count));
        }
    }

    #[test]
    fn sleeping_workers_wake_and_a_sleeping_caller_is_woken() {
        let pool = Pool::new(4);
        for _ in 0..3 {
            thread::sleep(10 * LINGER);
            // Only four different threads can pass the barrier.
            let (barrier, finished) = (Barrier::new(4), AtomicUsize::new(0));
            pool.parallel_for(4, &|index| {
                barrier.wait();
                thread::sleep(5 * LINGER * index as u32);
                finished.fetch_add(1, Relaxed);
            });
            assert_eq!(finished.into_inner(), 4);
        }
    }

    #[test]
    fn callers_may_contend_and_nest() {
        let pool = Pool::new(4);
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    for round in 0..300 {
                        assert_each_index_runs_once(&pool, round % 23);
                        pool.parallel_for(3, &|_| assert_each_index_runs_once(&pool, 5));
                    }
                });
            }
        });
    }

    #[test]
    fn a_workers_panic_reaches_the_caller_and_the_pool_lives_on() {
        let (pool, barrier) = (Pool::new(2), Barrier::new(2));
        let caller = thread::current().id();
        let body = |_| {
            barrier.wait();
            assert!(thread::current().id() == caller, "in the worker");
        };
        let panic = panic::catch_unwind(AssertUnwindSafe(|| pool.parallel_for(2, &body)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"in the worker"));
        pool.parallel_for(2, &|_| _ = barrier.wait());
    }
}
