//! Keeps a worker process, so that a crash or a hang costs one case and not the rest.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use crate::{Outcome, Result, Verdict};

/// The line that a worker prints once its backends are loaded.
pub const READY: &str = "ready";

pub struct Supervisor {
    worker: Option<Worker>,
    timeout: Duration,
}

impl Supervisor {
    pub fn new(timeout: Duration) -> Self {
        Self { worker: None, timeout }
    }

    /// Fails only if no worker can be started.
    pub fn check(&mut self, case: &Path) -> Result<Outcome> {
        let mut worker = self.worker.take().map_or_else(Worker::start, Ok)?;
        writeln!(worker.process.stdin.as_mut().expect("it is piped"), "{}", case.display())?;
        let reason = match worker.lines.recv_timeout(self.timeout) {
            Ok(line) => {
                self.worker = Some(worker);
                return Ok(serde_json::from_str(&line)?);
            }
            Err(RecvTimeoutError::Timeout) => format!("no answer in {:?}", self.timeout),
            Err(RecvTimeoutError::Disconnected) => worker.process.wait()?.to_string(),
        };
        Ok(Outcome::failure(Verdict::Crashed, reason))
    }
}

struct Worker {
    process: Child,
    lines: Receiver<String>,
}

impl Worker {
    fn start() -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("--worker").args(env::args_os().skip(1));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let worker = Self { process, lines };
        match worker.lines.recv() {
            Ok(line) if line == READY => Ok(worker),
            _ => Err("the worker did not start".into()),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Either fails only if the process has already gone.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
