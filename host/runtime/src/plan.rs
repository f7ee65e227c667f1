//! Runs a schedule. This is where a run gets its memory, and planned offsets become addresses.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use tenon_ir::{FetchFailure, ResidentTensor, Tensor, TensorPool, TensorType};
use tenon_manager::DeviceTable;
use tenon_plugin_api::abi::{self, DLDevice, Handle};
use tenon_plugin_api::memory::Buffer;

use crate::bound::Updatable;
use crate::destinations::Destinations;
use crate::queues::Queues;
use crate::schedule::{Action, Home, Operand, Overwrite, Place, Schedule, Step};
use crate::spares::Spares;
use crate::steps::Addresses;
use crate::{DeviceMemory, Result, Timing};

/// The memory that the plans of a session share, since a run is in one stage at a time.
#[derive(Default)]
pub struct SharedMemory {
    arenas: Spares<Buffer>,
    results: TensorPool,
    devices: Mutex<Vec<DeviceMemory>>,
}

impl SharedMemory {
    fn device(&self, table: &DeviceTable) -> DeviceMemory {
        let mut devices = self.devices.lock().unwrap_or_else(PoisonError::into_inner);
        let known = devices.iter().find(|it| it.location() == table.location()).cloned();
        known.unwrap_or_else(|| devices.push_mut(DeviceMemory::from(table.clone())).clone())
    }
}

/// One stage, ready to run. Runs may overlap: each has its own arena and contexts.
pub struct Plan {
    /// Declared first, so that a region outlives its contexts.
    contexts: Spares<Contexts>,
    schedule: Schedule,
    memory: Arc<SharedMemory>,
    /// For each of the schedule's devices.
    devices: Vec<DeviceMemory>,
}

/// What a caller asks of a run, besides its results.
pub struct Control<'a> {
    /// Gets each kernel's time.
    pub timings: Option<&'a mut Vec<Timing>>,
    /// Is asked before each step, and stops the run by failing.
    pub poll: &'a dyn Fn() -> Result<()>,
    /// The inputs that results may take the place of.
    pub updatable: Option<&'a Updatable>,
    /// With this, a result stays on its device until its bytes are read. The caller must then check it.
    pub fetch_failure: Option<&'a FetchFailure>,
    /// Has the memory for the results that are a model's outputs.
    pub destinations: Option<&'a Destinations<'a>>,
}

impl Default for Control<'_> {
    fn default() -> Self {
        Self {
            timings: None,
            poll: &|| Ok(()),
            updatable: None,
            fetch_failure: None,
            destinations: None,
        }
    }
}

/// A context for each step that is a region.
type Contexts = Vec<Option<Handle>>;

impl Plan {
    pub(crate) fn new(schedule: Schedule, memory: Arc<SharedMemory>) -> Self {
        let results_in = |home: Home| -> usize {
            let own = schedule.results.iter().filter(|it| it.1 == home);
            own.map(|(ty, _)| TensorPool::capacity_for(ty.byte_size())).sum()
        };
        memory.results.expect(results_in(None));
        let device = |(index, (table, arena_bytes)): (usize, &(DeviceTable, usize))| {
            let device = memory.device(table);
            device
                .expect(arena_bytes + results_in(Some(index)) + schedule.input_bytes(Some(index)));
            device
        };
        let devices = schedule.devices.iter().enumerate().map(device).collect();
        Self { contexts: Spares::default(), schedule, memory, devices }
    }

