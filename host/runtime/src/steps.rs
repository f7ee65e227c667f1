//! Does the steps of a schedule. This is where addresses become the tensors that cross the ABI.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{ptr, slice};

use tenon_manager::{Executable, REFERENCE};
use tenon_ops::{View, ViewMut};
use tenon_plugin_api::abi::{DLDevice, DLTensor, Handle, KernelKind, RunArgs};

use crate::queues::Queues;
use crate::schedule::{Action, Operand, Step};
use crate::timing::WHOLE_REGION;
use crate::{DeviceMemory, Result, Timing};

/// The address of each block during one run.
///
/// Every block is aligned, initialised, as large as its operands, and outlives the run. A step's
/// outputs and scratch are in the arena or are results, and the memory plan keeps them apart from
/// each other and from its inputs. The block of an input that a region updates in place is null.
pub struct Addresses(pub Vec<*mut u8>);

impl Addresses {
    /// Does one step, or queues it on its device. A step that is timed is waited for.
    pub fn run(
        &self,
        (step, context): (&Step, Option<&Handle>),
        (queues, devices): (&mut Queues, &[DeviceMemory]),
        timings: Option<&mut Vec<Timing>>,
    ) -> Result<()> {
        match &step.action {
            Action::Kernel(op) => {
                queues.settle()?;
                self.run_kernel(step, timings, |inputs, outputs| op.compute(inputs, outputs))
            }
            Action::Custom(op, specs) => {
                queues.settle()?;
                self.run_kernel(step, timings, |inputs, outputs| {
                    let (scratch, outputs) = outputs.split_last_mut().expect("it has scratch");
                    op.run_views(specs, inputs, outputs, scratch.bytes)
                })
            }
            &Action::Region { ref executable, scratch, home } => {
                if home.is_none() || executable.scratch_bytes() > 0 {
                    queues.settle()?;
                }
                let (device, stream) = home.map_or((DLDevice::CPU, ptr::null_mut()), |it| {
                    (devices[it].location(), queues.stream(it))
                });
                let tensors = Vec::from_iter(
                    step.inputs.iter().chain(&step.outputs).map(|it| self.dlpack(it, device)),
                );
                let (inputs, outputs) = tensors.split_at(step.inputs.len());
                let (context, scratch) =
                    (context.expect("each region has a context"), self.0[scratch]);
                let args = RunArgs {
                    context,
                    inputs: inputs.into(),
                    outputs: outputs.into(),
                    scratch,
                    stream,
                };
                run_region(step, executable, &args, timings, || {
                    home.map_or(Ok(()), |it| queues.wait(it))
                })
            }
            &Action::Transfer(device, direction) => {
                let (places, start) =
                    ((self.0[step.outputs[0].block], self.0[step.inputs[0].block]), Instant::now());
                // SAFETY: see `Addresses`. Each step that uses main memory settles the queues first.
                unsafe { queues.copy(device, places, step.inputs[0].ty.byte_size(), direction) }?;
                let Some(timings) = timings else { return Ok(()) };
                queues.wait(device)?;
                let timing =
                    Timing::of_node(devices[device].backend_name(), &step.origin, start.elapsed());
                timings.push(Timing { kernel: "transfer".into(), computes: false, ..timing });
                Ok(())
            }
        }
    }

    fn run_kernel(
        &self,
        step: &Step,
        timings: Option<&mut Vec<Timing>>,
        compute: impl FnOnce(&[View], &mut [ViewMut]) -> tenon_plugin_api::Result<()>,
    ) -> Result<()> {
        let start = timings.is_some().then(Instant::now);
        let inputs = step.inputs.iter().map(|Operand { block, ty, .. }| View {
            ty,
            // SAFETY: see `Addresses`. Nothing writes an input during its step.
            bytes: unsafe { slice::from_raw_parts(self.0[*block], ty.byte_size()) },
        });
        let outputs = step.outputs.iter().map(|Operand { block, ty, .. }| ViewMut {
            ty,
            // SAFETY: see `Addresses`. Nothing else refers to an output during its step.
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

    fn dlpack(&self, operand: &Operand, device: DLDevice) -> DLTensor {
        DLTensor {
            data: self.0[operand.block].cast(),
            device,
            ndim: operand.shape.len() as i32,
            dtype: operand.ty.dtype.into(),
            shape: operand.shape.as_ptr(),
            strides: operand.strides.as_ptr(),
            byte_offset: 0,
        }
    }
}

/// `wait` returns once the region's queued work is done.
fn run_region(
    step: &Step,
    executable: &Executable,
    args: &RunArgs,
    timings: Option<&mut Vec<Timing>>,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let is_in_place = args.inputs.iter().any(|input| input.data.is_null());
    let run = || match is_in_place {
        // SAFETY: see `Addresses`. The region has offered these updates.
        true => unsafe { executable.run_in_place(args) },
        // SAFETY: see `Addresses`. The operands have the region's own types and layouts.
        false => unsafe { executable.run(args) },
    };
    let Some(timings) = timings else { return Ok(run()?) };
    let (backend, start) = (executable.backend().name(), Instant::now());
    let kernels = match is_in_place {
        true => run().map(|()| Vec::new())?,
        // SAFETY: as for `run`.
        false => unsafe { executable.profile(args) }?,
    };
    wait()?;
    // A kernel's own time on a device is only that of queueing it.
    if kernels.is_empty() || !args.stream.is_null() {
        let whole = Timing::of_node(backend, &step.origin, start.elapsed());
        timings.push(Timing { kernel: "region".into(), op: WHOLE_REGION.into(), ..whole });
        return Ok(());
    }
    timings.extend(kernels.into_iter().map(|kernel| Timing {
        backend: backend.into(),
        kernel: kernel.kernel.into(),
        node: kernel.node.into(),
        op: String::new(),
        computes: kernel.kind == KernelKind::COMPUTE,
        time: Duration::from_nanos(kernel.nanoseconds),
        operations: 0,
        is_integer: false,
    }));
    Ok(())
}
