//! The functions of `bridge.cpp` for a GPU's memory and streams.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;

use libloading::Library;
use tenon_plugin_api::Result;
use tenon_plugin_api::sdk::{DLDevice, Device, Transfer};

use super::bridge::{Failure, outcome};

type Handle = *mut c_void;

/// Each takes CUDA's index of the GPU first.
pub struct Memory {
    device: c_int,
    allocate: unsafe extern "C" fn(c_int, usize, &mut Handle) -> Failure,
    free: unsafe extern "C" fn(c_int, Handle) -> Failure,
    create_stream: unsafe extern "C" fn(c_int, &mut Handle) -> Failure,
    release_stream: unsafe extern "C" fn(c_int, Handle) -> Failure,
    copy: unsafe extern "C" fn(c_int, Handle, *const c_void, usize, c_int, Handle) -> Failure,
    wait: unsafe extern "C" fn(c_int, Handle) -> Failure,
}

impl Memory {
    pub fn new(library: &'static Library, device: c_int) -> Result<Self> {
        // SAFETY: the fields have the types of these functions in `bridge.cpp`.
        unsafe {
            Ok(Self {
                device,
                allocate: *library.get("tenon_allocate")?,
                free: *library.get("tenon_free")?,
                create_stream: *library.get("tenon_create_stream")?,
                release_stream: *library.get("tenon_release_stream")?,
                copy: *library.get("tenon_copy")?,
                wait: *library.get("tenon_wait")?,
            })
        }
    }
}

/// The GPU with CUDA's index.
pub fn gpu(device_id: c_int) -> DLDevice {
    DLDevice::named("cuda", device_id).expect("DLPack knows CUDA")
}

impl crate::TensorRt {
    fn memory(&self) -> Result<&Memory> {
        Ok(&self.compiler()?.bridge.memory)
    }
}

/// Calls a function of the bridge, whose arguments the caller vouches for.
macro_rules! call {
    ($backend:ident.$function:ident($($argument:expr),*)) => {{
        let memory = $backend.memory()?;
        // SAFETY: each pointer is a place for the answer, or is what the trait's caller has promised.
        unsafe { outcome((memory.$function)(memory.device, $($argument),*)) }
    }};
}

impl Device for crate::TensorRt {
    fn location(&self) -> DLDevice {
        gpu(self.options.device)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let mut address = ptr::null_mut();
        call!(self.allocate(bytes, &mut address)).map(|()| address)
    }

    unsafe fn free(&self, address: Handle) -> Result<()> {
        call!(self.free(address))
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = ptr::null_mut();
        call!(self.create_stream(&mut stream)).map(|()| stream)
    }

    unsafe fn release_stream(&self, stream: Handle) -> Result<()> {
        call!(self.release_stream(stream))
    }

    unsafe fn copy(&self, transfer: &Transfer, stream: Handle) -> Result<()> {
        let Transfer { to, from, bytes, direction } = *transfer;
        call!(self.copy(to, from, bytes, direction.0, stream))
    }

    unsafe fn wait(&self, stream: Handle) -> Result<()> {
        call!(self.wait(stream))
    }
}
