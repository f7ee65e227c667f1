//! The backends that write Python: `torch`, `relax` and `tensorflow`.

mod emit;
mod worker;
mod zoo;

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use tenon::Tensor;
use tenon_formats::read_npz;
use tenon_manager::{Home, Need, Services};
use tenon_partition::Policy;
use tenon_runtime::SessionOptions;
use tenon_tests::{bundled_registry, tenon};
use tenon_tools::compare;

const BACKENDS: [&str; 3] = ["torch", "relax", "tensorflow"];

type Named = Vec<(String, Tensor)>;

/// The virtual environment that `tenon setup` has made for a backend.
fn environment(backend: &str) -> PathBuf {
    Home::from_env().unwrap().runtimes().join(backend)
}

/// That environment's Python, in the folder of an emitted project.
fn python(backend: &str, project: &Path) -> Command {
    let mut command = Command::new(environment(backend).join("bin/python"));
    command.current_dir(project);
    command
}

/// A session's options for these backends, with no fallback.
fn strictly(names: &[&str], options: &[String], threads: usize) -> SessionOptions {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    let services = Services::new(threads);
    let backends =
        bundled_registry().backends(Some(&names), options, &services, Need::Run).unwrap();
    let policy = Policy { backends, strict: true, ..Policy::default() };
    SessionOptions { policy, ..SessionOptions::default() }
}

/// The command that emits a model into `project`.
fn emit(model: &Path, backend: &str, project: &Path) -> Command {
    let mut command = tenon();
    command.arg("emit").arg(model).args(["--backend", backend, "--out"]).arg(project);
    command
}

/// Runs an emitted project from its command line.
fn run_project(backend: &str, project: &Path, inputs: &Path) -> Named {
    python(backend, project).arg("model.py").arg(inputs).arg("out.npz").assert().success();
    read_npz(project.join("out.npz")).unwrap()
}

#[track_caller]
fn assert_close(backend: &str, outputs: &Named, expected: &Named) {
    let names = |named: &Named| named.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    assert_eq!(names(outputs), names(expected), "{backend}");
    for ((name, got), (_, expected)) in outputs.iter().zip(expected) {
        let difference = compare(got, expected);
        assert!(difference.is_within(None), "{backend}: `{name}` {difference}");
    }
}
