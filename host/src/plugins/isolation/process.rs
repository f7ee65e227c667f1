//! One child process: starting it, calling it, and saying how it ended.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::{Error, Result, error};

use super::channel::Channel;
use super::protocol::{Request, SERVE_FLAG, VERSION};
use crate::plugins::program::program;

/// How long a child has for its destructors.
const FAREWELL: Duration = Duration::from_secs(2);

/// A child, at the head of its own process group. Dropping it ends the group.
pub struct Process {
    child: Child,
    channel: Channel,
    timeout: Duration,
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts a child, which has `timeout` for each call.
    pub fn start(timeout: Duration) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let program = program();
        let child = Command::new(&program)
            .args([SERVE_FLAG, VERSION])
            .args(tracing::enabled!(tracing::Level::DEBUG).then_some("--verbose"))
            .stdin(OwnedFd::from(theirs))
            // What a plugin prints must not end up among a command's results.
            .stdout(io::stderr())
            .process_group(0)
            .spawn()
            .map_err(|why| {
                error!("cannot start {program:?} (TENON_PROGRAM names another): {why}")
            })?;
        Ok(Self { child, channel: Channel::new(ours), timeout, status: None })
    }

    /// Whether it can take another call.
    pub fn is_alive(&self) -> bool {
        self.status.is_none()
    }

    /// The answer to a request that has no blobs either way.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        Ok(self.exchange(request, &[])?.0)
    }

    /// The answer to a request. The error is the plugin's own, or says how the child ended.
    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        blobs: &[Blob],
    ) -> Result<(T, Vec<Blob>)> {
        self.channel.set_deadline(Instant::now().checked_add(self.timeout));
        let reply = self.channel.send(request, blobs).and_then(|()| self.channel.receive());
        let (answer, blobs): (Result<T, String>, _) = reply.map_err(|why| self.give_up(&why))?;
        Ok((answer.map_err(Error::new)?, blobs))
    }

    fn give_up(&mut self, why: &io::Error) -> Error {
        // A process has its exit status before its socket closes, so this hides no signal.
        let status = self.end();
        match why.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                error!("its process hung: no answer in {} s", self.timeout.as_secs_f64())
            }
            ErrorKind::InvalidData => error!("its process answered nonsense: {why}"),
            _ => error!("its process died ({status})"),
        }
    }

    #[allow(unsafe_code)]
    fn end(&mut self) -> ExitStatus {
        *self.status.get_or_insert_with(|| {
            // SAFETY: the call touches no memory. The child has not been waited for, so its
            // number is still that of its own group.
            unsafe { libc::killpg(self.child.id().cast_signed(), libc::SIGKILL) };
            // The plugin may have left the group.
            self.child.kill().and_then(|()| self.child.wait()).unwrap_or_default()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.timeout = self.timeout.min(FAREWELL);
        if self.is_alive()
            && let Err(error) = self.ask::<()>(&Request::Unload)
        {
            tracing::debug!("while unloading an isolated plugin: {error}");
        }
        self.end();
    }
}

/// Whether an isolated plugin has panicked or lost its process, as opposed to refusing a call.
pub fn is_crash(error: &Error) -> bool {
    ["its process ", "panicked: "].iter().any(|sign| error.message().contains(sign))
}
