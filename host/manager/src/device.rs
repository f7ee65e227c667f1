//! Calls into a backend's `tenon.device`, and the memory and streams that it gives.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use tenon_plugin_api::abi::{self, DLDevice, Direction, Transfer};

use crate::{Backend, Result};

/// A device, as one backend reaches it.
#[derive(Clone)]
pub struct DeviceTable {
    backend: Backend,
    table: &'static abi::Device,
    location: DLDevice,
}

/// Calls a function of the table. The caller vouches for its arguments.
macro_rules! call {
    ($device:expr, $function:ident($($arg:expr),*)) => {
        $device.backend.answer(stringify!($function), ($device.table.$function)($device.backend.this(), $($arg),*))
    };
}

impl DeviceTable {
    pub(crate) fn new(backend: Backend, table: &'static abi::Device) -> Result<Self> {
        let unplaced = Self { backend, table, location: DLDevice::CPU };
        // SAFETY: the extension belongs to this backend.
        let location = unsafe { call!(unplaced, location()) }?;
        if location.device_type == DLDevice::CPU.device_type {
            return Err(unplaced.backend.failure("location", "main memory is no device".into()));
        }
        Ok(Self { location, ..unplaced })
    }

    /// Which device it is.
    pub fn location(&self) -> DLDevice {
        self.location
    }

    /// The backend.
    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Memory with any contents.
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let failure = |why| {
            self.backend.failure("allocate", format!("{bytes} bytes on {}: {why}", self.location))
        };
        // SAFETY: the extension belongs to this backend.
        let answer = unsafe { (self.table.allocate)(self.backend.this(), bytes.max(1)) };
        let address = answer
            .into_result()
            .map_err(|why| failure(why.as_str().to_owned()))?
            .expose_provenance();
        if address == 0 {
            return Err(failure("the address is null".into()));
        }
        let allocation = Allocation { device: self.clone(), address, bytes };
        match address.is_multiple_of(abi::Device::ALIGNMENT) {
            true => Ok(allocation),
            false => {
                Err(failure(format!("{address:#x} is not aligned to {}", abi::Device::ALIGNMENT)))
            }
        }
    }

    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        // SAFETY: the extension belongs to this backend.
        match unsafe { call!(self, create_stream()) }?.expose_provenance() {
            0 => Err(self.backend.failure("create_stream", "the stream is null".into())),
            handle => Ok(Stream { device: self.clone(), handle, is_busy: false }),
        }
    }
}

/// Memory on a device. Whoever queues work on it must wait for that before dropping it.
pub struct Allocation {
    device: DeviceTable,
    /// Where it starts.
    pub address: usize,
    /// Its size.
    pub bytes: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the device gave this address, and it is freed once.
        warn(unsafe { call!(self.device, free(ptr::with_exposed_provenance_mut(self.address))) });
    }
}

/// A queue of work on a device. Dropping it waits for that work.
pub struct Stream {
    device: DeviceTable,
    handle: usize,
    is_busy: bool,
}

impl Stream {
    /// The stream as a backend takes it, to queue work on.
    pub fn for_work(&mut self) -> *mut c_void {
        self.is_busy = true;
        ptr::with_exposed_provenance_mut(self.handle)
    }

    /// Queues a copy.
    ///
    /// # Safety
    /// Both places must hold `bytes`, lie where `direction` says and apart, and be left alone by the host
    /// until this stream has been waited for.
    pub unsafe fn copy(
        &mut self,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        direction: Direction,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let (transfer, stream) =
            (Transfer { to: to.cast(), from: from.cast(), bytes, direction }, self.for_work());
        // SAFETY: the caller vouches for the places.
        unsafe { call!(self.device, copy(&transfer, stream)) }
    }

    /// Returns once all its work is done.
    pub fn wait(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(());
        }
        // SAFETY: the device gave this stream.
        unsafe { call!(self.device, wait(ptr::with_exposed_provenance_mut(self.handle))) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        warn(self.wait());
        // SAFETY: the device gave this stream, which is idle and is released once.
        warn(unsafe {
            call!(self.device, release_stream(ptr::with_exposed_provenance_mut(self.handle)))
        });
    }
}

fn warn(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error}");
    }
}
