//! Makes a [`Program`] runnable: a chain of oneDNN kernels over packed weights.

mod constants;
mod in_place;
mod runner;

use std::collections::HashMap;
use std::sync::Arc;

use tenon_kit::chain::{self, Buffers, Chain, Home, Slot};
use tenon_plugin_api::Result;
use tenon_plugin_api::sdk::KernelKind;

use self::constants::Constants;
use self::in_place::LastReads;
use self::runner::{Call, Runner};
use crate::onednn::{Engine, Format, Kernel, Signature};
use crate::program::{Primitive, Program, Step};
use crate::tensor::Tensor;

pub fn compile(program: Program, engine: Arc<Engine>) -> Result<Chain<Runner>> {
    let last_reads = LastReads::new(&program.steps);
    let mut compiler = Compiler {
        constants: Constants::new(&engine, &program.constants)?,
        buffers: program.buffers,
        kernels: Vec::new(),
        known: HashMap::new(),
        calls: Vec::new(),
        engine: &engine,
    };
    for (time, mut step) in program.steps.into_iter().enumerate() {
        last_reads.work_in_place(&mut compiler.buffers, &mut step, time);
        compiler.add(&step).map_err(|error| error.context(format_args!("node `{}`", step.node)))?;
    }
    let Compiler { buffers, kernels, calls, .. } = compiler;
    Chain::new(Runner { kernels, engine }, &buffers, calls)
}

struct Compiler<'a> {
    engine: &'a Engine,
    buffers: Buffers,
    constants: Constants,
    kernels: Vec<Arc<Kernel>>,
    /// The index in `kernels` of each signature met so far. A model's layers repeat.
    known: HashMap<Signature, usize>,
    calls: Vec<chain::Step<Call>>,
}

impl Compiler<'_> {
    fn add(&mut self, step: &Step) -> Result<()> {
        let result = step.result.slot;
        if step.primitive == Primitive::Reorder
            && self.constants.holds(&step.sources[0])
            && self.buffers.is_temporary(result.buffer)
        {
            return self.constants.fold(&mut self.buffers, &step.sources[0], &step.result);
        }
        let index = self.kernel(Signature::of(step))?;
        let kernel = self.kernels[index].clone();
        let mut reads = Vec::new();
        for (position, tensor) in step.reads().enumerate() {
            reads.push(if position == 1 && step.primitive.packs_weights() {
                self.weights(tensor, kernel.weights(), &step.node)?
            } else {
                self.constants.aligned(&mut self.buffers, tensor)?
            });
        }
        self.call(index, &step.primitive, &step.node, reads, result);
        Ok(())
    }

    fn kernel(&mut self, signature: Signature) -> Result<usize> {
        if let Some(&index) = self.known.get(&signature) {
            return Ok(index);
        }
        self.kernels.push(Arc::new(Kernel::new(self.engine, &signature)?));
        self.known.insert(signature, self.kernels.len() - 1);
        Ok(self.kernels.len() - 1)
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
        self.call(self.kernels.len() - 1, &Primitive::Reorder, node, vec![weights.slot], packed);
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
