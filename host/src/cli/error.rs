//! How a command fails.

use std::error::Error;

/// What a command returns. The error is shown to the user, and the exit status is 1.
pub type Result<T = (), E = Box<dyn Error>> = std::result::Result<T, E>;
