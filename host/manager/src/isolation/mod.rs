//! Runs a plugin in a child process, so that its crash or hang is an error and nothing more.
//!
//! The host holds a proxy with the plugin's own interface. Each call is one request and one reply,
//! which [`tenon_transport`] carries, and tensors lie in shared memory. A child that has died is
//! started again by the next call.
//!
//! To proxy an extension of the ABI, give each of its functions a `BackendRequest` in `protocol`,
//! an entry point in `extensions` that sends it, and an arm in `serve_backend` that makes the call.
//! Then hand out the table of those entry points by name in `extensions`.

mod backend;
mod extensions;
mod graph;
mod operator;
mod process;
mod protocol;
mod serve;
mod serve_backend;
mod serve_operator;
mod sizes;
mod staging;
mod strings;
mod tensors;

use std::time::Duration;

pub(crate) use backend::isolated_backend;
pub(crate) use operator::IsolatedOperator;
pub(crate) use protocol::Load;
pub use serve::serve_if_child;

/// How plugins are run in child processes. See [`Registry::isolate`](crate::Registry::isolate).
#[derive(Clone, Copy, Debug, Default)]
pub struct Isolate {
    /// How long one call may take, in place of each manifest's `timeout`.
    pub timeout: Option<Duration>,
    /// Whether a run fails if it writes to an input, or beside a tensor or its scratch memory.
    /// Outputs and scratch memory then start as garbage that differs from the last run's, and no
    /// region counts as too small.
    pub watch_memory: bool,
}
