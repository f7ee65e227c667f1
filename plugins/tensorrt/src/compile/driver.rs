//! Asks the CUDA runtime whether there is a GPU, which is far cheaper than loading TensorRT.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::path::Path;

use libloading::Library;
use tenon_plugin_api::{Error, Result, ensure, error};

/// Fails with CUDA's own words unless there is a driver and a GPU with this index.
pub fn find_gpu(cuda_runtime: &Path, device: c_int) -> Result<()> {
    let library = open(cuda_runtime)?;
    // SAFETY: these are the declarations in `cuda_runtime_api.h`, and its messages are static.
    let (status, devices, message) = unsafe {
        let count =
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cudaGetDeviceCount")?;
        let explain =
            library.get::<unsafe extern "C" fn(c_int) -> *const c_char>("cudaGetErrorString")?;
        let mut devices = 0;
        let status = count(&mut devices);
        (status, devices, CStr::from_ptr(explain(status)).to_string_lossy())
    };
    ensure!(status == 0, "no usable NVIDIA driver or GPU (CUDA error {status}: {message})");
    ensure!(devices > 0, "CUDA finds no GPU");
    ensure!(
        device < devices,
        "the option `device` is {device}, and CUDA's last GPU is {}",
        devices - 1
    );
    Ok(())
}

/// Loads a library for good: NVIDIA's keep state that outlives their callers.
pub fn open(path: &Path) -> Result<&'static Library> {
    // SAFETY: the library is NVIDIA's or the bridge, in a place that the user controls.
    let library = unsafe { Library::new(path) }.map_err(|failure| -> Error {
        let cause = failure.source().map_or(failure.to_string(), ToString::to_string);
        error!("cannot load {}: {cause}", path.display())
    })?;
    Ok(Box::leak(Box::new(library)))
}
