//! The part of the runtime's session that every later release keeps.

use std::path::Path;

use tenon_formats::{Access, FileError, Metadata, Model};
use tenon_ir::{Tensor, Type};
use tenon_manager::{Device, Need, Registry, Services};
use tenon_passes::PassContext;
use tenon_runtime::{BoundOutput, Choices, DeviceMemory, Result, SessionOptions};

/// A model with its backends. The first run with some input shapes plans for them; later ones
/// reuse the plan, and allocate no tensor memory. Several threads may run one session at once.
pub struct Session {
    inner: tenon_runtime::Session,
    metadata: Metadata,
}

impl Session {
    /// Opens an ONNX file, a text graph or a bundle, with the plugins that Tenon finds.
    pub fn load(path: impl AsRef<Path>, choices: &Choices) -> Result<Self> {
        let access = if choices.map_weights { Access::Shared } else { Access::Private };
        Self::load_with(choices, |registry| Model::open(path, access, registry))
    }

    /// Like [`load`](Self::load), for a model in memory, which cannot have external data.
    pub fn load_bytes(bytes: Vec<u8>, choices: &Choices) -> Result<Self> {
        Self::load_with(choices, |registry| Model::from_bytes(bytes, registry))
    }

    fn load_with(
        choices: &Choices,
        open: impl FnOnce(&Registry) -> Result<Model, FileError>,
    ) -> Result<Self> {
        let registry = Registry::discover(&choices.plugin_dirs)?;
        let registry = choices.device.into_iter().fold(registry, Registry::defaulting_to);
        let (model, services) = (open(&registry)?, Services::new(choices.threads));
        let mut passes = PassContext::default();
        passes.opt_level = choices.opt_level.unwrap_or(passes.opt_level);
        let plugins = (&registry, &services);
        let options = SessionOptions::for_model(choices, &model, passes, plugins, Need::Run)?;
        let inner = tenon_runtime::Session::new(model.graph, options)?;
        Ok(Self { inner, metadata: model.metadata })
    }

    /// The name and declared type of each input.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.inner.inputs()
    }

    /// The name and declared type of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.inner.outputs()
    }

    /// The backends in order of priority. `reference` follows them all.
    pub fn backends(&self) -> impl Iterator<Item = &str> {
        self.inner.backends().iter().map(|backend| backend.name())
    }

    /// The device that each of the [`backends`](Self::backends) computes on.
    pub fn devices(&self) -> impl Iterator<Item = Device> {
        self.inner.backends().iter().map(|backend| backend.device())
    }

    /// What the model says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The model's outputs, in order and under their names.
    pub fn run(&self, inputs: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<(String, Tensor)>> {
        self.inner.run(inputs)
    }

    /// Like [`run`](Self::run), but gives [`Error::Cancelled`](crate::Error::Cancelled) once
    /// `should_stop` says so. That is asked between regions, and in each turn of a loop.
    pub fn run_until(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Vec<(String, Tensor)>> {
        self.inner.run_until(inputs, should_stop)
    }

    /// Like [`run`](Self::run), but leaves some outputs in the tensors that they are bound to, and gives
    /// the others. After a failure the bound tensors may hold anything.
    ///
    /// ```
    /// use tenon::{BoundOutput, Choices, Session, Tensor};
    ///
    /// let model = "tenon 1 graph(x: f32[1], sum: f32[1]) opset 17 { next = Add(sum, x); return next }";
    /// let session = Session::load_bytes(model.into(), &Choices::default())?;
    ///
    /// let mut state = [BoundOutput::state("sum", "next", Tensor::new([1], &[0f32])?)];
    /// for x in [1f32, 2.] {
    ///     session.run_into(&[("x", Tensor::new([1], &[x])?)], &mut state)?;
    /// }
    /// assert_eq!(state[0].tensor.to_vec::<f32>()?, [3.]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_into(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        outputs: &mut [BoundOutput],
    ) -> Result<Vec<(String, Tensor)>> {
        self.inner.run_into(inputs, outputs, &|| false)
    }

    /// Is to [`run_into`](Self::run_into) what [`run_until`](Self::run_until) is to `run`.
    pub fn run_into_until(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        outputs: &mut [BoundOutput],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Vec<(String, Tensor)>> {
        self.inner.run_into(inputs, outputs, should_stop)
    }

    /// Like [`run_into_until`](Self::run_into_until), but the other outputs may be left on the devices
    /// that made them. Any run takes such tensors as inputs.
    pub fn run_on_devices(
        &self,
        inputs: &[(impl AsRef<str>, Tensor)],
        outputs: &mut [BoundOutput],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Vec<(String, Tensor)>> {
        self.inner.run_on_devices(inputs, outputs, should_stop)
    }

    /// The memory of each device that one of its backends works in.
    pub fn device_memories(&self) -> Result<Vec<DeviceMemory>> {
        let tables = self.inner.backends().iter().filter_map(|it| it.device_table().transpose());
        tables.map(|table| Ok(DeviceMemory::from(table?))).collect()
    }

    /// The warning that a run has logged because more than a tenth of its work was on `reference`. It
    /// names the operators and the reasons.
    pub fn slow_path(&self) -> Option<&str> {
        self.inner.slow_path()
    }
}
