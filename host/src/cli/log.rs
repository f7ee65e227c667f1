//! Sends errors, warnings and progress to standard error, worded as a compiler's are.

use std::{fmt, io};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// Starts the log. Debugging lines are shown only if it is `verbose`.
pub fn init(verbose: bool) {
    tracing_subscriber::fmt()
        .with_max_level(if verbose { Level::DEBUG } else { Level::INFO })
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .event_format(Diagnostic)
        .init();
}

struct Diagnostic;

impl<S, N> FormatEvent<S, N> for Diagnostic
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, cx: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        out.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        cx.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
