//! Runs a plugin in a child process, so that its crash or hang is an error and nothing more.
//!
//! The host holds a stand-in with the plugin's own interface. Each call crosses a socket as one
//! request and one reply, and tensors lie in shared memory. A child that has died is started again
//! by the next call.

mod backend;
mod channel;
mod graph;
mod operator;
mod process;
mod protocol;
mod serve;
mod serve_backend;
mod serve_operator;
mod tensors;

use std::time::Duration;

pub(super) use backend::isolated_backend;
pub(super) use operator::IsolatedOperator;
pub(crate) use process::is_crash;
pub(super) use protocol::Load;
pub use serve::serve_if_child;

/// How plugins are run in child processes. See [`Registry::isolate`](super::Registry::isolate).
#[derive(Clone, Copy, Debug, Default)]
pub struct Isolate {
    /// How long one call may take, in place of each manifest's `timeout`.
    pub timeout: Option<Duration>,
    /// Whether a run fails if it writes to an input, or beside a tensor or its scratch memory.
    /// Outputs and scratch memory then start as garbage that differs from the last run's, and no
    /// region counts as too small.
    pub watch_memory: bool,
}
