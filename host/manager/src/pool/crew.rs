//! Worker threads for loops that take microseconds.
//!
//! The caller starts on a loop at once, and workers join it as they notice it. Each thread owns a
//! range of the indices, so that it meets the same data in loop after loop, and then steals from
//! the others. The caller waits only for workers that have joined: one that the system has not
//! scheduled delays nobody.
//!
//! No cache line is written by all threads: a worker only reads a loop's gate, and says that it has
//! joined on a line of its own.
//!
//! Loops that overlap each have a lane, and the workers go round the lanes.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use super::bell::Bell;

/// An idle worker looks at every lane, so more of them would make it slower to notice a loop.
const MAX_LANES: usize = 8;

/// A worker stops stealing once it has found this many shares in a row empty.
const VICTIMS: usize = 4;

// `Lane::gate` holds the loop's number, and whether it may be joined.
const OPEN: u64 = 1;
const NEXT_LOOP: u64 = OPEN << 1;

thread_local! {
    static IN_LOOP: Cell<bool> = const { Cell::new(false) };
}

pub struct Crew {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// One bit for each lane that no caller has.
    free_lanes: AtomicU32,
}

#[derive(Default)]
struct Shared {
    lanes: Box<[Lane]>,
    stopping: AtomicBool,
    opened: Bell,
    left: Bell,
}

/// Where one caller at a time offers its loop to the workers.
#[derive(Default)]
#[repr(align(128))]
struct Lane {
    gate: AtomicU64,
    /// The current loop. It is valid for a worker from joining until leaving.
    job: AtomicPtr<Job<'static>>,
    /// One for each thread. The caller's is the first.
    shares: Box<[Share]>,
    /// For each thread, whether it is in the current loop.
    joined: Box<[Flag]>,
}

#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicBool);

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

