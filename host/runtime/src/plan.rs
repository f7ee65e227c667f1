//! Runs a schedule. This is where planned offsets become the pointers that cross the ABI.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use tenon_ir::{Tensor, TensorPool, TensorType};
use tenon_manager::{Executable, REFERENCE};
use tenon_ops::{View, ViewMut};
use tenon_plugin_api::abi::{DLDevice, DLTensor, Handle, KernelKind, RunArgs};
use tenon_plugin_api::memory::Buffer;

use crate::bound::Updatable;
use crate::schedule::{Action, Operand, Overwrite, Place, Schedule, Step};
use crate::{Result, Timing};

/// Things that one run at a time borrows, and that wait here in between.
struct Spares<T>(Mutex<Vec<T>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Spares<T> {
    fn take(&self) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    fn put(&self, spare: T) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(spare);
    }
}

/// The memory that the plans of a session share, since a run is in one stage at a time.
#[derive(Default)]
pub struct SharedMemory {
    arenas: Spares<Buffer>,
    results: TensorPool,
}

/// One stage, ready to run. Runs may overlap: each has its own arena and contexts.
pub struct Plan {
    /// Declared first, so that a region outlives its contexts.
    contexts: Spares<Contexts>,
    schedule: Schedule,
    memory: Arc<SharedMemory>,
}

/// What a caller asks of a run, besides its results.
pub struct Control<'a> {
    /// Gets each kernel's time.
    pub timings: Option<&'a mut Vec<Timing>>,
    /// Is asked before each step, and stops the run by failing.
    pub poll: &'a dyn Fn() -> Result<()>,
    /// The inputs that results may take the place of.
    pub updatable: Option<&'a Updatable>,
}

/// A context for each step that is a region.
type Contexts = Vec<Option<Handle>>;

impl Plan {
    pub(crate) fn new(schedule: Schedule, memory: Arc<SharedMemory>) -> Self {
        let capacity = |ty: &TensorType| TensorPool::capacity_for(ty.byte_size());
        memory.results.expect(schedule.results.iter().map(capacity).sum());
        Self { contexts: Spares::default(), schedule, memory }
    }

    /// Computes the outputs, and adds each kernel's time to `timings` if that is given.
    pub fn run(&self, inputs: &[Tensor], timings: Option<&mut Vec<Timing>>) -> Result<Vec<Tensor>> {
        self.run_under(inputs, Control { timings, poll: &|| Ok(()), updatable: None })
    }

    /// Computes the outputs.
    pub fn run_under(&self, inputs: &[Tensor], control: Control) -> Result<Vec<Tensor>> {
        let inputs = inputs.iter().map(Tensor::aligned).collect::<Result<Vec<_>, _>>()?;
        let bytes = self.schedule.arena_bytes;
        let spare = self.memory.arenas.take().filter(|arena| arena.len() >= bytes);
        let mut arena =
            spare.map_or_else(|| Buffer::zeroed(TensorPool::capacity_for(bytes)), Ok)?;
        let contexts = self.contexts.take().map_or_else(|| self.new_contexts(), Ok)?;
        let outputs = self.run_in(&inputs, &mut arena, &contexts, control);
        self.memory.arenas.put(arena);
        // A context in which a run failed may be in any state.
        if outputs.is_ok() {
            self.contexts.put(contexts);
        }
        outputs
    }

    fn new_contexts(&self) -> Result<Contexts> {
        let context = |step: &Step| match &step.action {
            Action::Region(executable, _) => executable.create_context().map(Some),
            Action::Kernel(_) | Action::Custom(..) => Ok(None),
        };
        Ok(self.schedule.steps.iter().map(context).collect::<Result<_, _>>()?)
    }

    /// The results that take over their input's memory in this run, each with its address.
    fn claim(&self, inputs: &[Tensor], updatable: &Updatable) -> Result<Vec<(Overwrite, *mut u8)>> {
        let claimed = Vec::from_iter(inputs.iter().map(|input| updatable.claim(input)));
        if claimed.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        let offered = self.schedule.overwrites()?.into_iter();
        Ok(offered.filter_map(|overwrite| Some((overwrite, claimed[overwrite.input]?))).collect())
    }

