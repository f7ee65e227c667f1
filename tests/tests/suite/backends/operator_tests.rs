//! One suite for every backend in `manifests/`: it declines a case, or is right.

use std::path::Path;

use assert_cmd::Command;
use tenon_manager::{Isolation, Kind, Need, Services};
use tenon_tests::{Sandbox, bundled_registry, nodes_on, operator_cases, repository, test_python};

/// How many cases a backend in a worker is given. One in the process is quick, and gets them all.
const SAMPLE: usize = 100;

struct Candidate {
    name: String,
    in_worker: bool,
}

/// The backends that must run on this machine: all, but `tensorrt` only with NVIDIA's driver.
fn backends() -> Vec<Candidate> {
    let (registry, mut backends) = (bundled_registry(), Vec::new());
    for plugin in registry.plugins() {
        let (name, manifest) = (plugin.name().to_string(), plugin.manifest().unwrap());
        if manifest.plugin.kind != Kind::Backend {
            continue;
        }
        let names = std::slice::from_ref(&name);
        let in_worker = manifest.backend.isolation == Isolation::Worker;
        match registry.backends(Some(names), &[], &Services::new(1), Need::Run) {
            Ok(_) => backends.push(Candidate { name, in_worker }),
            Err(error) => {
                let is_excused = name == "tensorrt" && !Path::new("/dev/nvidiactl").exists();
                assert!(is_excused && error.to_string().contains("GPU"), "{name}: {error}");
                tenon_tests::note(&format!("with no GPU, `{name}` is not tested"));
            }
        }
    }
    backends
}

/// Gives the cases to each backend alone. A backend in a worker stands for a whole framework, and
/// must pass most. Any other must pass as many as `floors` says, and run at least one node.
fn check(cases: &Path, floors: &[(&str, usize)]) {
    for Candidate { name, in_worker } in backends() {
        let mut runner = Command::new(env!("CARGO_BIN_EXE_check-cases"));
        runner.env("TENON_PLUGIN_PATH", repository().join("manifests")).arg(cases);
        runner.args(["--strict", "--seed=4", "--backends", &name]);
        if in_worker {
            runner.args([format!("--sample={SAMPLE}"), format!("--at-least={}", SAMPLE * 2 / 3)]);
        } else if let Some((_, floor)) = floors.iter().find(|(own, _)| *own == name) {
            runner.arg(format!("--at-least={floor}"));
        }
        let checked = runner.assert().success();
        let report = String::from_utf8_lossy(&checked.get_output().stdout);
        let failure = report.lines().find(|line| line.contains("` failed in `"));
        assert_eq!(failure, None, "`{name}` accepted a case and then failed");
        assert!(nodes_on(&name, &report) > 0, "`{name}` declined everything:\n{report}");
    }
}

#[test]
#[ignore = "needs Python and every runtime: run scripts/test"]
fn the_operator_tests_are_declined_or_right() {
    check(operator_cases(), &[("cpu", 1100), ("dnnl", 660)]);
}

#[test]
#[ignore = "needs Python and every runtime: run scripts/test"]
fn the_edge_cases_are_declined_or_right() {
    let sandbox = Sandbox::default();
    let script = repository().join("tests/conformance/make_edge_cases.py");
    Command::new(test_python()).arg(script).arg(sandbox.path("cases")).assert().success();
    check(&sandbox.path("cases"), &[("cpu", 410), ("dnnl", 200)]);
}
