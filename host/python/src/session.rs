//! Runs a model without holding the GIL.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tenon::{Choices, Device, Dim, Rule, Tensor, Type};

use crate::arrays::{Input, Output, bind, borrow, give};
use crate::devices::{DeviceTensor, remember};
use crate::errors::{InvalidArgument, raise};

/// How often a run takes the GIL to let Python handle a signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A model's contents, or its file.
#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// The attributes of `Settings`, in `tenon/options.py`.
#[derive(FromPyObject)]
struct Settings {
    backends: Option<Vec<String>>,
    place: Vec<String>,
    options: Vec<String>,
    strict: bool,
    precision: Option<String>,
    tune: Option<f64>,
    threads: usize,
    opt_level: Option<u8>,
    plugin_dirs: Vec<PathBuf>,
    map_weights: bool,
    trust_bundle: bool,
    processor_only: bool,
}

impl Settings {
    fn choices(self) -> Result<Choices, Box<dyn std::error::Error>> {
        let mut choices = Choices::default();
        choices.rules = self.place.iter().map(|it| it.parse::<Rule>()).collect::<Result<_, _>>()?;
        choices.tune = self.tune.map(Duration::try_from_secs_f64).transpose()?;
        (choices.backends, choices.options) = (self.backends, self.options);
        (choices.strict, choices.precision) = (self.strict, self.precision);
        (choices.threads, choices.opt_level) = (self.threads, self.opt_level);
        choices.plugin_dirs = self.plugin_dirs;
        (choices.map_weights, choices.trust_bundle) = (self.map_weights, self.trust_bundle);
        choices.device = self.processor_only.then_some(Device::Cpu);
        Ok(choices)
    }
}

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Free(Option<String>),
}

/// An input's or output's name, and as much of its element type and shape as the model declares.
type Port = (String, Option<&'static str>, Option<Vec<Size>>);

fn port((name, ty): (&str, &Type)) -> Port {
    let size = |dim| match dim {
        Dim::Size(size) => Size::Fixed(size),
        Dim::Free(name) => Size::Free((!name.is_empty()).then(|| name.to_string())),
    };
    let shape = ty.dims().map(|dims| dims.into_iter().map(size).collect());
    (name.into(), ty.dtype().map(|dtype| dtype.name()), shape)
}

/// The fields of `ModelMetadata`, in `tenon/session.py`.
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

#[pyclass(frozen, module = "tenon._native")]
pub struct Session(tenon::Session);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, source: Source, settings: Settings) -> PyResult<Self> {
        let choices = settings.choices().map_err(|it| InvalidArgument::new_err(it.to_string()))?;
        let load = || match &source {
            Source::Bytes(bytes) => tenon::Session::load_bytes(bytes.to_vec(), &choices),
            Source::Path(path) => tenon::Session::load(path, &choices),
        };
        let session = py.detach(load).map_err(raise)?;
        remember(session.device_memories().map_err(raise)?);
        Ok(Self(session))
    }

    fn inputs(&self) -> Vec<Port> {
        self.0.inputs().map(port).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.0.outputs().map(port).collect()
    }

    fn backends(&self) -> Vec<&str> {
        self.0.backends().collect()
    }

    /// The backends that compute on another device than the processor.
    fn accelerated(&self) -> Vec<&str> {
        let backends = self.0.backends().zip(self.0.devices());
        backends.filter(|&(_, device)| device != Device::Cpu).map(|(name, _)| name).collect()
    }

    fn metadata(&self) -> ModelMetadata<'_> {
        let metadata = self.0.metadata();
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
        self.0.slow_path()
    }

    /// The outputs at the `wanted` positions.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Input<'py>>,
        wanted: Vec<usize>,
    ) -> PyResult<Vec<Output>> {
        let inputs = inputs.into_iter().map(borrow).collect::<PyResult<Vec<_>>>()?;
        let outputs = interruptibly(py, |should_stop| self.0.run_until(&inputs, should_stop))?;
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
    ) -> PyResult<BTreeMap<String, Placed>> {
        let inputs = inputs.into_iter().map(borrow).collect::<PyResult<Vec<_>>>()?;
        let mut bound = bound.into_iter().map(bind).collect::<PyResult<Vec<_>>>()?;
        let mut outputs = interruptibly(py, |should_stop| {
            self.0.run_on_devices(&inputs, &mut bound, should_stop)
        })?;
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

/// Runs without the GIL, and stops for a signal whose handler raises.
fn interruptibly<T: Send>(
    py: Python,
    run: impl FnOnce(&dyn Fn() -> bool) -> tenon::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let (asked, raised) = (Cell::new(Instant::now()), RefCell::new(None));
        let should_stop = || {
            if asked.get().elapsed() > SIGNAL_INTERVAL {
                raised.replace(Python::attach(|py| py.check_signals()).err());
                asked.set(Instant::now());
            }
            raised.borrow().is_some()
        };
        run(&should_stop).map_err(|error| raised.take().unwrap_or_else(|| raise(error)))
    })
}
