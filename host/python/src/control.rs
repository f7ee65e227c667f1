//! What Python can do to a run that holds no GIL: stop it, and time its kernels.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tenon_runtime::Timing;

use crate::errors::{TenonError, raise};

/// How often a run takes the GIL to let Python handle a signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A flag that one thread sets to stop the runs of others.
#[pyclass(frozen, module = "tenon._native")]
#[derive(Default)]
pub struct StopFlag(AtomicBool);

#[pymethods]
impl StopFlag {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

/// Runs without the GIL. It stops once the flag is set, or for a signal whose handler raises.
pub fn interruptibly<T: Send>(
    py: Python,
    flag: Option<&StopFlag>,
    run: impl FnOnce(&dyn Fn() -> bool) -> tenon::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let (asked, raised) = (Cell::new(Instant::now()), RefCell::new(None));
        let should_stop = || {
            if flag.is_some_and(StopFlag::get) {
                let message = "the run was stopped, because its options' terminate flag is set";
                raised.replace(Some(TenonError::new_err(message)));
            } else if asked.get().elapsed() > SIGNAL_INTERVAL {
                raised.replace(Python::attach(|py| py.check_signals()).err());
                asked.set(Instant::now());
            }
            raised.borrow().is_some()
        };
        run(&should_stop).map_err(|error| raised.take().unwrap_or_else(|| raise(error)))
    })
}

/// The fields of `Kernel`, in `tenon/profiling.py`.
#[derive(IntoPyObject)]
pub struct Kernel {
    backend: String,
    kernel: String,
    node: String,
    op: String,
    nanoseconds: u128,
}

impl From<Timing> for Kernel {
    fn from(Timing { backend, kernel, node, op, time, .. }: Timing) -> Self {
        Self { backend, kernel, node, op, nanoseconds: time.as_nanos() }
    }
}
