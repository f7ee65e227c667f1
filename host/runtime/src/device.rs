//! A device's memory and streams, which wait here between runs, and the tensors that lie in it.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use tenon_ir::{Block, DeviceBytes, Loan, Pool, ResidentTensor, Tensor, TensorType};
use tenon_manager::{Allocation, DeviceTable, Stream};
use tenon_plugin_api::abi::{DLDevice, Direction};
use tenon_plugin_api::ensure;

use crate::Result;
use crate::spares::Spares;

/// The memory of a device that some backend works in. Clones share it.
#[derive(Clone)]
pub struct DeviceMemory(Arc<Shared>);

struct Shared {
    table: DeviceTable,
    streams: Spares<Stream>,
    blocks: Pool<DeviceBlock>,
}

pub(crate) struct DeviceBlock(pub Allocation);

impl Block for DeviceBlock {
    fn capacity(&self) -> usize {
        self.0.bytes
    }
}

impl From<DeviceTable> for DeviceMemory {
    fn from(table: DeviceTable) -> Self {
        Self(Arc::new(Shared { table, streams: Spares::default(), blocks: Pool::default() }))
    }
}

impl DeviceMemory {
    /// Which device it is.
    pub fn location(&self) -> DLDevice {
        self.0.table.location()
    }

    /// A copy of a tensor on this device.
    pub fn upload(&self, tensor: &Tensor) -> Result<Tensor> {
        let bytes = self.lend_bytes(tensor.ty().byte_size())?;
        bytes.write(tensor)?;
        Ok(Tensor::on_device(tensor.ty().clone(), bytes, None))
    }

    /// The tensor at an address of this device, which `owner` keeps alive.
    ///
    /// # Safety
    /// The memory there must be as large as the type says. No other work may write to it while a run reads
    /// it, or use it while a run writes to it.
    pub unsafe fn borrow(
        &self,
        ty: TensorType,
        address: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor> {
        ty.check_limits()?;
        let bytes = Held { memory: self.clone(), address, len: ty.byte_size(), _owner: owner };
        Ok(Tensor::on_device(ty, Arc::new(bytes), None))
    }

    pub(crate) fn backend_name(&self) -> &str {
        self.0.table.backend().name()
    }

    /// Says that one run takes this many bytes.
    pub(crate) fn expect(&self, bytes: usize) {
        self.0.blocks.expect(bytes);
    }

    /// If the device is full, its spare blocks make room.
    pub(crate) fn lend(&self, bytes: usize) -> Result<Loan<DeviceBlock>> {
        let Shared { table, blocks, .. } = &*self.0;
        let again = |_| {
            blocks.clear();
            table.allocate(bytes)
        };
        Ok(blocks.lend_with(bytes, |capacity| {
            table.allocate(capacity).or_else(again).map(DeviceBlock)
        })?)
    }

    /// The memory for a tensor that is yet to be written.
    pub(crate) fn lend_bytes(&self, len: usize) -> Result<Arc<dyn DeviceBytes>> {
        let loan = self.lend(len)?;
        Ok(Arc::new(Held {
            memory: self.clone(),
            address: loan.block().0.address,
            len,
            _owner: loan,
        }))
    }

    pub(crate) fn stream(&self) -> Result<Stream> {
        Ok(self.0.streams.take().map_or_else(|| self.0.table.stream(), Ok)?)
    }

    /// Waits for a stream, and keeps it for later.
    pub(crate) fn finish(&self, mut stream: Stream) -> Result<()> {
        stream.wait()?;
        self.0.streams.put(stream);
        Ok(())
    }

    /// Where a tensor's elements can be copied to this device from. That is main memory unless they are here.
    pub(crate) fn source(&self, tensor: &Tensor) -> (*const u8, Direction) {
        match tensor.location() {
            (device, address) if device == self.location() => {
                (ptr::with_exposed_provenance(address), Direction::WITHIN_DEVICE)
            }
            _ => (tensor.bytes().as_ptr(), Direction::TO_DEVICE),
        }
    }
}

struct Held<O> {
    memory: DeviceMemory,
    address: usize,
    len: usize,
    _owner: O,
}

impl<O> Held<O> {
    /// # Safety
    /// As for [`Stream::copy`], with `len` bytes.
    unsafe fn copy(
        &self,
        to: *mut u8,
        from: *const u8,
        direction: Direction,
    ) -> tenon_plugin_api::Result<()> {
        let mut stream = self.memory.stream()?;
        // SAFETY: the caller vouches for it, and the stream is waited for on every path.
        unsafe { stream.copy(to, from, self.len, direction) }?;
        Ok(self.memory.finish(stream)?)
    }
}

impl<O: Send + Sync> DeviceBytes for Held<O> {
    fn location(&self) -> (DLDevice, usize) {
        (self.memory.location(), self.address)
    }

    fn read(&self, into: &mut [u8]) -> tenon_plugin_api::Result<()> {
        ensure!(into.len() == self.len, "{} bytes do not fit {}", self.len, into.len());
        // SAFETY: both are that large.
        unsafe {
            self.copy(
                into.as_mut_ptr(),
                ptr::with_exposed_provenance(self.address),
                Direction::FROM_DEVICE,
            )
        }
    }

    fn write(&self, from: &Tensor) -> tenon_plugin_api::Result<()> {
        let (ty, (device, address)) = (from.ty(), from.location());
        ensure!(ty.byte_size() == self.len, "{ty} does not fit {} bytes", self.len);
        let is_apart =
            device == self.memory.location() && address.abs_diff(self.address) >= self.len;
        let from = if is_apart { from.clone() } else { from.to_main_memory()? };
        let (source, direction) = self.memory.source(&from);
        // SAFETY: both are that large, and they lie apart.
        unsafe { self.copy(ptr::with_exposed_provenance_mut(self.address), source, direction) }
    }
}
