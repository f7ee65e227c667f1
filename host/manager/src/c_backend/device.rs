//! The SDK's device, in terms of a backend's table.
#![allow(unsafe_code, clippy::needless_update)]

use std::ffi::c_void;
use std::sync::Arc;

use tenon_plugin_api::abi::{DLDevice, Transfer};
use tenon_plugin_api::{Result, ensure, sdk};

use super::library::{Instance, call};
use super::raw;

pub struct Device {
    instance: Arc<Instance>,
    location: DLDevice,
}

impl Device {
    /// That of a backend, unless it works in main memory.
    pub fn of(instance: &Arc<Instance>) -> Result<Option<Self>> {
        let (table, mut location) = (&instance.table, DLDevice::CPU);
        call!(instance, locate(&raw mut location))?;
        if location == DLDevice::CPU {
            return Ok(None);
        }
        let objects = table.free_memory.and(table.release_stream).and(table.wait);
        let is_whole =
            objects.and(table.allocate).and(table.create_stream).and(table.copy).is_some();
        ensure!(
            is_whole,
            "it works on {location}, so its table needs all the functions after `locate`"
        );
        Ok(Some(Self { instance: instance.clone(), location }))
    }
}

impl sdk::Device for Device {
    fn location(&self) -> DLDevice {
        self.location
    }

    fn allocate(&self, bytes: usize) -> Result<*mut c_void> {
        let mut address = raw::Object::default();
        call!(self.instance, allocate(bytes, &raw mut address)).map(|_| address)
    }

    unsafe fn free(&self, address: *mut c_void) -> Result<()> {
        call!(self.instance, free_memory(address)).map(drop)
    }

    fn create_stream(&self) -> Result<*mut c_void> {
        let mut stream = raw::Object::default();
        call!(self.instance, create_stream(&raw mut stream)).map(|_| stream)
    }

    unsafe fn release_stream(&self, stream: *mut c_void) -> Result<()> {
        call!(self.instance, release_stream(stream)).map(drop)
    }

    unsafe fn copy(&self, transfer: &Transfer, stream: *mut c_void) -> Result<()> {
        call!(self.instance, copy(transfer, stream)).map(drop)
    }

    unsafe fn wait(&self, stream: *mut c_void) -> Result<()> {
        call!(self.instance, wait(stream)).map(drop)
    }
}
