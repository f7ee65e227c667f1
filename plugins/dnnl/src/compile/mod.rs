//! Makes a [`Program`] runnable: a chain of oneDNN kernels over packed weights.

mod constants;
mod in_place;
mod runner;

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use tenon_kit::chain::{self, Buffers, Chain, Home, Slot};
use tenon_plugin_api::sdk::KernelKind;
use tenon_plugin_api::{Error, Result};

use self::constants::Constants;
use self::in_place::LastReads;
use self::runner::{Call, Runner};
use crate::onednn::{Engine, Format, Kernel, Signature};
use crate::program::{Primitive, Program, Step};
use crate::tensor::Tensor;

pub fn compile(program: Program, engine: Arc<Engine>) -> Result<Chain<Runner>> {
    let mut compiler = Compiler {
        constants: Constants::new(&engine, &program.constants)?,
        buffers: program.buffers,
        kernels: Vec::new(),
        calls: Vec::new(),
        engine: &engine,
    };
    let steps = compiler.settle_memory(program.steps)?;
    let indices = compiler.create_kernels(&steps)?;
    for (step, kernel) in steps.iter().zip(indices) {
        compiler.add(step, kernel).map_err(blame(step))?;
    }
    let Compiler { buffers, kernels, calls, .. } = compiler;
    Chain::new(Runner { kernels, engine }, &buffers, calls)
}

fn blame(step: &Step) -> impl FnOnce(Error) -> Error {
    |error| error.context(format_args!("node `{}`", step.node))
}

struct Compiler<'a> {
    engine: &'a Engine,
    buffers: Buffers,
    constants: Constants,
    kernels: Vec<Arc<Kernel>>,
    calls: Vec<chain::Step<Call>>,
}

impl Compiler<'_> {
    /// Does the copies of constants now, and gives the other steps, working in place if they can.
    fn settle_memory(&mut self, steps: Vec<Step>) -> Result<Vec<Step>> {
        let last_reads = LastReads::new(&steps);
        let mut left = Vec::new();
        for (time, mut step) in steps.into_iter().enumerate() {
            let (source, result) = (&step.sources[0], &step.result);
            if step.primitive == Primitive::Reorder
                && self.constants.holds(source)
                && self.buffers.is_temporary(result.buffer)
            {
                self.constants.fold(&mut self.buffers, source, result).map_err(blame(&step))?;
            } else {
                last_reads.work_in_place(&mut self.buffers, &mut step, time);
                left.push(step);
            }
        }
        Ok(left)
    }

    /// Makes one kernel for each distinct signature, and gives each step's index among them.
    /// Creating them is the largest cost of a new input shape, so all threads share it.
    fn create_kernels(&mut self, steps: &[Step]) -> Result<Vec<usize>> {
        let (mut known, mut distinct) = (FxHashMap::default(), Vec::new());
        let index_of = |step| {
            *known.entry(Signature::of(step)).or_insert_with(|| {
                distinct.push((step, OnceLock::new()));
                distinct.len() - 1
            })
        };
        let indices = steps.iter().map(index_of).collect();
        self.engine.host().parallel_for(distinct.len(), |index| {
            let (step, kernel) = &distinct[index];
            kernel.get_or_init(|| Kernel::new(self.engine, &Signature::of(step)).map(Arc::new));
        })?;
        for (step, kernel) in distinct {
            let kernel = kernel.into_inner().expect("the loop visits every index");
            self.kernels.push(kernel.map_err(blame(step))?);
        }
        Ok(indices)
    }

    fn add(&mut self, step: &Step, index: usize) -> Result<()> {
        let kernel = self.kernels[index].clone();
        let mut reads = Vec::new();
        for (position, tensor) in step.reads().enumerate() {
            reads.push(if position == 1 && step.primitive.packs_weights() {
                self.weights(tensor, kernel.weights(), &step.node)?
            } else {
                self.constants.aligned(&mut self.buffers, tensor)?
            });
        }
        self.call(index, &step.primitive, &step.node, reads, step.result.slot());
        Ok(())
    }

    /// Weights in a kernel's own format: packed now if they are constant, or else in each run.
    fn weights(&mut self, weights: &Tensor, format: &Format, node: &str) -> Result<Slot> {
        if self.constants.holds(weights) {
            let packed = self.constants.pack(&self.buffers, weights, format)?;
            return Ok(self.buffers.constant(packed));
        }
        let given = Format::strided(self.engine, &weights.desc)?;
        self.kernels.push(Arc::new(Kernel::reorder(self.engine, &given, format)?));
        let packed = self.buffers.add(format.bytes, Home::Scratch);
        self.call(self.kernels.len() - 1, &Primitive::Reorder, node, vec![weights.slot()], packed);
        Ok(packed)
    }

    fn call(
        &mut self,
        kernel: usize,
        primitive: &Primitive,
        node: &str,
        mut reads: Vec<Slot>,
        result: Slot,
    ) {
        let scratchpad = self.buffers.add(self.kernels[kernel].scratchpad_bytes(), Home::Scratch);
        let is_result = |slot: &Slot| self.buffers.share_memory(slot.buffer, result.buffer);
        let in_place = reads.iter().map(is_result).collect();
        reads.retain(|slot| !is_result(slot));
        let copies = matches!(primitive, Primitive::Reorder | Primitive::Concat);
        self.calls.push(chain::Step {
            kernel: Call { kernel, in_place },
            name: format!("{} {}", primitive.name(), self.kernels[kernel].implementation),
            node: node.into(),
            kind: if copies { KernelKind::COPY } else { KernelKind::COMPUTE },
            reads,
            writes: vec![result, scratchpad],
        });
    }
}
