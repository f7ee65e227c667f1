//! The one worker that all backends with equal settings share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::process::Process;
use super::settings::Settings;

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

    /// Its process, unless that was inherited through a fork.
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Process>> {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        process.take_if(|process| !process.is_alive());
        process
    }
}
