//! What one run has on each device: a stream, and the memory that its queued work uses.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use tenon_ir::{Loan, Tensor};
use tenon_manager::Stream;
use tenon_plugin_api::abi::{self, Direction};

use crate::Result;
use crate::device::{DeviceBlock, DeviceMemory};

/// A queue for each device of a plan. Dropping it waits for them all.
pub struct Queues<'a>(Vec<Queue<'a>>);

struct Queue<'a> {
    /// Declared first, so that its work is done before the loans go back.
    stream: Stream,
    /// The arena, and then the inputs that were brought here.
    loans: Vec<Loan<DeviceBlock>>,
    memory: &'a DeviceMemory,
    /// Whether a copy to or from the host's own blocks may be under way.
    is_copying: bool,
}

impl<'a> Queues<'a> {
    /// Takes each device with the size of its arena.
    pub fn new(devices: impl Iterator<Item = (&'a DeviceMemory, usize)>) -> Result<Self> {
        let queue = |(memory, bytes): (&'a DeviceMemory, usize)| {
            Ok(Queue {
                loans: vec![memory.lend(bytes)?],
                stream: memory.stream()?,
                memory,
                is_copying: false,
            })
        };
        devices.map(queue).collect::<Result<_>>().map(Self)
    }

    pub fn arena(&self, device: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0[device].loans[0].block().0.address)
    }

    /// The address of a run's input on a device. It is copied, unless it lies there and is aligned.
    ///
    /// # Safety
    /// The input must outlive these queues, unchanged.
    pub unsafe fn bring(&mut self, device: usize, input: &Tensor) -> Result<*mut u8> {
        let (Queue { stream, loans, memory, .. }, bytes) =
            (&mut self.0[device], input.ty().byte_size());
        let (source, direction) = memory.source(input);
        if direction == Direction::WITHIN_DEVICE
            && bytes > 0
            && source.addr().is_multiple_of(abi::Device::ALIGNMENT)
        {
            return Ok(source.cast_mut());
        }
        let address =
            ptr::with_exposed_provenance_mut(loans.push_mut(memory.lend(bytes)?).block().0.address);
        // SAFETY: the caller vouches for the input, and the loan is as large.
        unsafe { stream.copy(address, source, bytes, direction) }?;
        Ok(address)
    }

    /// Queues a copy between a block of the host's and one of a device.
    ///
    /// # Safety
    /// As for [`Stream::copy`]. The host must call [`settle`](Self::settle) before it uses its blocks.
    pub unsafe fn copy(
        &mut self,
        device: usize,
        (to, from): (*mut u8, *mut u8),
        bytes: usize,
        direction: Direction,
    ) -> Result<()> {
        // Only the copies on one stream are in order.
        self.settle_all_but(Some(device))?;
        self.0[device].is_copying = true;
        // SAFETY: the caller vouches for it.
        Ok(unsafe { self.0[device].stream.copy(to, from, bytes, direction) }?)
    }

    pub fn stream(&mut self, device: usize) -> *mut c_void {
        self.0[device].stream.for_work()
    }

    /// Waits until the host may read and write its own blocks. Work that needs none of them goes on.
    pub fn settle(&mut self) -> Result<()> {
        self.settle_all_but(None)
    }

    fn settle_all_but(&mut self, device: Option<usize>) -> Result<()> {
        (0..self.0.len()).filter(|&it| Some(it) != device).try_for_each(|it| {
            match self.0[it].is_copying {
                true => self.wait(it),
                false => Ok(()),
            }
        })
    }

    pub fn wait(&mut self, device: usize) -> Result<()> {
        self.0[device].is_copying = false;
        Ok(self.0[device].stream.wait()?)
    }

    /// Waits for all the work.
    pub fn finish(self) -> Result<()> {
        self.0
            .into_iter()
            .try_for_each(|Queue { stream, loans: _kept, memory, .. }| memory.finish(stream))
    }
}
