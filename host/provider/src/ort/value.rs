//! ONNX Runtime's tensors, and the context in which it runs a node.

use std::marker::PhantomData;
use std::{ptr, slice};

use bytes::Bytes;
use tenon_ir::{DType, Tensor, TensorType};
use tenon_plugin_api::{Result, ensure, error};

use super::api::{self, Object, check, get, list};

/// A live tensor in main memory.
pub struct Value<'v> {
    raw: Object,
    is_owned: bool,
    owner: PhantomData<&'v ()>,
}

impl Value<'_> {
    /// # Safety
    /// It is null, or an `OrtValue` that outlives the result.
    pub(super) unsafe fn borrowed(raw: Object) -> Result<Self> {
        ensure!(!raw.is_null(), "ONNX Runtime has given no tensor");
        Ok(Self { raw, is_owned: false, owner: PhantomData })
    }

    /// # Safety
    /// It is an `OrtValue` that nothing else releases.
    pub(super) unsafe fn owned(raw: Object) -> Self {
        Self { raw, is_owned: true, owner: PhantomData }
    }

    /// ONNX's number for its element type, and its shape.
    pub fn type_and_shape(&self) -> Result<(i32, Vec<i64>)> {
        // SAFETY: the tensor is live, and its description is released after the last use.
        unsafe {
            let info = get(api::GetTensorTypeAndShape, self.raw)?;
            let element_type = get(api::GetTensorElementType, info);
            let dims = get(api::GetDimensionsCount, info)
                .and_then(|rank| list(api::GetDimensions, info, rank));
            api::ReleaseTensorTypeAndShapeInfo(info);
            Ok((element_type?, dims?))
        }
    }

    fn ty(&self) -> Result<TensorType> {
        let (code, dims) = self.type_and_shape()?;
        let dtype = DType::from_code(code.into())
            .ok_or_else(|| error!("element type {code} is not supported"))?;
        Ok(TensorType::new(dtype, Vec::from_iter(dims.into_iter().map(|size| size as usize))))
    }

    /// Its elements. A tensor of strings has none to give.
    pub fn bytes(&self) -> Result<&[u8]> {
        // SAFETY: the tensor is live, and has that many bytes.
        unsafe {
            let len = get(api::GetTensorSizeInBytes, self.raw)?;
            Ok(if len == 0 {
                &[]
            } else {
                slice::from_raw_parts(get(api::GetTensorData, self.raw)?, len)
            })
        }
    }

    /// Its elements where they lie.
    ///
    /// # Safety
    /// The result, and all that is made from it, is dropped before ONNX Runtime frees the tensor.
    pub unsafe fn lend_bytes(&self) -> Result<Bytes> {
        Ok(Bytes::from_owner(Memory::from(self.bytes()?)))
    }
}

impl Drop for Value<'_> {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: this is its only owner.
            unsafe { api::ReleaseValue(self.raw) }
        }
    }
}

/// The elements of a tensor that ONNX Runtime owns. Whoever makes one sees that it does not outlive them.
struct Memory {
    address: usize,
    len: usize,
}

impl From<&[u8]> for Memory {
    fn from(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), len: bytes.len() }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the tensor is still there.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.address), self.len) }
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the tensor is still there, and only an output is given to `Tensor::writable`.
        unsafe {
            slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.address), self.len)
        }
    }
}

/// One run of one node.
pub struct KernelContext(Object);

impl KernelContext {
    /// # Safety
    /// It is an `OrtKernelContext` that outlives the result, and every tensor that the result gives.
    pub unsafe fn new(context: Object) -> Self {
        Self(context)
    }

    /// An input where it lies.
    pub fn input(&self, index: usize) -> Result<Tensor> {
        let mut raw = ptr::null();
        // SAFETY: the context is live, and keeps its inputs alive.
        let value = unsafe {
            check(api::KernelContext_GetInput(self.0, index, &raw mut raw))?;
            Value::borrowed(raw)
        }?;
        Tensor::shared(value.ty()?, Memory::from(value.bytes()?))
    }

    /// The memory of an output. The first call allocates it, and later ones give the same.
    pub fn output(&self, index: usize, ty: &TensorType) -> Result<Tensor> {
        let (dims, mut raw) =
            (Vec::from_iter(ty.shape.iter().map(|&size| size as i64)), ptr::null());
        // SAFETY: the context is live, and keeps its outputs alive.
        let value = unsafe {
            check(api::KernelContext_GetOutput(
                self.0,
                index,
                dims.as_ptr(),
                dims.len(),
                &raw mut raw,
            ))?;
            Value::borrowed(raw)
        }?;
        let allocated = value.ty()?;
        ensure!(allocated == *ty, "the result is {ty}, where ONNX Runtime expects {allocated}");
        if ty.byte_size() == 0 {
            return Tensor::zeros(allocated);
        }
        // SAFETY: the tensor is live.
        let address = unsafe { get(api::GetTensorMutableData, raw) }?.expose_provenance();
        Tensor::writable(allocated, Memory { address, len: ty.byte_size() })
    }

    /// Calls `body`, which must not unwind, with each index below `count` on the session's threads.
    pub fn parallel_for(&self, count: usize, body: &(dyn Fn(usize) + Sync)) -> Result<()> {
        unsafe extern "C" fn task(body: Object, index: usize) {
            // SAFETY: this is the reference below, which outlives the loop.
            unsafe { (*body.cast::<&(dyn Fn(usize) + Sync)>())(index) }
        }
        // SAFETY: the context is live, and any thread may call the body.
        unsafe {
            check(api::KernelContext_ParallelFor(self.0, task, count, 0, (&raw const body).cast()))
        }
    }
}
