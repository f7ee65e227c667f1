//! The extension `tenon.device`, by which a backend works in memory that the host cannot address.

use std::ffi::c_void;

use abi_stable::StableAbi;

use super::{DLDevice, ExtensionTable, Handle, Outcome};

/// A backend's extension. Its functions take the backend's `this`.
///
/// Each run of such a backend gets tensors on the device, aligned to 256 bytes, and a stream. It may
/// return once its work is queued, and must be done with its scratch memory by then. All backends in a
/// process that give one location can use each other's memory and streams.
#[repr(C)]
#[derive(StableAbi)]
pub struct Device {
    /// Which device it is. This must work without the backend's runtime.
    pub location: unsafe extern "C" fn(&Handle) -> Outcome<DLDevice>,
    /// At least one byte, aligned to 256. The host adds offsets to the address.
    pub allocate: unsafe extern "C" fn(&Handle, usize) -> Outcome<*mut c_void>,
    /// Takes back an allocation that no queued work uses.
    pub free: unsafe extern "C" fn(&Handle, *mut c_void) -> Outcome<()>,
    /// A queue whose work is done in order. It is not null, and one thread at a time uses it.
    pub create_stream: unsafe extern "C" fn(&Handle) -> Outcome<*mut c_void>,
    /// Takes back a stream that has been waited for.
    pub release_stream: unsafe extern "C" fn(&Handle, *mut c_void) -> Outcome<()>,
    /// Queues a copy on a stream. Its main memory stays untouched until the stream has been waited for.
    pub copy: unsafe extern "C" fn(&Handle, &Transfer, *mut c_void) -> Outcome<()>,
    /// Returns once all that was queued on a stream is done, with the first failure of that work.
    pub wait: unsafe extern "C" fn(&Handle, *mut c_void) -> Outcome<()>,
}

impl ExtensionTable for Device {
    const NAME: &'static str = "tenon.device";
}

impl Device {
    /// What the address of each allocation and each tensor is a multiple of.
    pub const ALIGNMENT: usize = 256;
}

/// A copy of at least one byte, between places that do not overlap.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Transfer {
    /// Where it writes.
    pub to: *mut c_void,
    /// Where it reads.
    pub from: *const c_void,
    /// How much.
    pub bytes: usize,
    /// Which of the two are on the device.
    pub direction: Direction,
}

/// Which way a [`Transfer`] goes. The numbers are those of `cudaMemcpyKind`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Direction(pub i32);

impl Direction {
    /// From main memory.
    pub const TO_DEVICE: Self = Self(1);
    /// To main memory.
    pub const FROM_DEVICE: Self = Self(2);
    /// From one place on the device to another.
    pub const WITHIN_DEVICE: Self = Self(3);
}
