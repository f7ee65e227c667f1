//! The error that plugins and operator rules return: a message for the user.

use std::fmt;

/// A failure, or the reason for declining a node. The host adds the backend's and the node's name.
///
/// Any standard error converts to it with `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Prefixes the message with what was being done.
    pub fn context(self, what: impl fmt::Display) -> Self {
        Self(format!("{what}: {}", self.0))
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// Formats an [`Error`].
#[macro_export]
macro_rules! error {
    ($($message:tt)+) => { $crate::Error::new(::std::format!($($message)+)) };
}

/// Returns a formatted [`Error`].
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => { return ::std::result::Result::Err($crate::error!($($message)+)) };
}

/// Returns a formatted [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !::std::convert::identity::<bool>($condition) {
            $crate::bail!($($message)+);
        }
    };
}
