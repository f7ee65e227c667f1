//! Runs an engine on the tensors at a region's edge.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_plugin_api::abi::{DLDevice, DLTensor};
use tenon_plugin_api::sdk::{Executable, Input, KernelKind, Output, Run};
use tenon_plugin_api::{Result, ensure, error};

use super::Loaded;
use super::bridge::{Binding, Dims};
use super::contexts::Contexts;
use crate::network::Network;

/// A region's engine. Clones share it, and all go on to one that [replaces](Self::replace) it.
#[derive(Clone)]
pub struct Runner(Arc<Shared>);

struct Shared {
    /// The engine's names for the inputs, and then for the outputs.
    names: Vec<CString>,
    contexts: Mutex<Arc<Contexts>>,
    /// The bytes of a new engine, until the host has taken them.
    unsaved: Mutex<Option<Vec<u8>>>,
}

impl Runner {
    pub fn new(Loaded { contexts, unsaved, .. }: Loaded, network: &Network) -> Result<Self> {
        let names = network.inputs.iter().map(|input| &input.name).chain(&network.outputs);
        let names = names.map(|name| CString::new(&**name)).collect::<Result<_, _>>()?;
        let (contexts, unsaved) = (Mutex::new(Arc::new(contexts)), Mutex::new(unsaved));
        Ok(Self(Arc::new(Shared { names, contexts, unsaved })))
    }

    /// Puts an engine for more sizes in the place of this one, which frees its weights.
    pub fn replace(&self, Loaded { contexts, unsaved, .. }: Loaded) {
        *lock(&self.0.contexts) = Arc::new(contexts);
        *lock(&self.0.unsaved) = unsaved;
    }

    pub fn take_unsaved(&self) -> Option<Vec<u8>> {
        lock(&self.0.unsaved).take()
    }
}

impl Executable for Runner {
    /// The host has contexts for each size, and TensorRT's are too large for that.
    type Context = ();

    fn context(&self) -> Result<()> {
        Ok(())
    }

    fn run(&self, _: &mut (), run: Run) -> Result<()> {
        let contexts = lock(&self.0.contexts).clone();
        let gpu = super::memory::gpu(contexts.engine.device());
        let tensors =
            run.inputs.iter().map(Input::dlpack).chain(run.outputs.iter().map(Output::dlpack));
        let bindings = self.0.names.iter().zip(tensors).map(|(name, it)| bind(name, it, gpu));
        let bindings = bindings.collect::<Result<Vec<_>>>()?;
        run.profiler.time("engine", "", KernelKind::COMPUTE, || {
            // SAFETY: the host gives tensors of the types that the engine was built for.
            contexts.with(|context| unsafe { context.run(&bindings, run.inputs.len(), run.stream) })
        })
    }

    fn save(&self) -> Result<Vec<u8>> {
        self.take_unsaved().ok_or_else(|| error!("this engine has been saved already"))
    }
}

fn bind(name: &CString, tensor: &DLTensor, gpu: DLDevice) -> Result<Binding> {
    let (device, is_on_gpu) = (tensor.device, tensor.device.device_type == gpu.device_type);
    ensure!(is_on_gpu || device == DLDevice::CPU, "{name:?} is on {device}");
    ensure!(
        !is_on_gpu || device == gpu,
        "{name:?} is on GPU {}, and the engine on GPU {}",
        device.device_id,
        gpu.device_id
    );
    // SAFETY: the host gives `ndim` sizes.
    let sizes = unsafe { slice::from_raw_parts(tensor.shape, tensor.ndim as usize) };
    let mut shape = Dims { rank: tensor.ndim, sizes: Default::default() };
    shape.sizes[..sizes.len()].copy_from_slice(sizes);
    let data = tensor.data.wrapping_byte_add(tensor.byte_offset as usize);
    Ok(Binding { name: name.as_ptr(), data, is_on_gpu, shape })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
