//! Sends Tenon's log to a session's.

use std::ffi::c_int;
use std::{io, ptr};

use tenon_plugin_api::Result;
use tracing::{Dispatch, Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use super::api::{self, Object, c_string, check, get};

/// Tenon's level for each of the first values of `OrtLoggingLevel`.
const LEVELS: [Level; 4] = [Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR];
const WARNING: c_int = 2;

/// The address of an `OrtLogger`, which any thread may use.
#[derive(Clone, Copy)]
pub struct Logger(usize);

impl Logger {
    /// A destination for `tracing`, which takes what the logger's level lets through.
    ///
    /// # Safety
    /// It is an `OrtLogger` that is live whenever the result is used.
    pub unsafe fn dispatch(logger: Object) -> Result<Dispatch> {
        // SAFETY: the caller answers for it.
        let severity = unsafe { get(api::Logger_GetLoggingSeverityLevel, logger) }?;
        let level = LEVELS.get(severity as usize).copied().unwrap_or(Level::ERROR);
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
        Ok(format
            .with_max_level(level)
            .with_writer(Self(logger.expose_provenance()))
            .finish()
            .into())
    }
}

/// Takes one whole message in each write.
pub struct Line {
    logger: Logger,
    severity: c_int,
}

impl MakeWriter<'_> for Logger {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { logger: *self, severity: WARNING }
    }

    fn make_writer_for(&self, event: &Metadata) -> Line {
        let severity = LEVELS.iter().position(|level| level == event.level()).unwrap_or(0);
        Line { logger: *self, severity: severity as c_int }
    }
}

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let message = c_string(String::from_utf8_lossy(bytes).trim());
        let (logger, file) = (ptr::with_exposed_provenance(self.logger.0), c"tenon".as_ptr());
        // SAFETY: the logger is live, and the strings outlive the call.
        let logged = unsafe {
            check(api::Logger_LogMessage(
                logger,
                self.severity,
                message.as_ptr(),
                file,
                0,
                c"".as_ptr(),
            ))
        };
        logged.map(|()| bytes.len()).map_err(|error| io::Error::other(error.to_string()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
