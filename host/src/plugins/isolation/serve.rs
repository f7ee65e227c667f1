//! The life of a child: it answers requests until the host has gone.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::{env, io, thread};

use serde::Serialize;
use serde_json::Value;
use tenon_plugin_api::abi::Blob;
use tenon_plugin_api::{Result, bail, ensure, error};

use super::channel::Channel;
use super::protocol::{Request, SERVE_FLAG, VERSION};
use super::serve_backend::ServedBackend;
use super::serve_operator::answer_for;
use crate::plugins::operators::Native;

/// Lets this program be the child that its isolated plugins run in. Call it first in `main`, and
/// exit with the status if there is one. A child calls `start_log` with whether to be verbose.
///
/// A program that does not call this isolates plugins in `tenon`, which lacks its built-ins.
pub fn serve_if_child(start_log: impl FnOnce(bool)) -> Option<ExitCode> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let (version, rest) = match &arguments[..] {
        [flag, version, rest @ ..] if flag == SERVE_FLAG => (version, rest),
        _ => {
            crate::plugins::set_program(env::current_exe().ok()?);
            return None;
        }
    };
    start_log(!rest.is_empty());
    let served = serve(&version.to_string_lossy());
    Some(
        served
            .inspect_err(|why| tracing::error!("{why}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}

/// The body of a reply, and its blobs.
pub type Answer = (Value, Vec<Blob>);

/// An answer with no blobs.
pub fn answer(body: impl Serialize) -> Result<Answer> {
    Ok((serde_json::to_value(body)?, Vec::new()))
}

fn serve(host_version: &str) -> Result<()> {
    ensure!(host_version == VERSION, "Tenon {VERSION} cannot run plugins for {host_version}");
    let socket =
        take_socket().map_err(|why| error!("only Tenon itself uses {SERVE_FLAG}: {why}"))?;
    let watched = socket.try_clone()?;
    thread::Builder::new().name("tenon-lifeline".into()).spawn(move || die_with_host(&watched))?;
    let (mut channel, mut served) = (Channel::new(socket), Served::Nothing);
    while let Ok((request, blobs)) = channel.receive() {
        let sent = match dispatch(&mut served, request, blobs) {
            Ok((body, blobs)) => channel.send(&Ok::<_, ()>(body), &blobs),
            Err(error) => channel.send(&Err::<(), _>(error.message()), &[]),
        };
        if sent.is_err() {
            break;
        }
    }
    die()
}

/// What a child has loaded.
enum Served {
    Nothing,
    Backend(ServedBackend),
    Operator(Native),
}

fn dispatch(served: &mut Served, request: Request, blobs: Vec<Blob>) -> Result<Answer> {
    *served = match (request, &mut *served) {
        (Request::Load(load), _) => Served::Backend(ServedBackend::load(load)?),
        (Request::Open(entry), _) => Served::Operator(Native::open(&entry)?),
        (Request::Unload, _) => Served::Nothing,
        (request, Served::Backend(backend)) => return backend.answer(request, blobs),
        (request, Served::Operator(operator)) => return answer_for(operator, request),
        (_, Served::Nothing) => bail!("no plugin is loaded"),
    };
    answer(())
}

/// Moves the socket away from standard input, which the plugin or its children might read.
fn take_socket() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr()?;
    let nothing = File::open("/dev/null")?;
    // SAFETY: both descriptors are open, and standard input stays so.
    match unsafe { libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(socket),
    }
}

/// Waits for the host's end to close, as it does even if the host is killed while a plugin hangs.
fn die_with_host(socket: &UnixStream) {
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the list has the one entry. A signal interrupts the wait, which then goes on.
    while unsafe { libc::poll(&raw mut watched, 1, -1) } < 1 {}
    die()
}

/// Ends this process and those that the plugin started in its group.
fn die() -> ! {
    // SAFETY: neither call touches memory. Only a group that this process heads has its number.
    unsafe {
        libc::killpg(libc::getpid(), libc::SIGKILL);
        libc::_exit(1)
    }
}
