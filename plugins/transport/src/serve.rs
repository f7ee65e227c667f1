//! The child's side: answering requests until the parent has gone.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, Message};

/// Replies to each request with what `answer` gives, and ends this process and its group when the
/// parent has gone. It returns only if this process is not a [`ChildProcess`](crate::ChildProcess).
///
/// From here on, standard input is empty and standard output goes to standard error.
pub fn serve<Request: DeserializeOwned, Reply: Serialize>(
    mut answer: impl FnMut(Message<Request>) -> Message<Reply>,
) -> io::Result<Infallible> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr()?;
    let _lifeline = io::stdout().as_fd().try_clone_to_owned()?;
    // The code that answers may read, print, or start programs that do.
    redirect(libc::STDIN_FILENO, &File::open("/dev/null")?)?;
    redirect(libc::STDOUT_FILENO, &io::stderr())?;

    let mut channel = Channel::new(socket);
    while let Ok(request) = channel.receive() {
        let reply = answer(request);
        if channel.send(&reply.body, &reply.blobs).is_err() {
            break;
        }
    }
    // SAFETY: neither call touches memory. Only a group that this process heads has its id.
    unsafe {
        libc::killpg(libc::getpid(), libc::SIGKILL);
        libc::_exit(1)
    }
}

fn redirect(stream: RawFd, to: &impl AsRawFd) -> io::Result<()> {
    // SAFETY: both descriptors are open, and the standard stream stays so.
    match unsafe { libc::dup2(to.as_raw_fd(), stream) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
