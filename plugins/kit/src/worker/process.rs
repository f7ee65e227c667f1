//! One Python process: what it is asked, and how its failures are explained.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_plugin_api::Error;
use tenon_transport::{ChildProcess, Crash, SharedBlocks, SharedFile};

use super::executable::Port;
use super::settings::Settings;

/// `-c` puts the current folder on the path, where a model's folder could plant a module.
const BOOTSTRAP: &str = "import sys; sys.path[:] = filter(None, sys.path); import os; \
    exec(compile(os.environ.pop('TENON_WORKER'), 'tenon-worker', 'exec'))";
/// The worker's own alarm prints its stack, so the host waits a little longer than that.
const GRACE: Duration = Duration::from_secs(2);
const SIGALRM: i32 = 14;
/// How much of the end of the worker's output explains its death.
const LOG_TAIL: u64 = 16 << 10;

/// A call of the method of `Server`, in `worker.py`, that has the variant's name.
#[derive(Serialize)]
#[serde(tag = "method", content = "arguments", rename_all = "snake_case")]
pub enum Request<'a> {
    Start { module: &'a str },
    Load { id: u64, path: &'a str, source: &'a str, weights: &'a str, device: Option<&'a str> },
    Attach { id: u64, path: &'a str, inputs: &'a [Slot<'a>], outputs: &'a [Slot<'a>] },
    Run { id: u64 },
    Unload { id: u64 },
}

/// The memory for a program's inputs and then its outputs, at the sizes of its last run.
pub struct Attachment {
    pub ports: Vec<Port<usize>>,
    pub blocks: SharedBlocks,
}

/// One tensor in shared memory.
#[derive(Serialize)]
pub struct Slot<'a> {
    pub dtype: &'static str,
    pub shape: &'a [usize],
    pub offset: usize,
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
    child: ChildProcess,
    /// All that it prints.
    log: SharedFile,
    /// The programs that it has loaded.
    pub programs: HashSet<u64>,
    pub memory: HashMap<u64, Attachment>,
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
        let log = SharedFile::new("tenon-worker-log")?;
        let mut command = Command::new(&settings.python);
        command
            .args(["-c", BOOTSTRAP, "tenon-worker", settings.module])
            .env("TENON_WORKER", include_str!("worker.py"))
            .envs(settings.environment.iter().cloned())
            .stderr(log.file().try_clone()?);
        Ok(Self {
            child: ChildProcess::spawn(command)?,
            log,
            programs: HashSet::new(),
            memory: HashMap::new(),
        })
    }

    /// Whether it can take a request.
    pub fn is_alive(&self) -> bool {
        self.child.is_alive()
    }

    /// Sends a request and waits for its reply. After a failure the process must be dropped.
    pub fn call(&mut self, request: &Request, timeout: Duration) -> Result<(), Failure> {
        let request = (timeout.as_secs_f64(), request);
        match self.child.call::<Option<Failure>>(&request, &[], timeout + GRACE) {
            Ok(reply) => reply.body.map_or(Ok(()), Err),
            Err(Crash::Died(status)) if status.signal() == Some(SIGALRM) => {
                Err(hung(timeout, self.log_tail()?))
            }
            Err(Crash::Died(status)) => Err(died(status, self.log_tail()?)),
            Err(Crash::Hung(_)) => Err(hung(timeout, String::new())),
            Err(garbled @ Crash::Garbled(_)) => Err(garbled.into()),
        }
    }

    fn log_tail(&self) -> io::Result<String> {
        let length = self.log.file().metadata()?.len();
        let mut tail = vec![0; length.min(LOG_TAIL) as usize];
        self.log.file().read_exact_at(&mut tail, length.saturating_sub(LOG_TAIL))?;
        Ok(String::from_utf8_lossy(&tail).into())
    }
}

/// Quotes the last line that the worker printed before the stacks of its threads.
fn died(status: ExitStatus, stack: String) -> Failure {
    let before_stack = stack.split("\nThread 0x").next().unwrap_or_default();
    let before_stack = before_stack.split("\nCurrent thread 0x").next().unwrap_or_default();
    let last_words = before_stack.lines().rfind(|line| !line.trim().is_empty());
    let last_words = last_words.map(|line| format!(": {line}")).unwrap_or_default();
    Failure { message: format!("the worker died ({status}){last_words}"), stack }
}

/// Quotes the innermost frame of the stack that the worker's alarm printed.
fn hung(timeout: Duration, stack: String) -> Failure {
    let frame = stack.lines().rev().take_while(|line| !line.contains("most recent call")).last();
    let place = frame.map(|frame| format!(" at {}", frame.trim())).unwrap_or_default();
    let message = format!("the worker hung{place}: no answer in {} s", timeout.as_secs_f64());
    Failure { message, stack }
}