impl Crew {
    /// Starts `threads - 1` workers, or as many as the system allows.
    pub fn new(threads: usize) -> Self {
        let lanes = (0..threads.min(MAX_LANES)).map(|_| Lane {
            shares: (0..threads).map(|_| Share::default()).collect(),
            joined: (0..threads).map(|_| Flag::default()).collect(),
            ..Lane::default()
        });
        let shared = Arc::new(Shared { lanes: lanes.collect(), ..Shared::default() });
        let spawn = |seat| {
            let shared = Arc::clone(&shared);
            let worker = thread::Builder::new().name(format!("tenon-{seat}"));
            let worker = worker.spawn(move || shared.serve(seat));
            worker.inspect_err(|error| tracing::warn!("using only {seat} threads: {error}")).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        let free_lanes = AtomicU32::new((1 << shared.lanes.len()) - 1);
        Self { shared, workers, free_lanes }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Sends idle workers to sleep now, without lingering for another loop.
    pub fn rest(&self) {
        self.shared.opened.hush(true);
    }

    pub fn parallel_for(&self, count: usize, body: &(dyn Fn(usize) + Sync)) {
        let threads = self.threads().min(count);
        let wants_help = threads > 1 && !IN_LOOP.get();
        let Some(index) = wants_help.then(|| self.take_lane()).flatten() else {
            return (0..count).for_each(body);
        };
        let (shared, lane) = (&*self.shared, &self.shared.lanes[index]);
        let job = Job { body, shares: &lane.shares[..threads], panic: Mutex::new(None) };
        let start = |seat: usize| seat * (count / threads) + seat.min(count % threads);
        for (seat, share) in job.shares.iter().enumerate() {
            share.next.store(start(seat), Relaxed);
            share.end.store(start(seat + 1), Relaxed);
        }
        lane.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.opened.hush(false);
        lane.gate.fetch_add(NEXT_LOOP + OPEN, SeqCst);
        shared.opened.ring();

        job.work(0, threads);

        lane.gate.fetch_sub(OPEN, SeqCst);
        for Flag(joined) in &lane.joined[1..] {
            shared.left.wait_until(|| !joined.load(SeqCst));
        }
        self.free_lanes.fetch_or(1 << index, Release);
        if let Ok(Some(payload)) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }

    fn take_lane(&self) -> Option<usize> {
        let without_first = |free: u32| (free != 0).then(|| free & (free - 1));
        let free = self.free_lanes.fetch_update(Acquire, Relaxed, without_first).ok()?;
        Some(free.trailing_zeros() as usize)
    }
}

impl Drop for Crew {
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
        let mut seen = [0; MAX_LANES];
        while !self.stopping.load(SeqCst) {
            for (lane, seen) in self.lanes.iter().zip(&mut seen) {
                let (gate, Flag(joined)) = (lane.gate.load(SeqCst), &lane.joined[seat]);
                if std::mem::replace(seen, gate / NEXT_LOOP) == *seen || gate & OPEN == 0 {
                    continue;
                }
                // Either the caller sees this flag, or this worker sees that the gate has closed.
                joined.store(true, SeqCst);
                if lane.gate.load(SeqCst) == gate {
                    // SAFETY: the job was stored before the gate opened, and its owner keeps it
                    // alive until every worker that has joined has left.
                    unsafe { &*lane.job.load(Relaxed) }.work(seat, VICTIMS);
                }
                joined.store(false, SeqCst);
                self.left.ring();
            }
            let is_new = |(lane, seen): (&Lane, u64)| lane.gate.load(SeqCst) / NEXT_LOOP != seen;
            let has_news = || self.lanes.iter().zip(seen).any(is_new);
            self.opened.wait_until(|| has_news() || self.stopping.load(SeqCst));
        }
    }
}

impl Job<'_> {
    /// Does what is left of this seat's share, and then of the next ones until `patience` in a row
    /// have had nothing left. Never unwinds.
    fn work(&self, seat: usize, patience: usize) {
        let (before, after) = self.shares.split_at(seat % self.shares.len());
        let drain = || {
            let mut empty = 0;
            for share in after.iter().chain(before) {
                let end = share.end.load(Relaxed);
                let claim = |next| (next < end).then(|| next + 1);
                empty += 1;
                while let Ok(index) = share.next.fetch_update(Relaxed, Relaxed, claim) {
                    (self.body)(index);
                    empty = 0;
                }
                if empty >= patience {
                    break;
                }
            }
        };
        IN_LOOP.set(true);
        let outcome = panic::catch_unwind(AssertUnwindSafe(drain));
        IN_LOOP.set(false);
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::super::bell::LINGER;
    use super::*;

    fn assert_each_index_runs_once(crew: &Crew, count: usize) {
        let calls: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        crew.parallel_for(count, &|index| _ = calls[index].fetch_add(1, Relaxed));
        assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1), "{calls:?}");
    }

    #[test]
    fn every_index_runs_once() {
        for threads in [1, 2, 3, 16] {
            let crew = Crew::new(threads);
            (0..100).for_each(|count| assert_each_index_runs_once(&crew, count));
        }
    }

    #[test]
    fn sleeping_workers_wake_and_a_sleeping_caller_is_woken() {
        let crew = Crew::new(4);
        for _ in 0..3 {
            thread::sleep(10 * LINGER);
            // Only four different threads can pass the barrier.
            let (barrier, finished) = (Barrier::new(4), AtomicUsize::new(0));
            crew.parallel_for(4, &|index| {
                barrier.wait();
                thread::sleep(5 * LINGER * index as u32);
                finished.fetch_add(1, Relaxed);
            });
            assert_eq!(finished.into_inner(), 4);
        }
    }

    #[test]
    fn callers_may_contend_and_nest() {
        let crew = Crew::new(4);
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    for round in 0..300 {
                        assert_each_index_runs_once(&crew, round % 23);
                        crew.parallel_for(3, &|_| assert_each_index_runs_once(&crew, 5));
                    }
                });
            }
        });
    }

    #[test]
    fn a_second_caller_gets_workers_while_the_first_is_in_its_loop() {
        let crew = Crew::new(3);
        let (entered, pair, released) = (Barrier::new(2), Barrier::new(2), Barrier::new(2));
        let first = |index| {
            if index == 0 {
                entered.wait();
                released.wait();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| crew.parallel_for(2, &first));
            entered.wait();
            // Only two different threads can pass this barrier.
            let passed = AtomicUsize::new(0);
            crew.parallel_for(2, &|_| {
                pair.wait();
                passed.fetch_add(1, Relaxed);
            });
            released.wait();
            assert_eq!(passed.into_inner(), 2);
        });
    }

    #[test]
    fn a_loop_inside_another_stays_on_its_thread() {
        let crew = Crew::new(4);
        crew.parallel_for(2, &|_| {
            let outer = thread::current().id();
            crew.parallel_for(4, &|_| {
                thread::sleep(LINGER);
                assert_eq!(thread::current().id(), outer);
            });
        });
    }

    #[test]
    fn a_workers_panic_reaches_the_caller_and_the_crew_lives_on() {
        let (crew, barrier) = (Crew::new(2), Barrier::new(2));
        let caller = thread::current().id();
        let body = |_| {
            barrier.wait();
            assert!(thread::current().id() == caller, "in the worker");
        };
        let panic = panic::catch_unwind(AssertUnwindSafe(|| crew.parallel_for(2, &body)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"in the worker"));
        crew.parallel_for(2, &|_| _ = barrier.wait());
    }
}
