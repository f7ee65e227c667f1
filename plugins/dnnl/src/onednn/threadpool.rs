//! The host's thread pool as a `dnnl::threadpool_interop::threadpool_iface`.
//!
//! That is a C++ class. Laying it out by hand, under the Itanium C++ ABI and with libstdc++'s
//! `std::function`, spares the build a C++ compiler and the process a second C++ library.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use tenon_plugin_api::sdk::Host;

/// An object of a class that derives from `threadpool_iface`.
#[repr(C)]
pub struct ThreadPool {
    vtable: &'static VTable,
    pub host: Host,
}

impl ThreadPool {
    pub fn new(host: Host) -> Self {
        static VTABLE: VTable = VTable {
            get_num_threads,
            get_in_parallel,
            parallel_for,
            get_flags,
            wait: do_nothing,
            destructors: [do_nothing; 2],
        };
        Self { vtable: &VTABLE, host }
    }

    pub fn threads(&self) -> c_int {
        self.host.threads().try_into().unwrap_or(c_int::MAX)
    }
}

/// The virtual functions in the order of `dnnl_threadpool_iface.hpp`. The type information that
/// would stand before them is left out: oneDNN never asks for a pool's dynamic type.
#[repr(C)]
struct VTable {
    get_num_threads: extern "C" fn(&ThreadPool) -> c_int,
    get_in_parallel: extern "C" fn(&ThreadPool) -> bool,
    parallel_for: extern "C" fn(&ThreadPool, c_int, &Function),
    get_flags: extern "C" fn(&ThreadPool) -> u64,
    wait: extern "C" fn(&ThreadPool),
    destructors: [extern "C" fn(&ThreadPool); 2],
}

/// A `std::function<void(int, int)>`.
#[repr(C)]
struct Function {
    storage: [std::mem::MaybeUninit<usize>; 2],
    manager: *const c_void,
    /// Takes the storage, which is at the function's own address, and the arguments by reference.
    invoker: unsafe extern "C" fn(&Function, &mut c_int, &mut c_int),
}

// SAFETY: oneDNN hands the function over to be called from several threads at once.
unsafe impl Sync for Function {}

thread_local! {
    static IN_PARALLEL: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn get_num_threads(pool: &ThreadPool) -> c_int {
    pool.threads()
}

extern "C" fn get_in_parallel(_: &ThreadPool) -> bool {
    IN_PARALLEL.get()
}

/// The calls may run one after another: on a thread pool, oneDNN uses no barriers.
extern "C" fn parallel_for(pool: &ThreadPool, count: c_int, function: &Function) {
    let outcome = pool.host.parallel_for(count as usize, |index| {
        let outer = IN_PARALLEL.replace(true);
        // SAFETY: this is what `std::function::operator()` does.
        unsafe { (function.invoker)(function, &mut (index as c_int), &mut { count }) };
        IN_PARALLEL.set(outer);
    });
    debug_assert!(outcome.is_ok(), "only a panic fails the loop, and its body has none");
}

/// No flags: the pool is synchronous.
extern "C" fn get_flags(_: &ThreadPool) -> u64 {
    0
}

extern "C" fn do_nothing(_: &ThreadPool) {}
