//! Tensors as they cross to and from Python: a type's name, a shape, and a buffer of bytes.

use std::ffi::c_int;

use pyo3::buffer::PyBuffer;
use pyo3::ffi;
use pyo3::prelude::*;
use tenon::{BoundOutput, DType, Tensor, TensorType};

use crate::devices::DeviceTensor;
use crate::errors::{InvalidArgument, raise};

/// An input's name, element type and shape, and the array or the `DeviceTensor` that holds it.
pub type Input<'py> = (String, String, Vec<usize>, Bound<'py, PyAny>);

/// An output's element type, shape and bytes.
pub type Output = (&'static str, Vec<usize>, Memory);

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

impl AsMut<[u8]> for Lent {
    #[allow(unsafe_code)]
    fn as_mut(&mut self) -> &mut [u8] {
        match self.0.len_bytes() {
            0 => &mut [],
            // SAFETY: as above. Only a writable buffer becomes a tensor that calls this, and
            // `IOBinding` sees to it that no other array of the run overlaps that.
            len => unsafe { std::slice::from_raw_parts_mut(self.0.buf_ptr().cast(), len) },
        }
    }
}

fn lend(dtype: &str, shape: Vec<usize>, array: &Bound<PyAny>) -> PyResult<(TensorType, Lent)> {
    let buffer = PyBuffer::get(array)?;
    if !buffer.is_c_contiguous() {
        return Err(InvalidArgument::new_err("not a dense array"));
    }
    Ok((TensorType::new(dtype_named(dtype)?, shape), Lent(buffer)))
}

pub fn dtype_named(name: &str) -> PyResult<DType> {
    DType::from_name(name).ok_or_else(|| InvalidArgument::new_err(format!("no type is `{name}`")))
}

/// A tensor over an array's own memory.
pub fn borrow((name, dtype, shape, array): Input) -> PyResult<(String, Tensor)> {
    if let Ok(resident) = array.cast_exact::<DeviceTensor>() {
        return Ok((name, resident.get().0.clone()));
    }
    let (ty, lent) = lend(&dtype, shape, &array)?;
    Ok((name, Tensor::shared(ty, lent).map_err(raise)?))
}

/// An output that goes to an array's own memory, which may hold the input with this name.
pub fn bind(
    ((output, dtype, shape, array), input): (Input, Option<String>),
) -> PyResult<BoundOutput> {
    if let Ok(resident) = array.cast_exact::<DeviceTensor>() {
        return Ok(BoundOutput { output, input, tensor: resident.get().0.clone() });
    }
    let (ty, lent) = lend(&dtype, shape, &array)?;
    if lent.0.readonly() {
        return Err(InvalidArgument::new_err(format!(
            "output `{output}` is bound to a read-only array"
        )));
    }
    Ok(BoundOutput { output, input, tensor: Tensor::writable(ty, lent).map_err(raise)? })
}

/// The bytes of a tensor that nothing else refers to, as a buffer that Python may write to.
#[pyclass(module = "tenon._native")]
pub struct Memory {
    _owner: Tensor,
    address: usize,
    len: usize,
}

#[pymethods]
impl Memory {
    #[allow(unsafe_code)]
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { address, len, .. } = *this.borrow();
        let bytes = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: Python gives a view to fill, and that holds this object, which holds the bytes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), bytes, len as isize, 0, flags) }
        {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// Hands a result over. One that is shared, as a constant or an input is, has to be copied.
pub fn give(mut tensor: Tensor) -> PyResult<Output> {
    if tensor.bytes_mut().is_none() {
        tensor = Tensor::from_bytes(tensor.ty().clone(), tensor.bytes()).map_err(raise)?;
    }
    let (dtype, shape) = (tensor.dtype().name(), tensor.shape().into());
    let bytes = tensor.bytes_mut().expect("a copy is not shared");
    let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
    Ok((dtype, shape, Memory { _owner: tensor, address, len }))
}
