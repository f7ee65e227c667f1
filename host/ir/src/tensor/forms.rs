//! Tensors that are packed, or are on a device. The host's layers need these, and programs do not.

use std::sync::Arc;

use tenon_plugin_api::{DType, Result, ensure};

use super::{Storage, Tensor, unique_key};
use crate::narrow::Narrow;
use crate::resident::Resident;
use crate::{DeviceBytes, FetchFailure, TensorType};

/// Tensors whose elements are stored in fewer bits than a byte.
pub trait PackedTensor: Sized {
    /// A tensor of u8 or i8 whose elements are fields of 2 or 4 `bits` in a vector of bytes. It is
    /// widened when its [`bytes`](Tensor::bytes) are first read.
    fn narrow(ty: TensorType, bits: usize, packed: Self) -> Result<Self>;

    /// The bytes that a [`narrow`](Self::narrow) tensor was made from, and the bits of a field.
    fn packed(&self) -> Option<(&Self, usize)>;

    /// The same bytes as u8, if each element is one.
    fn as_bytes(&self) -> Result<Self>;
}

/// Tensors in a device's memory.
pub trait ResidentTensor {
    /// With `failure`, [`bytes`](Tensor::bytes) does not panic.
    fn on_device(
        ty: TensorType,
        memory: Arc<dyn DeviceBytes>,
        failure: Option<FetchFailure>,
    ) -> Self;

    /// The memory of such a tensor.
    fn device_bytes(&self) -> Option<&Arc<dyn DeviceBytes>>;

    /// The same tensor, but one on a device forgets what was fetched of it.
    fn refreshed(&self, failure: Option<&FetchFailure>) -> Self;
}

impl PackedTensor for Tensor {
    fn narrow(ty: TensorType, bits: usize, packed: Self) -> Result<Self> {
        ty.check_limits()?;
        let (shape, given) = (&ty.shape, packed.ty.byte_size());
        let needed = (ty.elements() * bits).div_ceil(8);
        ensure!(
            given == needed,
            "{shape:?} of {bits} bits takes {needed} bytes, but the data has {given}"
        );
        let narrow = Narrow::new(bits, ty.dtype.is_signed(), ty.elements(), packed);
        Ok(Self { ty, storage: Arc::new(Storage::Narrow(Box::new(narrow))), history: unique_key() })
    }

    fn packed(&self) -> Option<(&Self, usize)> {
        let Storage::Narrow(narrow) = &*self.storage else { return None };
        Some((&narrow.packed, narrow.bits))
    }

    fn as_bytes(&self) -> Result<Self> {
        ensure!(self.dtype().size() == 1, "the elements of {} are not bytes", self.ty);
        Ok(Self { ty: self.ty.with_dtype(DType::U8), ..self.clone() })
    }
}

impl ResidentTensor for Tensor {
    fn on_device(
        ty: TensorType,
        memory: Arc<dyn DeviceBytes>,
        failure: Option<FetchFailure>,
    ) -> Self {
        let storage = Storage::Resident(Box::new(Resident::new(ty.clone(), memory, failure)));
        Self { ty, storage: Arc::new(storage), history: unique_key() }
    }

    fn device_bytes(&self) -> Option<&Arc<dyn DeviceBytes>> {
        let Storage::Resident(resident) = &*self.storage else { return None };
        Some(&resident.memory)
    }

    fn refreshed(&self, failure: Option<&FetchFailure>) -> Self {
        match self.device_bytes() {
            Some(memory) => Self::on_device(self.ty.clone(), memory.clone(), failure.cloned()),
            None => self.clone(),
        }
    }
}
