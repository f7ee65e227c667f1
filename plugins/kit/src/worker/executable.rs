//! A loaded program at one size, as an executable of the host.

use std::sync::Arc;

use tenon_plugin_api::sdk::{Executable, KernelKind, Run, Value};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{DType, Result};
use tenon_transport::SharedBlocks;

use super::process::{Attachment, Failure, Process, Request, Slot};
use super::program::Loaded;

/// An input or an output of a program, with its axes in memory order.
#[derive(Clone, PartialEq)]
pub struct Port<N = Size> {
    /// Its element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<N>,
}

impl Port {
    /// The port of one of a region's inputs or outputs.
    pub fn of(value: Value) -> Self {
        Self { dtype: value.dtype(), shape: value.layout().permute(&value.sizes()) }
    }

    fn at(&self, symbols: &[i64]) -> Port<usize> {
        Port {
            dtype: self.dtype,
            shape: self.shape.iter().map(|it| it.at(symbols) as usize).collect(),
        }
    }
}

/// A program that a worker runs on tensors of fixed shapes.
pub struct Remote {
    program: Arc<Loaded>,
    /// The inputs and then the outputs.
    ports: Vec<Port<usize>>,
}

impl Remote {
    /// The program at these values of its symbols. The worker is not involved.
    pub fn new(program: Arc<Loaded>, symbols: &[i64]) -> Self {
        let ports = program.inputs.iter().chain(&program.outputs).map(|port| port.at(symbols));
        Self { ports: ports.collect(), program }
    }

    /// Gives the program memory for these shapes, unless its last run had them too.
    fn attach(&self, process: &mut Process) -> Result<(), Failure> {
        let Loaded { id, inputs, timeouts, .. } = &*self.program;
        if process.memory.get(id).is_some_and(|it| it.ports == self.ports) {
            return Ok(());
        }
        let bytes = |port: &Port<usize>| port.shape.iter().product::<usize>() * port.dtype.size();
        let blocks = SharedBlocks::new(self.ports.iter().map(bytes), 0)?;
        let slots = self.ports.iter().zip(blocks.blocks()).map(|(port, block)| Slot {
            // NumPy has no bf16, and stores one as two plain bytes.
            dtype: if port.dtype == DType::BF16 {
                "V2"
            } else {
                crate::python::type_name(port.dtype)
            },
            shape: &port.shape,
            offset: block.start,
        });
        let slots: Vec<_> = slots.collect();
        let ((inputs, outputs), path) = (slots.split_at(inputs.len()), &blocks.path());
        process.call(&Request::Attach { id: *id, path, inputs, outputs }, timeouts.run)?;
        process.memory.insert(*id, Attachment { ports: self.ports.clone(), blocks });
        Ok(())
    }
}

impl Executable for Remote {
    type Context = ();

    fn context(&self) -> Result<()> {
        Ok(())
    }

    fn run(&self, (): &mut (), mut run: Run) -> Result<()> {
        let program = &*self.program;
        let Loaded { id, inputs, timeouts, .. } = program;
        run.profiler.time(program.module(), program.first_node(), KernelKind::COMPUTE, || {
            program.with_process(|process| {
                self.attach(process)?;
                for (index, input) in run.inputs.iter().enumerate() {
                    process.memory[id].blocks.write(index, input.bytes()?)?;
                }
                process.call(&Request::Run { id: *id }, timeouts.run)?;
                for (index, output) in run.outputs.iter_mut().enumerate() {
                    process.memory[id].blocks.read(inputs.len() + index, output.bytes_mut()?)?;
                }
                Ok(())
            })
        })
    }
}