    /// Computes the outputs, and adds each kernel's time to `timings` if that is given.
    pub fn run(&self, inputs: &[Tensor], timings: Option<&mut Vec<Timing>>) -> Result<Vec<Tensor>> {
        self.run_under(inputs, Control { timings, ..Control::default() })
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
            Action::Region { executable, .. } => executable.create_context().map(Some),
            Action::Kernel(_) | Action::Custom(..) | Action::Transfer(..) => Ok(None),
        };
        Ok(self.schedule.steps.iter().map(context).collect::<Result<_, _>>()?)
    }

    fn location(&self, home: Home) -> DLDevice {
        home.map_or(DLDevice::CPU, |device| self.devices[device].location())
    }

    /// The results that take over their input's memory in this run.
    fn claim(&self, inputs: &[Tensor], updatable: &Updatable) -> Result<Vec<Overwrite>> {
        let claimed = Vec::from_iter(inputs.iter().map(|input| updatable.claim(input)));
        if !claimed.contains(&true) {
            return Ok(Vec::new());
        }
        let mut overwrites = self.schedule.overwrites()?;
        overwrites.retain(|&Overwrite { input, block, .. }| {
            let (home, (device, address)) = (self.schedule.homes[block], inputs[input].location());
            let is_aligned = home.is_none() || address.is_multiple_of(abi::Device::ALIGNMENT);
            claimed[input] && device == self.location(home) && is_aligned
        });
        Ok(overwrites)
    }

    fn run_in(
        &self,
        inputs: &[Tensor],
        arena: &mut Buffer,
        contexts: &Contexts,
        control: Control,
    ) -> Result<Vec<Tensor>> {
        let Control { mut timings, poll, updatable, fetch_failure, destinations } = control;
        let Schedule { steps, blocks, homes, outputs, results, devices, .. } = &self.schedule;
        let mut lent =
            destinations.map_or(Ok(Vec::new()), |it| it.for_results(&self.schedule))?.into_iter();
        let updatable = destinations.map(Destinations::updatable).or(updatable);
        let overwrites = updatable.map_or(Ok(Vec::new()), |it| self.claim(inputs, it))?;
        let mut taken = vec![None; results.len()];
        overwrites.iter().for_each(|it| taken[it.result] = Some(&inputs[it.input]));
        let result = |((ty, home), taken): (&(TensorType, Home), &Option<&Tensor>)| match (
            taken,
            lent.next().flatten(),
            *home,
        ) {
            (Some(input), ..) => Ok(input.refreshed(fetch_failure)),
            (None, Some(tensor), _) => Ok(tensor),
            (None, None, None) => Ok(Tensor::pooled(ty.clone(), &self.memory.results)?),
            (None, None, Some(device)) => {
                let bytes = self.devices[device].lend_bytes(ty.byte_size())?;
                Ok(Tensor::on_device(ty.clone(), bytes, fetch_failure.cloned()))
            }
        };
        let mut results = results.iter().zip(&taken).map(result).collect::<Result<Vec<_>>>()?;

        // Declared after all that queued work uses, since it waits for that work on every path.
        let mut queues = Queues::new(self.devices.iter().zip(devices.iter().map(|it| it.1)))?;
        let address = |(block, (place, home)): (usize, (&Place, &Home))| {
            Ok(match (place, *home) {
                (&Place::Input(_), _) if !self.schedule.is_read[block] => ptr::null_mut(),
                (&Place::Input(index), None) => inputs[index].bytes().as_ptr().cast_mut(),
                (&Place::Input(index), Some(device)) => {
                    // SAFETY: the inputs outlive this function, and one that is copied is not updated.
                    unsafe { queues.bring(device, &inputs[index]) }?
                }
                (Place::Constant(tensor), _) => tensor.bytes().as_ptr().cast_mut(),
                (&Place::Arena(offset), None) => arena.as_mut_ptr().wrapping_add(offset),
                (&Place::Arena(offset), Some(device)) => queues.arena(device).wrapping_add(offset),
                (&Place::Result(index), None) if taken[index].is_none() => {
                    results[index].bytes_mut().expect("it is new").as_mut_ptr()
                }
                (&Place::Result(index), _) => {
                    ptr::with_exposed_provenance_mut(results[index].location().1)
                }
            })
        };
        let mut addresses =
            Addresses(blocks.iter().zip(homes).enumerate().map(address).collect::<Result<_>>()?);
        overwrites.iter().for_each(|overwrite| addresses.0[overwrite.block] = ptr::null_mut());
        for (step, context) in steps.iter().zip(contexts) {
            poll()?;
            addresses.run(
                (step, context.as_ref()),
                (&mut queues, &self.devices),
                timings.as_deref_mut(),
            )?;
        }
        queues.finish()?;

        let output = |operand: &Operand| {
            let tensor = match &blocks[operand.block] {
                Place::Input(index) => &inputs[*index],
                Place::Constant(tensor) => tensor,
                Place::Result(index) => &results[*index],
                Place::Arena(_) => unreachable!("no output is in the arena"),
            };
            let tensor = tensor.reshaped(operand.ty.shape.clone())?;
            Ok(if fetch_failure.is_some() { tensor } else { tensor.to_main_memory()? })
        };
        outputs.iter().map(output).collect()
    }
}
