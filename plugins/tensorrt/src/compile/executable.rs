//! Runs an engine on the tensors at a region's edge.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;

use tenon_plugin_api::abi::{DLDevice, DLTensor};
use tenon_plugin_api::sdk::{Executable, Input, KernelKind, Output, Run};
use tenon_plugin_api::{Result, ensure};

use super::bridge::{Binding, Context, Engine};
use crate::network::Network;

/// DLPack's `kDLCUDA`.
const CUDA: i32 = 2;

pub struct Runner {
    engine: Arc<Engine>,
    /// The engine's names for the inputs, and then for the outputs.
    names: Vec<CString>,
}

impl Runner {
    pub fn new(engine: Engine, network: &Network) -> Result<Self> {
        let names = network.inputs.iter().chain(&network.outputs).map(|name| CString::new(&**name));
        Ok(Self { engine: Arc::new(engine), names: names.collect::<Result<_, _>>()? })
    }
}

impl Executable for Runner {
    type Context = Context;

    fn context(&self) -> Result<Context> {
        Context::new(&self.engine)
    }

    fn run(&self, context: &mut Context, run: Run) -> Result<()> {
        let tensors =
            run.inputs.iter().map(Input::dlpack).chain(run.outputs.iter().map(Output::dlpack));
        let bindings = self.names.iter().zip(tensors).map(|(name, tensor)| bind(name, tensor));
        let bindings = bindings.collect::<Result<Vec<_>>>()?;
        run.profiler.time("engine", "", KernelKind::COMPUTE, || {
            // SAFETY: the host gives tensors of the types and shapes that the engine was built for.
            unsafe { context.run(&bindings, run.inputs.len(), run.stream) }
        })
    }
}

fn bind(name: &CString, tensor: &DLTensor) -> Result<Binding> {
    let is_on_gpu = tensor.device.device_type == CUDA;
    ensure!(is_on_gpu || tensor.device == DLDevice::CPU, "{name:?} is on {:?}", tensor.device);
    Ok(Binding { name: name.as_ptr(), data: tensor.data, is_on_gpu })
}
