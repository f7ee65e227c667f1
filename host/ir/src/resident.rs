//! The storage of a tensor that lies on a device.

use std::sync::{Arc, OnceLock};

use tenon_plugin_api::abi::DLDevice;
use tenon_plugin_api::{DType, Error, Result};

use crate::{Tensor, TensorType};

/// The memory of one tensor on a device. Its copies are complete when they return.
pub trait DeviceBytes: Send + Sync {
    /// The device, and the address there.
    fn location(&self) -> (DLDevice, usize);
    /// Copies all of it to main memory.
    fn read(&self, into: &mut [u8]) -> Result<()>;
    /// Overwrites all of it with another tensor's elements, wherever those are.
    fn write(&self, from: &Tensor) -> Result<()>;
}

/// Where a run learns that a tensor could not be fetched, so that it has computed on zeros.
pub type FetchFailure = Arc<OnceLock<Error>>;

/// Most such tensors go from device to device. One is fetched only when the host reads its bytes.
pub(crate) struct Resident {
    pub memory: Arc<dyn DeviceBytes>,
    ty: TensorType,
    fetched: OnceLock<Tensor>,
    failure: Option<FetchFailure>,
}

impl Resident {
    pub fn new(
        ty: TensorType,
        memory: Arc<dyn DeviceBytes>,
        failure: Option<FetchFailure>,
    ) -> Self {
        Self { memory, ty, fetched: OnceLock::new(), failure }
    }

    /// A copy of what it holds now.
    pub fn fetch(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.ty.clone())?;
        let bytes = tensor.bytes_mut().expect("a new tensor is not shared");
        self.memory.read(bytes)?;
        if self.ty.dtype == DType::BOOL {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    pub fn bytes(&self) -> &[u8] {
        let stand_in = |error| {
            let Some(failure) = &self.failure else { return Err(error) };
            failure.get_or_init(|| error);
            Tensor::zeros(self.ty.clone())
        };
        let fetch =
            || self.fetch().or_else(stand_in).expect("the device gives a tensor's elements");
        self.fetched.get_or_init(fetch).bytes()
    }
}
