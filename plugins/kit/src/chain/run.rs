//! Runs a planned list of kernels.
#![allow(unsafe_code)]

use std::ptr::slice_from_raw_parts_mut;

use rustc_hash::FxHashMap;
use tenon_plugin_api::sdk::{Executable, Input, Run, Update};
use tenon_plugin_api::{Result, ensure};

use super::plan::{Place, Plan};
use super::{BufferId, Buffers, Home, Step};

/// How a backend runs its kernels.
pub trait Kernels: Send + Sync + 'static {
    /// What tells one kernel from another.
    type Kernel: Send + Sync + 'static;
    /// What one run has to itself.
    type Context: Send + 'static;

    /// Makes a context.
    fn context(&self) -> Result<Self::Context>;

    /// Runs one kernel.
    fn run(
        &self,
        kernel: &Self::Kernel,
        context: &mut Self::Context,
        operands: Operands,
    ) -> Result<()>;
}

/// The memory of a step's operands, in the step's order.
pub struct Operands<'a, 'run> {
    /// One for each of [`Step::reads`].
    pub reads: &'a [&'run [u8]],
    /// One for each of [`Step::writes`].
    pub writes: &'a mut [&'run mut [u8]],
}

/// A list of kernels with its memory planned.
pub struct Chain<K: Kernels> {
    kernels: K,
    plan: Plan<K::Kernel>,
    updates: Vec<Update>,
}

impl<K: Kernels> Chain<K> {
    /// Plans the memory of `steps`, which run in the order given.
    pub fn new(kernels: K, buffers: &Buffers, steps: Vec<Step<K::Kernel>>) -> Result<Self> {
        Self::updating(kernels, buffers, steps, &[])
    }

    /// Like [`new`](Self::new), with pairs of a buffer and one that a step makes from it. Where they
    /// are an input that nothing else reads and an output, the host may give them the same memory. That
    /// step's kernel then finds the operand empty, and its elements in the result.
    pub fn updating(
        kernels: K,
        buffers: &Buffers,
        steps: Vec<Step<K::Kernel>>,
        pairs: &[(BufferId, BufferId)],
    ) -> Result<Self> {
        let mut readers = FxHashMap::from_iter(pairs.iter().map(|&(old, _)| (old, 0)));
        for slot in steps.iter().flat_map(|step| &step.reads).filter(|_| !pairs.is_empty()) {
            readers.entry(slot.buffer).and_modify(|count| *count += 1);
        }
        let update =
            |&(old, new): &(BufferId, BufferId)| match (buffers.home(old), buffers.home(new)) {
                (&Home::Input(input), &Home::Output(output)) if readers[&old] == 1 => {
                    Some(Update { input, output })
                }
                _ => None,
            };
        let updates = pairs.iter().filter_map(update).collect();
        Ok(Self { kernels, plan: Plan::new(buffers, steps)?, updates })
    }
}

impl<K: Kernels> Executable for Chain<K> {
    type Context = K::Context;

    fn context(&self) -> Result<K::Context> {
        self.kernels.context()
    }

    fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes
    }

    fn updates(&self) -> Vec<Update> {
        self.updates.clone()
    }

    fn run(&self, context: &mut K::Context, mut run: Run) -> Result<()> {
        let outputs = run.outputs.iter_mut().map(|output| Ok(&raw mut *output.bytes_mut()?));
        let outputs = outputs.collect::<Result<_>>()?;
        let memory = Memory { inputs: run.inputs, outputs, scratch: run.scratch };
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for step in &self.plan.steps {
            for place in &step.reads {
                // SAFETY: the bytes are inside a tensor of this run, and the plan saw to it that
                // this step writes none of them. The reference is dropped before the next step.
                reads.push(unsafe { &*memory.find(place)? });
            }
            for place in &step.writes {
                // SAFETY: as above, and the plan allows writes only to outputs and scratch memory
                // that no other operand of this step overlaps.
                writes.push(unsafe { &mut *memory.find(place)? });
            }
            let operands = Operands { reads: &reads, writes: &mut writes };
            let work = || self.kernels.run(&step.kernel, context, operands);
            run.profiler
                .time(&step.name, &step.node, step.kind, work)
                .map_err(|error| error.context(format_args!("node `{}`", step.node)))?;
            reads.clear();
            writes.clear();
        }
        Ok(())
    }
}

/// The memory of one run.
struct Memory<'a> {
    inputs: &'a [Input],
    outputs: Vec<*mut [u8]>,
    scratch: *mut [u8],
}

impl Memory<'_> {
    fn find(&self, place: &Place) -> Result<*mut [u8]> {
        let shared = |bytes: &[u8]| std::ptr::from_ref(bytes).cast_mut();
        let home = match &place.home {
            Home::Input(index) if self.inputs[*index].is_in_output() => return Ok(shared(&[])),
            Home::Input(index) => shared(self.inputs[*index].bytes()?),
            Home::Output(index) => self.outputs[*index],
            Home::Constant(data) => shared(data),
            Home::Scratch => self.scratch,
        };
        let end = place.offset + place.len;
        ensure!(end <= home.len(), "a kernel needs {end} bytes of a tensor of {}", home.len());
        Ok(slice_from_raw_parts_mut(home.cast::<u8>().wrapping_add(place.offset), place.len))
    }
}
