//! `tenon._native`: a session for Python. `tenon/_native.pyi` gives its types.

mod arrays;
mod control;
mod devices;
mod dlpack;
mod errors;
mod opening;
mod overriding;
mod session;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use pyo3::prelude::*;
use tenon_cpu as _;
use tenon_manager::{Device, Kind, Plugin, Registry};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Names the package's own `tenon` program and the environment's plugins, and sends warnings to standard error. That of a slow
/// path becomes one of Python's.
#[pyfunction]
fn start(program: PathBuf, plugin_folders: Vec<PathBuf>) {
    tenon_manager::set_environment_folders(plugin_folders);
    tenon_manager::set_program(program);
    let shown =
        Targets::new().with_default(Level::WARN).with_target(tenon::SLOW_PATH, LevelFilter::OFF);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time();
    log.finish().with(shown).try_init().ok();
}

/// Each backend in order of priority, and whether it is an accelerator that is used by default. With
/// `must_run`, those that cannot run here are left out.
#[pyfunction]
fn backends(
    py: Python,
    plugin_dirs: Vec<PathBuf>,
    must_run: bool,
) -> PyResult<Vec<(String, bool)>> {
    let registry = Registry::discover(&plugin_dirs).map_err(errors::raise)?;
    let describe = |plugin: &Plugin| {
        let manifest = plugin.manifest().ok().filter(|it| it.plugin.kind == Kind::Backend)?;
        let leads = manifest.is_default_backend() && manifest.backend.device != Device::Cpu;
        (plugin.shadowed_by().is_none() && (!must_run || plugin.probe().is_ok()))
            .then(|| (Reverse(manifest.backend.priority), plugin.name().to_string(), leads))
    };
    let found = py.detach(|| BTreeSet::from_iter(registry.plugins().iter().filter_map(describe)));
    Ok(found.into_iter().map(|(_, name, leads)| (name, leads)).collect())
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_class::<control::StopFlag>()?;
    module.add_class::<devices::DeviceTensor>()?;
    module.add_function(wrap_pyfunction!(dlpack::to_capsule, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::read_capsule, module)?)?;
    module.add_function(wrap_pyfunction!(backends, module)?)?;
    module.add_function(wrap_pyfunction!(start, module)?)
}
