//! A device stays inside the child that has its backend, so each run there copies to it and back.
#![allow(unsafe_code)]

use std::ptr;

use tenon_plugin_api::abi::{DLTensor, Direction};

use crate::{Allocation, DeviceTable, Result, Stream};

/// A place on the device for each input and then each output of a region.
pub struct Staging {
    /// Declared first, so that its work is done before the memory goes.
    stream: Stream,
    places: Vec<Allocation>,
    device: DeviceTable,
}

impl Staging {
    pub fn new(device: DeviceTable, sizes: impl Iterator<Item = usize>) -> Result<Self> {
        let places = sizes.map(|bytes| device.allocate(bytes)).collect::<Result<_>>()?;
        Ok(Self { stream: device.stream()?, places, device })
    }

    /// Calls `run` with twins of the tensors on the device, and with its stream. It gives itself back
    /// unless that fails.
    ///
    /// # Safety
    /// The tensors must be in main memory, of the sizes that it was made for.
    pub unsafe fn run<T>(
        mut self,
        tensors: &[DLTensor],
        input_count: usize,
        run: impl FnOnce(&[DLTensor], *mut std::ffi::c_void) -> Result<T>,
    ) -> Result<(Self, T)> {
        let twin = |(tensor, place): (&DLTensor, &Allocation)| DLTensor {
            data: ptr::with_exposed_provenance_mut(place.address),
            device: self.device.location(),
            ..*tensor
        };
        let twins = Vec::from_iter(tensors.iter().zip(&self.places).map(twin));
        let pairs = || {
            tensors
                .iter()
                .zip(&twins)
                .zip(&self.places)
                .map(|((own, twin), place)| (own.data.cast(), twin.data.cast(), place.bytes))
        };
        for (own, twin, bytes) in pairs().take(input_count) {
            // SAFETY: the caller vouches for the tensors, and the stream is waited for on every path.
            unsafe { self.stream.copy(twin, own, bytes, Direction::TO_DEVICE) }?;
        }
        let result = run(&twins, self.stream.for_work())?;
        for (own, twin, bytes) in pairs().skip(input_count) {
            // SAFETY: as above.
            unsafe { self.stream.copy(own, twin, bytes, Direction::FROM_DEVICE) }?;
        }
        self.stream.wait()?;
        Ok((self, result))
    }
}
