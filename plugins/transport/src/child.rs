//! The parent's side: starting a child process, calling it, and saying how it ended.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{mem, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::Blob;

use crate::channel::{Channel, Message};
use crate::crash::Crash;

/// How long a child that has closed its socket has to exit with a status of its own. Python closes
/// its sockets well before it exits.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// The request of `fcntl` that chooses the signal for `O_ASYNC`. The crate `libc` lacks it.
const F_SETSIG: libc::c_int = 10;

/// A child at the head of its own process group. Dropping it ends the group.
///
/// It belongs to the process that started it. A fork of that process finds it not
/// [alive](Self::is_alive), must not call it, and leaves it running.
pub struct ChildProcess {
    child: Child,
    parent: u32,
    channel: Channel,
    /// Is only held. The system closes it when this process ends, however that happens.
    _lifeline: PipeReader,
    /// Is known once the child has been ended.
    status: Option<ExitStatus>,
}

impl ChildProcess {
    /// Starts `command`, whose standard input and standard output are set here.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (our_socket, their_socket) = UnixStream::pair()?;
        let (our_lifeline, their_lifeline) = io::pipe()?;
        command.stdin(OwnedFd::from(their_socket)).stdout(their_lifeline.try_clone()?);
        let child = command.process_group(0).spawn()?;
        let channel = Channel::new(our_socket);
        let process =
            Self { child, parent: process::id(), channel, _lifeline: our_lifeline, status: None };
        kill_on_close(&their_lifeline, process.group())?;
        Ok(process)
    }

    /// Whether it can take another call, which it can until one has crashed.
    pub fn is_alive(&self) -> bool {
        self.status.is_none() && self.parent == process::id()
    }

    /// Sends a request and waits for the reply. The whole exchange may take `timeout`.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        blobs: &[Blob],
        timeout: Duration,
    ) -> Result<Message<T>, Crash> {
        self.channel.set_deadline(Instant::now().checked_add(timeout));
        let error = match self.channel.send(request, blobs).and_then(|()| self.channel.receive()) {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        let crash = match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Crash::Hung(timeout),
            ErrorKind::InvalidData => Crash::Garbled(error.to_string()),
            _ => {
                self.await_exit();
                Crash::Died(self.end())
            }
        };
        self.end();
        Err(crash)
    }

    fn group(&self) -> libc::pid_t {
        self.child.id().cast_signed()
    }

    fn await_exit(&self) {
        let deadline = Instant::now() + EXIT_TIME;
        while !self.has_exited() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Unlike [`Child::try_wait`], this does not free the child's id, which names its group.
    fn has_exited(&self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: zeros are a valid `siginfo_t`, and the call writes nothing else.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let failed = libc::waitid(libc::P_PID, self.child.id(), &raw mut info, flags) == -1;
            failed || info.si_pid() != 0
        }
    }

    fn end(&mut self) -> ExitStatus {
        let group = self.group();
        *self.status.get_or_insert_with(|| {
            // SAFETY: the call touches no memory. The child has not been waited for, so its id is
            // still that of its own group.
            unsafe { libc::killpg(group, libc::SIGKILL) };
            // The child may have left the group.
            self.child.kill().and_then(|()| self.child.wait()).unwrap_or_default()
        })
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if self.is_alive() {
            self.end();
        }
    }
}

/// Has the kernel kill a process group when the other end of `pipe` closes. The setting belongs to
/// the open pipe, so it lasts as long as the child's copy. Unlike a watching thread, it works while
/// the child is stopped, or while native code holds Python's interpreter lock.
fn kill_on_close(pipe: &PipeWriter, group: libc::pid_t) -> io::Result<()> {
    let settings =
        [(libc::F_SETOWN, -group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (request, value) in settings {
        // SAFETY: the descriptor is open, and each of these requests takes one integer.
        if unsafe { libc::fcntl(pipe.as_raw_fd(), request, value) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(600);

    fn shell(script: &str) -> ChildProcess {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        ChildProcess::spawn(command).unwrap()
    }

    fn crash(script: &str, timeout: Duration) -> Crash {
        let mut process = shell(script);
        let crash = process.call::<()>(&(), &[], timeout).err().unwrap();
        assert!(!process.is_alive());
        crash
    }

    #[test]
    fn a_message_comes_back_whole() {
        let mut echo = shell("cat >&0");
        let blobs = [Blob::new([1u8, 2, 3]), Blob::new([0u8; 0])];
        let reply = echo.call::<String>(&"hello", &blobs, PATIENCE).unwrap();
        assert_eq!(reply.body, "hello");
        assert_eq!(
            Vec::from_iter(reply.blobs.iter().map(|it| it.to_vec())),
            [vec![1, 2, 3], vec![]]
        );
    }

    #[test]
    fn each_crash_has_its_kind() {
        let died = |script| match crash(script, PATIENCE) {
            Crash::Died(status) => (status.code(), status.signal()),
            other => panic!("{other}"),
        };
        assert_eq!(died("exit 3"), (Some(3), None));
        assert_eq!(died("kill -TERM $$"), (None, Some(libc::SIGTERM)));
        let moment = Duration::from_millis(20);
        assert_eq!(crash("sleep 600", moment), Crash::Hung(moment));
        assert!(matches!(crash("echo not a reply >&0; sleep 600", PATIENCE), Crash::Garbled(_)));
    }

    #[test]
    fn closing_the_lifeline_kills_a_busy_child() {
        let mut process = shell("sleep 60");
        process._lifeline = io::pipe().unwrap().0;
        let status = *process.status.insert(process.child.wait().unwrap());
        assert_eq!(status.signal(), Some(libc::SIGKILL));
    }
}
