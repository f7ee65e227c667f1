//! Constants in the type that a layer takes them in.

use tenon_plugin_api::sdk::{Blob, Value};
use tenon_plugin_api::{DType, Result, bf16, f16};

/// A constant and the type to give it. Nothing is converted until the bytes are asked for, so a
/// trial lowering costs little.
#[derive(Clone)]
pub struct Weights {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    stored: DType,
    data: Blob,
}

impl Weights {
    /// `dtype` is the constant's own, a 16-bit float for an f32, f32 for a bf16, or i32 for an
    /// 8-bit integer.
    pub fn of(value: Value, dtype: DType) -> Result<Self> {
        let (name, shape) = (value.name().into(), value.shape().into());
        Ok(Self { name, dtype, shape, stored: value.dtype(), data: value.data()?.clone() })
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements in row-major order, aligned for their type.
    pub fn bytes(&self) -> Blob {
        let bytes = self.data.iter();
        match (self.stored, self.dtype) {
            (DType::F32, DType::F16) => pack(floats(&self.data).map(f16::from_f32)),
            (DType::F32, DType::BF16) => pack(floats(&self.data).map(bf16::from_f32)),
            (DType::BF16, DType::F32) => {
                pack(self.data.as_chunks().0.iter().map(|&x| bf16::from_ne_bytes(x).to_f32()))
            }
            (DType::U8, DType::I32) => pack(bytes.map(|&byte| i32::from(byte))),
            (DType::I8, DType::I32) => pack(bytes.map(|&byte| i32::from(byte as i8))),
            _ if self.data.as_ptr().addr().is_multiple_of(self.dtype.size()) => self.data.clone(),
            _ => Blob::new(Aligned::<u64>::copy_of(&self.data)),
        }
    }
}

/// The elements of an f32 constant.
pub fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes)
}

fn pack<T: bytemuck::Pod + Send + Sync>(elements: impl Iterator<Item = T>) -> Blob {
    let elements: Vec<T> = elements.collect();
    Blob::new(Aligned { len: size_of_val(&elements[..]), elements })
}

/// The first `len` bytes of some elements.
struct Aligned<T> {
    elements: Vec<T>,
    len: usize,
}

impl<T: bytemuck::Pod> Aligned<T> {
    fn copy_of(bytes: &[u8]) -> Self {
        let mut elements = vec![T::zeroed(); bytes.len().div_ceil(size_of::<T>())];
        bytemuck::cast_slice_mut(&mut elements)[..bytes.len()].copy_from_slice(bytes);
        Self { elements, len: bytes.len() }
    }
}

impl<T: bytemuck::Pod> AsRef<[u8]> for Aligned<T> {
    fn as_ref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.elements)[..self.len]
    }
}
