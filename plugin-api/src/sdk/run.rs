//! The tensors and memory of one run.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::slice;
use std::time::Instant;

use crate::abi::{DLDevice, DLTensor, KernelKind, KernelTime, RunArgs};
use crate::{Element, Result, ensure};

/// What [`Executable::run`](super::Executable::run) works on. The tensors have the types, shapes
/// and layouts that the region had in `compile`.
pub struct Run<'a> {
    /// One for each input of the region.
    pub inputs: &'a [Input],
    /// One for each output of the region. Their contents are arbitrary until written, unless they
    /// are [updated in place](Input::is_in_output).
    pub outputs: Vec<Output<'a>>,
    /// The scratch memory that the executable asked for, aligned to 64 bytes.
    pub scratch: &'a mut [u8],
    /// The device stream to queue work on, or null.
    pub stream: *mut c_void,
    /// Records kernel times when the user asks for a profile.
    pub profiler: Profiler<'a>,
}

impl<'a> Run<'a> {
    /// # Safety
    /// `args` must keep the promises that [`RunArgs`] documents.
    pub(super) unsafe fn new(args: &RunArgs<'a>, scratch: usize, profiler: Profiler<'a>) -> Self {
        Self {
            // SAFETY: `Input` is a transparent wrapper.
            inputs: unsafe {
                slice::from_raw_parts(args.inputs.as_ptr().cast(), args.inputs.len())
            },
            outputs: args.outputs.as_slice().iter().map(Output).collect(),
            // SAFETY: the caller vouches that this run has that much scratch memory to itself.
            scratch: unsafe { slice::from_raw_parts_mut(args.scratch, scratch) },
            stream: args.stream,
            profiler,
        }
    }
}

/// Times kernels in a profiled run, and costs nothing in any other.
#[derive(Clone, Copy, Default)]
pub struct Profiler<'a>(pub(super) Option<&'a RefCell<Vec<KernelTime>>>);

impl Profiler<'_> {
    /// Runs `work`, which is the kernel `kernel` for the model's node `node`.
    pub fn time<T>(
        self,
        kernel: &str,
        node: &str,
        kind: KernelKind,
        work: impl FnOnce() -> T,
    ) -> T {
        let Some(times) = self.0 else { return work() };
        let start = Instant::now();
        let result = work();
        let nanoseconds = start.elapsed().as_nanos() as u64;
        let time = KernelTime { kernel: kernel.into(), node: node.into(), kind, nanoseconds };
        times.borrow_mut().push(time);
        result
    }
}

/// A tensor that a run reads.
#[repr(transparent)]
pub struct Input(DLTensor);

impl Input {
    /// Whether this run [updates](super::Executable::updates) it in place. It then cannot be read, and
    /// its output holds its elements.
    pub fn is_in_output(&self) -> bool {
        self.0.data.is_null()
    }

    /// The elements' bytes, in memory order.
    pub fn bytes(&self) -> Result<&[u8]> {
        ensure!(!self.is_in_output(), "an input that is updated in place is read from its output");
        // SAFETY: the host keeps an input's memory valid and unchanged during the run.
        Ok(unsafe { slice::from_raw_parts(self.0.data.cast(), byte_size(&self.0)?) })
    }

    /// The elements, in memory order.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        require_type::<T>(&self.0)?;
        Ok(bytemuck::cast_slice(self.bytes()?))
    }

    /// The tensor as the host gave it.
    pub fn dlpack(&self) -> &DLTensor {
        &self.0
    }
}

/// A tensor that a run writes.
pub struct Output<'a>(&'a DLTensor);

impl Output<'_> {
    /// The elements' bytes, in memory order.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        // SAFETY: nothing else overlaps an output, and only this `Output` leads to it.
        Ok(unsafe { slice::from_raw_parts_mut(self.0.data.cast(), byte_size(self.0)?) })
    }

    /// The elements, in memory order.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        require_type::<T>(self.0)?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()?))
    }

    /// The tensor as the host gave it.
    pub fn dlpack(&self) -> &DLTensor {
        self.0
    }
}

fn byte_size(tensor: &DLTensor) -> Result<usize> {
    ensure!(tensor.device == DLDevice::CPU, "the tensor is on {}", tensor.device);
    // SAFETY: the host gives `ndim` sizes.
    let shape = unsafe { slice::from_raw_parts(tensor.shape, tensor.ndim as usize) };
    Ok(shape.iter().product::<i64>() as usize * usize::from(tensor.dtype.bits / 8))
}

fn require_type<T: Element>(tensor: &DLTensor) -> Result<()> {
    let mut dtypes = [T::DTYPE, crate::DType::BOOL].into_iter();
    let fits = dtypes.any(|dtype| dtype.is_stored_as::<T>() && tensor.dtype == dtype.into());
    ensure!(fits, "the tensor holds {:?}, not {}", tensor.dtype, T::DTYPE);
    Ok(())
}
