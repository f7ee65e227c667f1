//! Describes a model, and runs it without holding the GIL.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyList;
use tenon::{BoundOutput, Device, DeviceMemory, Dim, Metadata, Tensor, Type};
use tenon_formats::{Interface, NamedTensors};
use tenon_ir::ResidentTensor;
use tenon_passes::output_types;

use crate::arrays::{Input, Output, bind, borrow, give};
use crate::control::{Kernel, StopFlag, interruptibly};
use crate::devices::{DeviceTensor, remember};
use crate::errors::raise;
use crate::opening::{Settings, Source};
use crate::overriding::Overriding;

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Free(Option<String>),
}

/// An input's or output's name, and as much of its element type and shape as is known.
type Port = (String, Option<&'static str>, Option<Vec<Size>>);

/// The fields of `ModelMetadata`, in `tenon/descriptions.py`.
#[derive(IntoPyObject)]
struct ModelMetadata<'a> {
    producer_name: &'a str,
    domain: &'a str,
    version: i64,
    description: &'a str,
    custom_metadata_map: BTreeMap<&'a str, &'a str>,
    graph_name: &'a str,
    graph_description: &'a str,
}

/// An output where the run has left it.
#[derive(IntoPyObject)]
enum Placed {
    InMainMemory(Output),
    OnDevice((&'static str, Vec<usize>, DeviceTensor)),
}

/// A run's flag to stop at, and the list that is to receive its kernels' times.
type Controls<'py> = (Option<Bound<'py, StopFlag>>, Option<Bound<'py, PyList>>);

#[pyclass(frozen, module = "tenon._native")]
pub struct Session {
    usual: tenon_runtime::Session,
    overriding: Overriding,
    interface: Interface,
    metadata: Metadata,
}

#[pymethods]
impl Session {
    /// With `optimized`, it also writes the simplified model to that file.
    #[new]
    fn new(
        py: Python,
        source: Source,
        settings: Settings,
        initializers: Vec<Input>,
        optimized: Option<PathBuf>,
    ) -> PyResult<Self> {
        let initializers = initializers.into_iter().map(borrow).collect::<PyResult<_>>()?;
        py.detach(|| {
            let (model, options) = settings.open(&source, initializers)?;
            let tables =
                options.policy.backends.iter().filter_map(|it| it.device_table().transpose());
            let memories = tables.map(|table| table.map(DeviceMemory::from).map_err(raise));
            remember(memories.collect::<PyResult<_>>()?);
            if let Some(path) = optimized {
                settings
                    .save_optimized((&source, &model), &options.passes, &path)
                    .map_err(raise)?;
            }
            Ok(Self {
                usual: tenon_runtime::Session::new(model.graph, options.clone()).map_err(raise)?,
                overriding: Overriding::new(model.interface.overridable.clone(), options),
                interface: model.interface,
                metadata: model.metadata,
            })
        })
    }

    fn inputs(&self) -> Vec<Port> {
        self.usual.inputs().map(|(name, ty)| self.port(name, ty)).collect()
    }

    fn overridable(&self) -> Vec<Port> {
        self.overriding.declared.iter().map(|(name, ty)| self.port(name, ty)).collect()
    }

    fn output_names(&self) -> Vec<&str> {
        self.usual.outputs().map(|(name, _)| name).collect()
    }

    /// The outputs, with what can be inferred of the shapes that the model leaves undeclared.
    fn outputs(&self, py: Python) -> Vec<Port> {
        let types = py.detach(|| output_types(self.usual.graph()));
        self.usual.outputs().zip(types).map(|((name, _), ty)| self.port(name, &ty)).collect()
    }

    fn backends(&self) -> Vec<&str> {
        self.usual.backends().iter().map(|backend| backend.name()).collect()
    }

    /// The backends that compute on another device than the processor.
    fn accelerated(&self) -> Vec<&str> {
        let backends = self.usual.backends().iter();
        backends.filter(|it| it.device() != Device::Cpu).map(|it| it.name()).collect()
    }

    fn metadata(&self) -> ModelMetadata<'_> {
        let metadata = &self.metadata;
        let properties = metadata.model.properties.iter();
        ModelMetadata {
            producer_name: &metadata.producer_name,
            domain: &metadata.domain,
            version: metadata.version,
            description: &metadata.model.description,
            custom_metadata_map: properties.map(|(key, value)| (&**key, &**value)).collect(),
            graph_name: &metadata.graph_name,
            graph_description: &metadata.graph.description,
        }
    }

    fn slow_path(&self) -> Option<&str> {
        self.usual.slow_path()
    }

    /// The outputs at the `wanted` positions.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Input<'py>>,
        wanted: Vec<usize>,
        controls: Controls<'py>,
    ) -> PyResult<Vec<Output>> {
        let outputs = self.compute(py, inputs, None, controls)?;
        let chosen: Vec<_> = wanted.into_iter().map(|index| outputs[index].1.clone()).collect();
        drop(outputs);
        chosen.into_iter().map(give).collect()
    }

