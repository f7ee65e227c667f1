//! How a worker is started, and how long it may take.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// How to start a worker. Backends with equal settings share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settings {
    /// The interpreter.
    pub python: PathBuf,
    /// The framework's module, which is imported first.
    pub module: &'static str,
    /// Variables to add to the host's environment, such as the thread budget.
    pub environment: Vec<(&'static str, OsString)>,
    /// The second argument of each program's `load`, if the backend has the option `device`.
    pub device: Option<String>,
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
