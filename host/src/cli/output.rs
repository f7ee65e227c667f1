//! Standard output that outlives its reader.

use std::io::{self, Write};

/// Standard output. Once a reader such as `head` has left, it drops what is written, so that the
/// command still writes its files and exits with its own status.
pub struct Output;

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(result: io::Result<T>, pretend: T) -> io::Result<T> {
    result.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(pretend),
        kind => Err(io::Error::new(kind, format!("cannot write to standard output: {error}"))),
    })
}