    /// Leaves some outputs in arrays, and gives those of the others that are `wanted`.
    fn run_into<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Input<'py>>,
        bound: Vec<(Input<'py>, Option<String>)>,
        wanted: Vec<String>,
        controls: Controls<'py>,
    ) -> PyResult<BTreeMap<String, Placed>> {
        let mut bound = bound.into_iter().map(bind).collect::<PyResult<Vec<_>>>()?;
        let mut outputs = self.compute(py, inputs, Some(&mut bound), controls)?;
        outputs.retain(|(name, _)| wanted.contains(name));
        let place = |tensor: Tensor| match tensor.device_bytes() {
            Some(_) => Ok(Placed::OnDevice((
                tensor.dtype().name(),
                tensor.shape().into(),
                DeviceTensor(tensor),
            ))),
            None => give(tensor).map(Placed::InMainMemory),
        };
        outputs.into_iter().map(|(name, tensor)| Ok((name, place(tensor)?))).collect()
    }
}

impl Session {
    fn port(&self, name: &str, ty: &Type) -> Port {
        let size = |dim| match dim {
            Dim::Size(size) => Size::Fixed(size),
            Dim::Free(name) => Size::Free((!name.is_empty()).then(|| name.to_string())),
        };
        let shape = self.interface.dims(name, ty).map(|dims| dims.into_iter().map(size).collect());
        (name.into(), ty.dtype().map(|dtype| dtype.name()), shape)
    }

    /// One run. Without `bound` outputs, its results are in main memory.
    fn compute(
        &self,
        py: Python,
        inputs: Vec<Input>,
        bound: Option<&mut [BoundOutput]>,
        (flag, kernels): Controls,
    ) -> PyResult<NamedTensors> {
        let mut inputs = inputs.into_iter().map(borrow).collect::<PyResult<NamedTensors>>()?;
        let (flag, is_timed) = (flag.as_ref().map(Bound::get), kernels.is_some());
        let (outputs, timings) = interruptibly(py, flag, |should_stop| {
            let states = bound.iter().flat_map(|it| &**it).filter_map(|it| it.input.as_deref());
            let given = Vec::from_iter(inputs.iter().map(|(name, _)| &**name).chain(states));
            let variant = self.overriding.variant(&self.usual, &given)?;
            if let Some(defaults) = variant.as_ref().map(|it| it.defaults_besides(&given)) {
                inputs.extend(defaults);
            }
            let session = variant.as_ref().map_or(&self.usual, |variant| &variant.session);
            let timings = is_timed.then(RefCell::default);
            let outputs = match bound {
                Some(bound) => {
                    session.run_bound_timing(&inputs, bound, should_stop, timings.as_ref())
                }
                None => session.run_timing(&inputs, should_stop, timings.as_ref()),
            };
            Ok((outputs?, timings.unwrap_or_default().into_inner()))
        })?;
        if let Some(kernels) = kernels {
            timings.into_iter().try_for_each(|timing| kernels.append(Kernel::from(timing)))?;
        }
        Ok(outputs)
    }
}
