//! The thread pool: a crew of workers that sessions may share, and that a forked child replaces.

mod bell;
mod crew;

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once, OnceLock, PoisonError, Weak};
use std::{mem, thread};

use self::crew::Crew;

/// The most threads that a pool has.
pub const MAX_THREADS: usize = 1024;

pub struct Pool {
    /// Backends size their scratch memory by this, so it is the same after a fork.
    threads: usize,
    /// Is there until the pool is dropped.
    crew: Option<Crew>,
    /// What [`forks`] was when the crew started. If it differs now, the workers do not exist.
    forks: usize,
    after_fork: OnceLock<Box<Pool>>,
}

impl Pool {
    /// A pool of `threads`, the caller's included.
    pub fn new(threads: usize) -> Self {
        count_forks();
        let crew = Crew::new(threads.min(MAX_THREADS));
        Self {
            threads: crew.threads(),
            crew: Some(crew),
            forks: forks(),
            after_fork: OnceLock::new(),
        }
    }

    /// The process's one pool with a thread for each physical core. It lasts while somebody holds it.
    pub fn common() -> Arc<Self> {
        static COMMON: Mutex<Weak<Pool>> = Mutex::new(Weak::new());
        // The two threads of a core share its arithmetic units, which one kernel keeps busy.
        static CORES: LazyLock<usize> = LazyLock::new(num_cpus::get_physical);
        let allowed = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = allowed.min(*CORES).min(MAX_THREADS);
        let mut common = COMMON.lock().unwrap_or_else(PoisonError::into_inner);
        // A process may have been given other processors since.
        let held = common.upgrade().filter(|pool| pool.threads == threads);
        let pool = held.unwrap_or_else(|| Arc::new(Self::new(threads)));
        *common = Arc::downgrade(&pool);
        pool
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The workers of this process.
    pub fn crew(&self) -> &Crew {
        match &self.crew {
            Some(crew) if self.forks == forks() => crew,
            _ => self.after_fork.get_or_init(|| Box::new(Self::new(self.threads))).crew(),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.forks != forks() {
            // Dropping it would wait for threads that the fork left behind.
            mem::forget(self.crew.take());
        }
    }
}

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between this process and the one that started the first pool. Unlike the
/// process's id, it is read without a system call.
fn forks() -> usize {
    FORKS.load(Ordering::Relaxed)
}

#[allow(unsafe_code)]
fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only adds to an atomic, which a forked child may do.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}
