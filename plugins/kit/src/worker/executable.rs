//! A generated program as an executable of the host.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_plugin_api::sdk::{Executable, KernelKind, Region, Run, Value};
use tenon_plugin_api::{DType, Error, Result, error};
use tenon_transport::{Block, SharedBlocks, SharedFile};

use super::process::{Failure, Process, Request, Slot, Tensors};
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
}

/// A [`Program`] that a [`Worker`] runs.
pub struct Remote {
    worker: Arc<Worker>,
    timeouts: Timeouts,
    id: u64,
    /// The module's `__file__`. Nothing is written there.
    path: String,
    source: String,
    nodes: Vec<(Range<usize>, String)>,
    weights: SharedFile,
    /// The inputs and then the outputs.
    ports: Vec<Port>,
    inputs: usize,
}

impl Remote {
    /// Loads the program for `region` into the worker. It believes that it lies in `folder`.
    pub fn load(
        worker: Arc<Worker>,
        timeouts: Timeouts,
        program: Program,
        region: Region,
        folder: &Path,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let path = folder.join(file_name(id)).to_string_lossy().into_owned();

        let weights = SharedFile::new("tenon-weights")?;
        weights.file().write_all_at(&program.weights.to_bytes()?, 0)?;

        let ports = region.inputs().chain(region.outputs()).map(Port::of).collect();
        let (inputs, Program { source, nodes, .. }) = (region.inputs().len(), program);
        let remote = Self { worker, timeouts, id, path, source, nodes, weights, ports, inputs };
        remote.with_process(|_| Ok(()))?;
        Ok(remote)
    }

    /// Does `work` with a process that has this program, and keeps the process if all goes well.
    fn with_process(&self, work: impl FnOnce(&mut Process) -> Result<(), Failure>) -> Result<()> {
        let mut kept = self.worker.lock();
        let attempt = || {
            let start = || Process::start(self.worker.settings(), self.timeouts.compile);
            let mut process = kept.take().map_or_else(start, Ok)?;
            if !process.programs.contains_key(&self.id) {
                self.load_into(&mut process)?;
            }
            work(&mut process)?;
            *kept = Some(process);
            Ok(())
        };
        attempt().map_err(|failure| self.blame(&failure))
    }

    fn load_into(&self, process: &mut Process) -> Result<(), Failure> {
        let memory = SharedBlocks::new(self.ports.iter().map(|port| port.byte_size), 0)?;
        let mut slots = self.ports.iter().zip(memory.blocks()).map(|(port, &at)| port.slot(at));
        let inputs = slots.by_ref().take(self.inputs).collect();
        let tensors = &Tensors { path: memory.path(), inputs, outputs: slots.collect() };
        let (Self { id, path, source, .. }, weights) = (self, &self.weights.path());
        let request = Request::Load { id: *id, path, source, weights, tensors };
        process.call(&request, self.timeouts.compile)?;
        process.programs.insert(*id, memory);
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

impl Executable for Remote {
    type Context = ();

    fn context(&self) -> Result<()> {
        Ok(())
    }

    fn run(&self, (): &mut (), mut run: Run) -> Result<()> {
        let first = self.nodes.first().map_or("", |(_, node)| node);
        run.profiler.time(self.worker.settings().module, first, KernelKind::COMPUTE, || {
            self.with_process(|process| {
                for (index, input) in run.inputs.iter().enumerate() {
                    process.programs[&self.id].write(index, input.bytes()?)?;
                }
                process.call(&Request::Run { id: self.id }, self.timeouts.run)?;
                for (index, output) in run.outputs.iter_mut().enumerate() {
                    process.programs[&self.id].read(self.inputs + index, output.bytes_mut()?)?;
                }
                Ok(())
            })
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.worker.lock().take_if(|process| {
            let request = Request::Unload { id: self.id };
            process.programs.remove(&self.id).is_some()
                && process.call(&request, self.timeouts.run).is_err()
        });
    }
}

fn file_name(id: u64) -> String {
    format!("tenon_model_{id}.py")
}

/// An input or an output, as NumPy sees it.
struct Port {
    dtype: &'static str,
    shape: Vec<usize>,
    byte_size: usize,
}

impl Port {
    fn of(value: Value) -> Self {
        // NumPy has no bf16, and stores one as two plain bytes.
        let dtype = match value.dtype() {
            DType::BF16 => "V2",
            dtype => crate::python::type_name(dtype),
        };
        Self { dtype, shape: value.layout().permute(value.shape()), byte_size: value.byte_size() }
    }

    fn slot(&self, block: Block) -> Slot {
        Slot { dtype: self.dtype, shape: self.shape.clone(), offset: block.start }
    }
}
