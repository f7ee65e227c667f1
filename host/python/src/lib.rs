//! `tenon._native`: a session for Python. `tenon/_native.pyi` gives its types.

mod arrays;
mod errors;
mod session;

use std::path::PathBuf;

use pyo3::prelude::*;
use tenon_cpu as _;

/// Names the package's own `tenon` program, and sends warnings to standard error.
#[pyfunction]
fn start(program: PathBuf) {
    tenon_manager::set_program(program);
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    log.with_writer(std::io::stderr).without_time().try_init().ok();
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(start, module)?)
}
