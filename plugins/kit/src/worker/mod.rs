//! Runs generated Python in a process that lasts as long as the host. Linux only.
//!
//! [`tenon_transport`] carries the requests, and tensors lie in shared memory. Any failure ends the
//! process: the next request starts another, which loads its programs again.

mod executable;
mod process;
mod program;
mod settings;
mod shared;

pub use executable::{Port, Remote};
pub use program::{Loaded, Program};
pub use settings::{Settings, Timeouts};
pub use shared::Worker;
