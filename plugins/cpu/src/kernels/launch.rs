//! What a kernel is, and how its tasks reach the host's threads.

use std::any::Any;
use std::sync::OnceLock;

use tenon_kit::chain::{Kernels, Operands};
use tenon_plugin_api::Result;

use super::Machine;
use super::epilogue::Epilogue;
use super::partials::Partials;
use crate::simd::Isa;
use crate::walk::Walk;

/// One parallel loop.
pub trait Kernel: Any + Send + Sync {
    /// What a profile calls it.
    fn name(&self) -> String;

    /// How many tasks it has. They may run in any order, and at once.
    fn tasks(&self) -> usize;

    /// Does one task.
    ///
    /// # Safety
    /// `memory` must hold the tensors that the kernel was made for.
    unsafe fn run(&self, isa: Isa, task: usize, memory: &Memory) -> Result<()>;

    /// The last stage of a kernel that can take over the operators after it.
    fn epilogue(&mut self) -> Option<&mut Epilogue> {
        None
    }

    /// Asks a kernel whose output is a dense matrix with rows of `width` to put those rows at these
    /// offsets instead. It says whether it will.
    fn redirect(&mut self, _rows: &Walk<1>, _width: usize) -> bool {
        false
    }

    /// How many floats and how many counters its tasks share as [`Partials`].
    fn partials(&self) -> [usize; 2] {
        [0, 0]
    }

    /// A task's work in the unit of [`Machine::tasks`], if that is more than moving its share of the
    /// elements.
    fn work(&self, _task: usize) -> Option<usize> {
        None
    }
}

/// The first element of each of a kernel's operands.
#[derive(Default)]
pub struct Memory {
    inputs: Vec<*const u8>,
    outputs: Vec<*mut u8>,
    pub(super) partials: Partials,
}

// SAFETY: these are only addresses; `Kernel::run` answers for what is done with them.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    #[inline(always)]
    pub fn input<T>(&self, index: usize) -> *const T {
        self.inputs[index].cast()
    }

    /// Whether an input is absent because an output holds its elements, to be updated in place.
    pub fn is_in_output(&self, index: usize) -> bool {
        self.inputs[index].is_null()
    }

    #[inline(always)]
    pub fn output<T>(&self, index: usize) -> *mut T {
        self.outputs[index].cast()
    }
}

/// A kernel, and the byte at which each of its operands starts in its buffer.
pub struct Call {
    pub kernel: Box<dyn Kernel>,
    pub read_offsets: Vec<usize>,
    pub write_offsets: Vec<usize>,
}

impl Kernels for Machine {
    type Kernel = Call;
    type Context = Memory;

    fn context(&self) -> Result<Memory> {
        Ok(Memory::default())
    }

    fn run(&self, call: &Call, memory: &mut Memory, operands: Operands) -> Result<()> {
        let reads = operands.reads.iter().zip(&call.read_offsets);
        let writes = operands.writes.iter_mut().zip(&call.write_offsets);
        memory.inputs.clear();
        memory.outputs.clear();
        let address = |(bytes, &at): (&&[u8], &usize)| match bytes.len() {
            0 => std::ptr::null(),
            _ => bytes.as_ptr().wrapping_add(at),
        };
        memory.inputs.extend(reads.map(address));
        memory.outputs.extend(writes.map(|(bytes, &at)| bytes.as_mut_ptr().wrapping_add(at)));
        memory.partials.prepare(call.kernel.partials());
        let failure = OnceLock::new();
        self.host.parallel_for(call.kernel.tasks(), |task| {
            // SAFETY: lowering pairs each kernel with the tensors that it was made from.
            if let Err(error) = unsafe { call.kernel.run(self.isa, task, memory) } {
                failure.get_or_init(|| error);
            }
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }
}
