//! `tenon._native`: a session for Python. `tenon/_native.pyi` gives its types.

mod arrays;
mod errors;
mod session;

use std::path::PathBuf;

use pyo3::prelude::*;
use tenon_cpu as _;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Names the package's own `tenon` program, and sends warnings to standard error. That of a slow
/// path becomes one of Python's.
#[pyfunction]
fn start(program: PathBuf) {
    tenon_manager::set_program(program);
    let shown =
        Targets::new().with_default(Level::WARN).with_target(tenon::SLOW_PATH, LevelFilter::OFF);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time();
    log.finish().with(shown).try_init().ok();
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(start, module)?)
}
