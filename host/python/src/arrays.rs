//! Tensors as they cross to and from Python: a type's name, a shape, and a buffer of bytes.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tenon::{DType, Tensor, TensorType};

use crate::errors::{InvalidArgument, raise};

/// An input's name, element type and shape, and the array that holds it.
pub type Input<'py> = (String, String, Vec<usize>, Bound<'py, PyAny>);

/// An output's element type, shape and bytes.
pub type Output<'py> = (&'static str, Vec<usize>, Bound<'py, PyByteArray>);

/// The memory of a contiguous array, which stays in place for as long as this lives.
struct Lent(PyBuffer<u8>);

impl AsRef<[u8]> for Lent {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous and has this length. As with any library that
            // releases the GIL, the caller must not write to it during the run.
            len => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), len) },
        }
    }
}

/// A tensor over an array's own memory.
pub fn borrow((name, dtype, shape, array): Input) -> PyResult<(String, Tensor)> {
    let buffer = PyBuffer::get(&array)?;
    let dtype = DType::from_name(&dtype).filter(|_| buffer.is_c_contiguous());
    let dtype =
        dtype.ok_or_else(|| InvalidArgument::new_err("not a dense array of a known type"))?;
    Ok((name, Tensor::shared(TensorType::new(dtype, shape), Lent(buffer)).map_err(raise)?))
}

/// A copy that the caller may write to. An output can be one of the model's own constants.
pub fn give<'py>(py: Python<'py>, tensor: &Tensor) -> Output<'py> {
    (tensor.dtype().name(), tensor.shape().into(), PyByteArray::new(py, tensor.bytes()))
}
