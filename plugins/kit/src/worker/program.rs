//! A generated program, and its life in a worker.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_plugin_api::{Error, Result, error};
use tenon_transport::SharedFile;

use super::executable::Port;
use super::process::{Failure, Process, Request};
use super::settings::Timeouts;
use super::shared::Worker;
use crate::weights::Weights;

/// A Python module whose `load(weights)` gives a function from NumPy arrays to a list of them.
/// The arrays have their axes in memory order.
pub struct Program {
    /// The module's text.
    pub source: String,
    /// The tensors of the file that `load` is given.
    pub weights: Weights,
    /// The lines, counted from 1, that stand for each node, and how messages name that node.
    pub nodes: Vec<(Range<usize>, String)>,
    /// What the function takes. A run gives only the region's inputs, so any others are empty.
    pub inputs: Vec<Port>,
    /// What it gives.
    pub outputs: Vec<Port>,
}

/// A [`Program`] that a [`Worker`] holds.
pub struct Loaded {
    worker: Arc<Worker>,
    pub(super) timeouts: Timeouts,
    pub(super) id: u64,
    /// The module's `__file__`. Nothing is written there.
    path: String,
    source: String,
    nodes: Vec<(Range<usize>, String)>,
    weights: SharedFile,
    pub(super) inputs: Vec<Port>,
    pub(super) outputs: Vec<Port>,
}

impl Loaded {
    /// Loads a program into the worker. It believes that it lies in `folder`.
    pub fn new(
        worker: Arc<Worker>,
        timeouts: Timeouts,
        program: Program,
        folder: &Path,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let path = folder.join(file_name(id)).to_string_lossy().into_owned();

        let weights = SharedFile::new("tenon-weights")?;
        weights.file().write_all_at(&program.weights.to_bytes()?, 0)?;

        let Program { source, nodes, inputs, outputs, .. } = program;
        let loaded = Self { worker, timeouts, id, path, source, nodes, weights, inputs, outputs };
        loaded.with_process(|_| Ok(()))?;
        Ok(loaded)
    }

    pub(super) fn module(&self) -> &str {
        self.worker.settings().module
    }

    pub(super) fn first_node(&self) -> &str {
        self.nodes.first().map_or("", |(_, node)| node)
    }

    /// Does `work` with a process that has this program, and keeps the process if all goes well.
    pub(super) fn with_process(
        &self,
        work: impl FnOnce(&mut Process) -> Result<(), Failure>,
    ) -> Result<()> {
        let mut kept = self.worker.lock();
        let attempt = || {
            let start = || Process::start(self.worker.settings(), self.timeouts.compile);
            let mut process = kept.take().map_or_else(start, Ok)?;
            if !process.programs.contains(&self.id) {
                self.load_into(&mut process)?;
            }
            work(&mut process)?;
            *kept = Some(process);
            Ok(())
        };
        attempt().map_err(|failure| self.blame(&failure))
    }

    fn load_into(&self, process: &mut Process) -> Result<(), Failure> {
        let (Self { id, path, source, .. }, weights) = (self, &self.weights.path());
        let device = self.worker.settings().device.as_deref();
        process.call(
            &Request::Load { id: *id, path, source, weights, device },
            self.timeouts.compile,
        )?;
        process.programs.insert(*id);
        Ok(())
    }

    /// Names the node whose line is in Python's stack, or else the whole region.
    fn blame(&self, failure: &Failure) -> Error {
        let marker = format!("{}\", line ", file_name(self.id));
        let lines = failure.stack.split(&marker).skip(1).filter_map(|rest| {
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
        });
        let mut culprits =
            lines.filter_map(|line| self.nodes.iter().find(|(lines, _)| lines.contains(&line)));
        match (culprits.next(), &self.nodes[..]) {
            (Some((_, node)), _) | (None, [(_, node)]) => error!("{node}: {}", failure.message),
            (None, [(_, first), .., (_, last)]) => error!("{first} to {last}: {}", failure.message),
            (None, []) => Error::new(&failure.message),
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.worker.lock().take_if(|process| {
            let request = Request::Unload { id: self.id };
            process.memory.remove(&self.id);
            process.programs.remove(&self.id) && process.call(&request, self.timeouts.run).is_err()
        });
    }
}

fn file_name(id: u64) -> String {
    format!("tenon_model_{id}.py")
}
