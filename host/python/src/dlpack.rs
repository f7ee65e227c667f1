//! Takes and gives tensors on devices as DLPack's capsules. NumPy does that for main memory.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::{ptr, slice};

use pyo3::ffi;
use pyo3::prelude::*;
use tenon::{DType, Tensor};
use tenon_plugin_api::Layout;
use tenon_plugin_api::abi::DLTensor;

use crate::devices::DeviceTensor;
use crate::errors::InvalidArgument;

/// The name of a capsule, until a consumer takes it and renames it.
const FRESH: &CStr = c"dltensor";

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    tensor: DLTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// It starts with what the consumer sees.
#[repr(C)]
struct Exported {
    managed: Managed,
    _kept: (Tensor, [Vec<i64>; 2]),
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it is the start of a box from `to_capsule`, which is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has its name holds a box from `to_capsule`.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, FRESH.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, FRESH.as_ptr()).cast());
        }
    }
}

/// A capsule that shares a tensor's memory.
#[pyfunction]
pub fn to_capsule<'py>(py: Python<'py>, tensor: &DeviceTensor) -> PyResult<Bound<'py, PyAny>> {
    let (own, (device, address)) = (&tensor.0, tensor.0.location());
    let lists = [own.shape(), &Layout::plain().strides(own.shape())];
    let lists = lists.map(|list| Vec::from_iter(list.iter().map(|&it| it as i64)));
    let tensor = DLTensor {
        data: ptr::with_exposed_provenance_mut(address),
        device,
        ndim: own.shape().len() as i32,
        dtype: own.dtype().into(),
        shape: lists[0].as_ptr(),
        strides: lists[1].as_ptr(),
        byte_offset: 0,
    };
    let managed = Managed { tensor, context: ptr::null_mut(), deleter: Some(delete) };
    let exported = Box::into_raw(Box::new(Exported { managed, _kept: (own.clone(), lists) }));
    // SAFETY: the function gives a new reference, or null with an exception.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(exported.cast(), FRESH.as_ptr(), Some(delete_if_unused)),
        )
    }
}

/// The element type, shape and address of a capsule's tensor. They hold while the capsule lives, which is
/// left unconsumed so that it frees the tensor.
#[pyfunction]
pub fn read_capsule(capsule: Bound<PyAny>) -> PyResult<(&'static str, Vec<usize>, usize)> {
    // SAFETY: Python checks the object, and a capsule of this name holds a `Managed`.
    let managed = unsafe {
        ffi::PyCapsule_GetPointer(capsule.as_ptr(), FRESH.as_ptr()).cast::<Managed>().as_ref()
    };
    let tensor = managed.ok_or_else(|| PyErr::fetch(capsule.py()))?.tensor;
    let list = |items: *const i64| match items.is_null() {
        true => Vec::new(),
        // SAFETY: each list that is there has `ndim` items.
        false => unsafe { slice::from_raw_parts(items, tensor.ndim as usize) }
            .iter()
            .map(|&it| it as usize)
            .collect(),
    };
    let (shape, strides) = (list(tensor.shape), list(tensor.strides));
    let mut axes = strides.iter().zip(Layout::plain().strides(&shape)).zip(&shape);
    if !shape.contains(&0) && axes.any(|((&given, dense), &size)| size > 1 && given != dense) {
        return Err(InvalidArgument::new_err("a tensor on a device must be contiguous"));
    }
    let dtype = DType::ALL.iter().find(|&&dtype| tensor.dtype == dtype.into());
    let dtype = dtype.ok_or_else(|| {
        InvalidArgument::new_err(format!("Tenon does not run {:?}", tensor.dtype))
    })?;
    Ok((dtype.name(), shape, tensor.data.expose_provenance() + tensor.byte_offset as usize))
}