    fn run_in(
        &self,
        inputs: &[Tensor],
        arena: &mut Buffer,
        contexts: &Contexts,
        Control { mut timings, poll, updatable }: Control,
    ) -> Result<Vec<Tensor>> {
        let Schedule { steps, blocks, outputs, results, .. } = &self.schedule;
        let overwrites = updatable.map_or(Ok(Vec::new()), |it| self.claim(inputs, it))?;
        let mut taken = vec![None; results.len()];
        overwrites.iter().for_each(|&(overwrite, address)| {
            taken[overwrite.result] = Some((overwrite.input, address))
        });
        let result = |(ty, taken): (&TensorType, &Option<(usize, _)>)| match *taken {
            Some((input, _)) => Ok(inputs[input].clone()),
            None => Tensor::pooled(ty.clone(), &self.memory.results),
        };
        let mut results = results.iter().zip(&taken).map(result).collect::<Result<Vec<_>, _>>()?;
        let address = |place: &Place| match place {
            Place::Input(index) => inputs[*index].bytes().as_ptr().cast_mut(),
            Place::Constant(tensor) => tensor.bytes().as_ptr().cast_mut(),
            Place::Arena(offset) => arena.as_mut_ptr().wrapping_add(*offset),
            Place::Result(index) if let Some((_, address)) = taken[*index] => address,
            Place::Result(index) => results[*index].bytes_mut().expect("it is new").as_mut_ptr(),
        };
        let mut memory = Memory(blocks.iter().map(address).collect());
        overwrites.iter().for_each(|(overwrite, _)| memory.0[overwrite.block] = ptr::null_mut());
        for (step, context) in steps.iter().zip(contexts) {
            poll()?;
            match (&step.action, context) {
                (Action::Region(executable, scratch), Some(context)) => {
                    memory.run_region(
                        step,
                        executable,
                        *scratch,
                        context,
                        timings.as_deref_mut(),
                    )?;
                }
                (Action::Kernel(op), _) => {
                    memory.run_kernel(step, timings.as_deref_mut(), |x, y| op.compute(x, y))?;
                }
                (Action::Custom(op, specs), _) => {
                    memory.run_kernel(step, timings.as_deref_mut(), |inputs, outputs| {
                        let (scratch, outputs) = outputs.split_last_mut().expect("it has scratch");
                        op.run_views(specs, inputs, outputs, scratch.bytes)
                    })?;
                }
                (Action::Region(..), None) => unreachable!("each region has a context"),
            }
        }
        let output = |operand: &Operand| {
            let tensor = match &blocks[operand.block] {
                Place::Input(index) => &inputs[*index],
                Place::Constant(tensor) => tensor,
                Place::Result(index) => &results[*index],
                Place::Arena(_) => unreachable!("no output is in the arena"),
            };
            Ok(tensor.reshaped(operand.ty.shape.clone())?)
        };
        outputs.iter().map(output).collect()
    }
}

/// The address of each block during one run.
///
/// Every block is aligned, initialised, as large as its operands, and outlives the run. A step's
/// outputs and scratch are in the arena or are results, and the memory plan keeps them apart from
/// each other and from its inputs. The block of an input that a region updates in place is null.
struct Memory(Vec<*mut u8>);

impl Memory {
    fn run_kernel(
        &self,
        step: &Step,
        timings: Option<&mut Vec<Timing>>,
        compute: impl FnOnce(&[View], &mut [ViewMut]) -> tenon_plugin_api::Result<()>,
    ) -> Result<()> {
        let start = timings.is_some().then(Instant::now);
        let inputs = step.inputs.iter().map(|Operand { block, ty, .. }| View {
            ty,
            // SAFETY: see `Memory`. Nothing writes an input during its step.
            bytes: unsafe { slice::from_raw_parts(self.0[*block], ty.byte_size()) },
        });
        let outputs = step.outputs.iter().map(|Operand { block, ty, .. }| ViewMut {
            ty,
            // SAFETY: see `Memory`. Nothing else refers to an output during its step.
            bytes: unsafe { slice::from_raw_parts_mut(self.0[*block], ty.byte_size()) },
        });
        compute(&inputs.collect::<Vec<_>>(), &mut outputs.collect::<Vec<_>>())
            .map_err(|error| error.context(&step.origin))?;
        if let (Some(timings), Some(start)) = (timings, start) {
            let owner = match &step.action {
                Action::Custom(instance, _) => instance.operator().plugin(),
                _ => REFERENCE,
            };
            timings.push(Timing::of_node(owner, &step.origin, start.elapsed()));
        }
        Ok(())
    }

    fn run_region(
        &self,
        step: &Step,
        executable: &Executable,
        scratch: usize,
        context: &Handle,
        timings: Option<&mut Vec<Timing>>,
    ) -> Result<()> {
        let tensors: Vec<_> =
            step.inputs.iter().chain(&step.outputs).map(|o| self.dlpack(o)).collect();
        let (inputs, outputs) = tensors.split_at(step.inputs.len());
        let is_in_place = inputs.iter().any(|input| input.data.is_null());
        let (inputs, outputs, scratch) = (inputs.into(), outputs.into(), self.0[scratch]);
        let args = RunArgs { context, inputs, outputs, scratch, stream: ptr::null_mut() };
        if is_in_place {
            // SAFETY: see `Memory`. The region has offered these updates.
            return Ok(unsafe { executable.run_in_place(&args) }?);
        }
        let Some(timings) = timings else {
            // SAFETY: see `Memory`. The operands have the region's own types and layouts.
            return Ok(unsafe { executable.run(&args) }?);
        };
        let (backend, start) = (executable.backend().name(), Instant::now());
        // SAFETY: as above.
        let kernels = unsafe { executable.profile(&args) }?;
        if kernels.is_empty() {
            let whole = Timing::of_node(backend, &step.origin, start.elapsed());
            timings.push(Timing { kernel: "region".into(), ..whole });
        }
        timings.extend(kernels.into_iter().map(|kernel| Timing {
            backend: backend.into(),
            kernel: kernel.kernel.into(),
            node: kernel.node.into(),
            computes: kernel.kind == KernelKind::COMPUTE,
            time: Duration::from_nanos(kernel.nanoseconds),
            operations: 0,
            is_integer: false,
        }));
        Ok(())
    }

    fn dlpack(&self, operand: &Operand) -> DLTensor {
        DLTensor {
            data: self.0[operand.block].cast(),
            device: DLDevice::CPU,
            ndim: operand.shape.len() as i32,
            dtype: operand.ty.dtype.into(),
            shape: operand.shape.as_ptr(),
            strides: operand.strides.as_ptr(),
            byte_offset: 0,
        }
    }
}
