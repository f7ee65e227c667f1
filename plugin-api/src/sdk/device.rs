//! Memory that the host cannot address, and the streams that work on it.
#![allow(unsafe_code)]

use std::ffi::c_void;

use crate::Result;
use crate::abi::{DLDevice, Transfer};

/// What [`Backend::device`](super::Backend::device) gives. [`abi::Device`](crate::abi::Device) has the
/// contract of each function.
pub trait Device {
    /// Which device it is. Backends that give the same one share memory and streams.
    fn location(&self) -> DLDevice;

    /// Memory that is aligned to 256 bytes, or an error if there is not enough.
    fn allocate(&self, bytes: usize) -> Result<*mut c_void>;

    /// Takes memory back.
    ///
    /// # Safety
    /// It must come from `allocate`, and nothing may use it any more.
    unsafe fn free(&self, address: *mut c_void) -> Result<()>;

    /// A queue whose work is done in order, which a run gets as [`Run::stream`](super::Run::stream).
    fn create_stream(&self) -> Result<*mut c_void>;

    /// Takes a stream back.
    ///
    /// # Safety
    /// It must come from `create_stream`, and nothing may use it any more.
    unsafe fn release_stream(&self, stream: *mut c_void) -> Result<()>;

    /// Queues a copy.
    ///
    /// # Safety
    /// The stream must be live, and so must both places until it has been waited for.
    unsafe fn copy(&self, transfer: &Transfer, stream: *mut c_void) -> Result<()>;

    /// Returns once all that was queued is done.
    ///
    /// # Safety
    /// The stream must be live.
    unsafe fn wait(&self, stream: *mut c_void) -> Result<()>;
}
