//! The ways in which a call can lose its child process.

use std::process::ExitStatus;
use std::time::Duration;

/// Why a call got no reply. The child and its process group have been ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Crash {
    /// The child ended with this status.
    #[error("its process died ({0})")]
    Died(ExitStatus),
    /// The child gave no whole reply within this time.
    #[error("its process hung: no answer in {} s", .0.as_secs_f64())]
    Hung(Duration),
    /// The child sent something that is not a reply, for this reason.
    #[error("its process answered nonsense: {0}")]
    Garbled(String),
}
