//! One Python process: starting it, talking to it, and saying how it failed.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tenon_plugin_api::Error;

use super::Settings;
use super::memory::SharedFile;

/// `-c` puts the current folder on the path, where a model's folder could plant a module.
const BOOTSTRAP: &str = "import sys; sys.path[:] = filter(None, sys.path); import os; \
    exec(compile(os.environ.pop('TENON_WORKER'), 'tenon-worker', 'exec'))";
/// The worker's own alarm prints its stack, so the host waits a little longer than that.
const GRACE: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: u64 = 16 << 20;
const SIGALRM: i32 = 14;
/// How much of the end of the worker's output explains its death.
const LOG_TAIL: u64 = 16 << 10;

/// A call of the method of `Server`, in `worker.py`, that has the variant's name.
#[derive(Serialize)]
#[serde(tag = "method", content = "arguments", rename_all = "snake_case")]
pub enum Request<'a> {
    Start { module: &'a str },
    Load { id: u64, path: &'a str, source: &'a str, weights: &'a str, tensors: &'a Tensors },
    Run { id: u64 },
    Unload { id: u64 },
}

/// Where a program's inputs and outputs lie.
#[derive(Serialize)]
pub struct Tensors {
    pub path: String,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

/// One tensor in shared memory.
#[derive(Serialize)]
pub struct Slot {
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub offset: u64,
}

/// Why a request failed.
#[derive(Default, Deserialize)]
pub struct Failure {
    pub message: String,
    /// Python's stack at the time, as Python prints it.
    pub stack: String,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: error.into().to_string(), ..Self::default() }
    }
}

/// A running worker. Dropping it ends it.
pub struct Process {
    /// The kernel kills the worker and its children when its standard output, a pipe that only
    /// this holds and never reads, is closed.
    child: Child,
    socket: BufReader<UnixStream>,
    log: SharedFile,
    /// The programs that it has loaded.
    pub programs: HashSet<u64>,
}

impl Process {
    /// Starts Python and imports the framework.
    pub fn start(settings: &Settings, timeout: Duration) -> Result<Self, Failure> {
        let started = Self::spawn(settings).and_then(|mut process| {
            process.call(&Request::Start { module: settings.module }, timeout)?;
            Ok(process)
        });
        started.map_err(|Failure { message, stack }| {
            let Settings { python, module, remedy, .. } = settings;
            let message = format!("{python:?} cannot import {module} ({message}): {remedy}");
            Failure { message, stack }
        })
    }

    fn spawn(settings: &Settings) -> Result<Self, Failure> {
        let (ours, theirs) = UnixStream::pair()?;
        let log = SharedFile::new("tenon-worker-log")?;
        let child = Command::new(&settings.python)
            .args(["-c", BOOTSTRAP, "tenon-worker", settings.module])
            .env("TENON_WORKER", include_str!("worker.py"))
            .envs(settings.environment.iter().cloned())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()?;
        Ok(Self { child, socket: BufReader::new(ours), log, programs: HashSet::new() })
    }

    /// Sends a request and waits for its reply. After a failure the process must be dropped.
    pub fn call(&mut self, request: &Request, timeout: Duration) -> Result<(), Failure> {
        let mut line = serde_json::to_string(&(timeout.as_secs_f64(), request))? + "\n";
        let mut socket = self.socket.get_ref();
        socket.set_read_timeout(Some(timeout + GRACE))?;
        socket.set_write_timeout(Some(timeout + GRACE))?;
        let sent = socket.write_all(line.as_bytes());
        line.clear();
        match sent.and_then(|()| (&mut self.socket).take(MAX_REPLY_BYTES).read_line(&mut line)) {
            Ok(_) if line.ends_with('\n') => {
                serde_json::from_str::<Option<Failure>>(&line)?.map_or(Ok(()), Err)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(hung(timeout, "")),
            _ => Err(self.cause_of_death(timeout)?),
        }
    }

    fn cause_of_death(&mut self, timeout: Duration) -> Result<Failure, Error> {
        // The socket closes just before the exit status is there to be read.
        let deadline = Instant::now() + GRACE;
        while self.child.try_wait()?.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.child.kill()?;
        let status = self.child.wait()?;
        let stack = self.log_tail()?;
        if status.signal() == Some(SIGALRM) {
            return Ok(hung(timeout, &stack));
        }
        let before_stack = stack.split("\nThread 0x").next().unwrap_or_default();
        let before_stack = before_stack.split("\nCurrent thread 0x").next().unwrap_or_default();
        let last_words = before_stack.lines().rfind(|line| !line.trim().is_empty());
        let last_words = last_words.map(|line| format!(": {line}")).unwrap_or_default();
        Ok(Failure { message: format!("the worker died ({status}){last_words}"), stack })
    }

    fn log_tail(&self) -> Result<String, Error> {
        let length = self.log.metadata()?.len();
        let mut tail = vec![0; length.min(LOG_TAIL) as usize];
        self.log.read_exact_at(&mut tail, length.saturating_sub(LOG_TAIL))?;
        Ok(String::from_utf8_lossy(&tail).into())
    }
}

fn hung(timeout: Duration, stack: &str) -> Failure {
    let frame = stack.lines().rev().take_while(|line| !line.contains("most recent call")).last();
    let place = frame.map(|frame| format!(" at {}", frame.trim())).unwrap_or_default();
    let message = format!("the worker hung{place}: no answer in {} s", timeout.as_secs_f64());
    Failure { message, stack: stack.into() }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
