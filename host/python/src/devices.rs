//! Tensors on devices, for `tenon/devices.py`.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tenon::{DLDevice, DeviceMemory, Tensor, TensorType};
use tenon_ir::ResidentTensor;
use tenon_manager::{Device, Need, Plugin, Registry, Services};

use crate::arrays::{Input, Output, borrow, dtype_named, give};
use crate::errors::{InvalidArgument, raise};

/// The devices that have been found, or that a session has used.
static KNOWN: Mutex<Vec<DeviceMemory>> = Mutex::new(Vec::new());

/// Notes how some devices are reached, unless that is known.
pub fn remember(memories: Vec<DeviceMemory>) {
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    for memory in memories {
        if known.iter().all(|it| it.location() != memory.location()) {
            known.push(memory);
        }
    }
}

/// A device's memory, through a backend that works there. An option `device` chooses among its devices.
fn reach((device_type, device_id): (i32, i32)) -> PyResult<DeviceMemory> {
    let wanted = DLDevice { device_type, device_id };
    let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner).clone();
    if let Some(memory) = known.into_iter().find(|it| it.location() == wanted) {
        return Ok(memory);
    }
    let (registry, mut reasons) = (Registry::discover(&[]).map_err(raise)?, String::new());
    let open = |plugin: &Plugin| {
        let manifest = plugin.manifest().ok().filter(|it| it.backend.device != Device::Cpu)?;
        let option = manifest
            .options
            .contains_key("device")
            .then(|| format!("{}.device={device_id}", plugin.name()));
        let backend = plugin.backend(option.as_slice(), &Services::new(0), Need::Run);
        let table = backend
            .and_then(|it| it.device_table())
            .inspect_err(|why| reasons += &format!("; {why}"));
        table.ok()?.filter(|table| table.location() == wanted).map(DeviceMemory::from)
    };
    let found = registry.plugins().iter().filter(|it| it.shadowed_by().is_none()).find_map(open);
    remember(Vec::from_iter(found.clone()));
    found.ok_or_else(|| InvalidArgument::new_err(format!("no backend works on {wanted}{reasons}")))
}

/// A dense tensor on a device.
#[pyclass(frozen, module = "tenon._native")]
pub struct DeviceTensor(pub Tensor);

#[pymethods]
impl DeviceTensor {
    /// A copy of a tensor, wherever that is.
    #[staticmethod]
    fn upload(py: Python, tensor: Input, device: (i32, i32)) -> PyResult<Self> {
        let (_, tensor) = borrow(tensor)?;
        py.detach(|| reach(device)?.upload(&tensor).map(Self).map_err(raise))
    }

    /// The tensor at an address, which `owner` or the caller keeps alive.
    #[staticmethod]
    #[allow(unsafe_code)]
    fn at(
        dtype: &str,
        shape: Vec<usize>,
        device: (i32, i32),
        address: usize,
        owner: Py<PyAny>,
    ) -> PyResult<Self> {
        let ty = TensorType::new(dtype_named(dtype)?, shape);
        // SAFETY: as in any library that takes an address from Python, the caller vouches for it.
        unsafe { reach(device)?.borrow(ty, address, owner) }.map(Self).map_err(raise)
    }

    /// The type and the number of its device, and its address there.
    fn location(&self) -> ((i32, i32), usize) {
        let (DLDevice { device_type, device_id }, address) = self.0.location();
        ((device_type, device_id), address)
    }

    fn download(&self, py: Python) -> PyResult<Output> {
        give(py.detach(|| self.0.to_main_memory()).map_err(raise)?)
    }

    /// Overwrites it with a tensor of its size.
    fn write(&self, py: Python, tensor: Input) -> PyResult<()> {
        let (memory, (_, tensor)) =
            (self.0.device_bytes().expect("it is on a device"), borrow(tensor)?);
        py.detach(|| memory.write(&tensor)).map_err(raise)
    }
}
