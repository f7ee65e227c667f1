//! What the host lends to plugins, and the table through which they reach it.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tenon_formats::Packed;
use tenon_plugin_api::abi::{
    self, Blob, Extension, Fill, Handle, Level, Outcome, ROption, RSlice, RStr, Task,
};
use tenon_plugin_api::sdk;

use crate::lent_pool;
use crate::packed::PackedCache;
use crate::pool::{self, Pool};
use crate::saved::Bundled;

/// The thread pool, the log and the cache of packed weights that a session's backends share.
pub struct Services {
    pool: Arc<Pool>,
    /// How many threads work is split for, if it runs on another program's pool.
    lent_threads: Option<usize>,
    packed: PackedCache,
    bundled: Mutex<Bundled>,
}

impl Services {
    /// The most threads that a pool has.
    pub const MAX_THREADS: usize = pool::MAX_THREADS;

    /// Starts a pool of `threads`, the caller's included. Zero means the pool that the whole
    /// process shares, which has one thread for each processor.
    pub fn new(threads: usize) -> Arc<Self> {
        let pool = if threads == 0 { Pool::common() } else { Arc::new(Pool::new(threads)) };
        Self::with_pool(pool, None)
    }

    /// Services that start no thread. Their loops are split for `threads`, and run on the pool that
    /// the caller [lends](crate::lend_pool), or else on the caller's thread.
    pub fn guest(threads: usize) -> Arc<Self> {
        Self::with_pool(Arc::new(Pool::new(1)), Some(threads.clamp(1, Self::MAX_THREADS)))
    }

    fn with_pool(pool: Arc<Pool>, lent_threads: Option<usize>) -> Arc<Self> {
        let (packed, bundled) = Default::default();
        Arc::new(Self { pool, lent_threads, packed, bundled })
    }

    /// How many threads the pool has, the caller's included.
    pub fn threads(&self) -> usize {
        self.lent_threads.unwrap_or_else(|| self.pool.threads())
    }

    /// Calls `body` once with each index below `count`, and passes on a panic in any call.
    ///
    /// Inside another loop, or while the pool is busy with others, the calls run one after another
    /// on the caller's thread. So one must never wait for another.
    pub fn parallel_for(&self, count: usize, body: &(dyn Fn(usize) + Sync)) {
        match self.lent_threads {
            Some(_) => lent_pool::parallel_for(count, body),
            None => self.pool.crew().parallel_for(count, body),
        }
    }

    /// Frees the cores that idle threads spin on, because another process is about to compute.
    pub(crate) fn rest(&self) {
        self.pool.crew().rest();
    }

    /// How many times a backend has packed weights, as opposed to finding them in the cache.
    pub fn packs(&self) -> usize {
        self.packed.fills()
    }

    /// Offers weights that were packed earlier, or an executable that was saved, as a bundle has them.
    pub fn offer_packed(&self, packed: Packed) {
        if !self.bundled().offer(&packed) {
            self.packed.store(packed);
        }
    }

    /// Has each executable that is made from now on hold its saved form, for a bundle.
    pub fn hold_saved(&self) {
        self.bundled().held.get_or_insert_default();
    }

    /// All the packed weights and saved executables that a plan still holds.
    pub fn held_packed(&self) -> Vec<Packed> {
        let saved = Vec::from_iter(self.bundled().held.iter().flatten().filter_map(Weak::upgrade));
        self.packed.held().into_iter().chain(saved.iter().map(|it| Packed::clone(it))).collect()
    }

    pub(crate) fn bundled(&self) -> MutexGuard<'_, Bundled> {
        self.bundled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// These services as the SDK shows them to the backend `plugin`.
    pub fn host(self: &Arc<Self>, plugin: &str) -> sdk::Host {
        self.table(plugin).into()
    }

    pub(crate) fn table(self: &Arc<Self>, plugin: &str) -> abi::Host {
        let loan = Loan { services: Arc::clone(self), plugin: plugin.into() };
        let this = Handle::new(Arc::new(loan));
        abi::Host { this, threads: self.threads(), parallel_for, log, packed, extension }
    }
}

impl fmt::Debug for Services {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Services").field("threads", &self.threads()).finish_non_exhaustive()
    }
}

/// The `this` of the table that one plugin is given.
struct Loan {
    services: Arc<Services>,
    plugin: String,
}

/// A task, which the ABI lets any thread call.
struct SharedTask<'a>(&'a Task);

// SAFETY: whoever hands a task to `parallel_for` asks for it to be called from many threads.
unsafe impl Sync for SharedTask<'_> {}

impl SharedTask<'_> {
    fn call(&self, index: usize) {
        // SAFETY: the function and its data are from one task, which outlives the loop.
        unsafe { (self.0.call)(self.0.data, index) }
    }
}

unsafe extern "C" fn parallel_for(this: &Handle, count: usize, task: &Task) {
    // SAFETY: the plugin passes the `this` of the table that holds this function.
    let loan = unsafe { this.get::<Loan>() };
    let task = SharedTask(task);
    loan.services.parallel_for(count, &|index| task.call(index));
}

unsafe extern "C" fn log(this: &Handle, level: Level, message: RStr) {
    // SAFETY: the plugin passes the `this` of the table that holds this function.
    let Loan { plugin, .. } = unsafe { this.get::<Loan>() };
    // An embedder's subscriber that panics costs a line of the log, and not the process.
    abi::guard(|| {
        match level {
            Level::WARNING => tracing::warn!("{plugin}: {message}"),
            Level::INFO => tracing::info!("{plugin}: {message}"),
            _ => tracing::debug!("{plugin}: {message}"),
        }
        Ok(())
    });
}

unsafe extern "C" fn packed(
    this: &Handle,
    key: RSlice<u8>,
    len: usize,
    fill: &Fill,
) -> Outcome<Blob> {
    // SAFETY: the plugin passes the `this` of the table that holds this function.
    let Loan { services, plugin } = unsafe { this.get::<Loan>() };
    // SAFETY: the function and its data are from one `Fill`, and the cache calls it at most once.
    let fill = |bytes: &mut [u8]| abi::result(unsafe { (fill.call)(fill.data, bytes.into()) });
    abi::guard(|| services.packed.get_or_fill(plugin, &key, len, fill))
}

/// The host offers no extensions.
extern "C" fn extension(_this: &Handle, _name: RStr) -> ROption<Extension> {
    ROption::RNone
}
