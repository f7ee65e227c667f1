//! Runs generated Python in a process that lasts as long as the host. Linux only.
//!
//! Requests and replies are lines of JSON on a socket, and tensors lie in shared memory. Any
//! failure ends the process: the next request starts another, which loads its programs again.

mod executable;
mod memory;
mod process;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use executable::{Program, Remote};
use process::Process;

/// How to start a worker. Backends with equal settings share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settings {
    /// The interpreter.
    pub python: PathBuf,
    /// The framework's module, which is imported first.
    pub module: &'static str,
    /// Variables to add to the host's environment, such as the thread budget.
    pub environment: Vec<(&'static str, OsString)>,
    /// What to tell a user whose interpreter lacks the framework.
    pub remedy: String,
}

/// How long a worker may take before it counts as hung.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// To start, or to load a program.
    pub compile: Duration,
    /// To run a program.
    pub run: Duration,
}

/// A Python process that is started on demand, and serves one request at a time.
pub struct Worker {
    settings: Settings,
    process: Mutex<Option<Process>>,
}

impl Worker {
    /// The worker with these settings. It outlives sessions, as importing a framework is slow.
    pub fn shared(settings: Settings) -> Arc<Self> {
        static WORKERS: Mutex<BTreeMap<Settings, Arc<Worker>>> = Mutex::new(BTreeMap::new());
        let mut workers = WORKERS.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Self { settings: settings.clone(), process: Mutex::default() });
        workers.entry(settings.clone()).or_insert_with(new).clone()
    }

    /// How it is started.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether it has a process, which proves that the framework is installed.
    pub fn is_running(&self) -> bool {
        self.lock().is_some()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
