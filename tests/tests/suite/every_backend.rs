//! One suite for every backend in `manifests/`: it declines a case, or is right.

use std::path::Path;

use assert_cmd::Command;
use tenon::plugins::{Isolation, Kind, Need, Services};
use tenon_tests::{Sandbox, bundled_registry, operator_cases, repository, test_python};

const SAMPLE: usize = 100;

/// The backends that can run on this machine, each with the least number of the sampled cases
/// that it must take. A backend in a worker stands for a whole framework, and takes most.
fn backends() -> Vec<(String, usize)> {
    let (registry, mut backends) = (bundled_registry(), Vec::new());
    for plugin in registry.plugins() {
        let (name, manifest) = (plugin.name().to_string(), plugin.manifest().unwrap());
        if manifest.plugin.kind != Kind::Backend {
            continue;
        }
        let least =
            if manifest.backend.isolation == Isolation::Worker { SAMPLE * 2 / 3 } else { 0 };
        let names = std::slice::from_ref(&name);
        match registry.backends(Some(names), &[], &Services::new(1), Need::Run) {
            Ok(_) => backends.push((name, least)),
            Err(error) => assert!(error.to_string().contains("GPU"), "{error}"),
        }
    }
    backends
}

fn check_sample(cases: &Path) {
    for (backend, least) in backends() {
        let mut runner = Command::new(env!("CARGO_BIN_EXE_check-cases"));
        runner.env("TENON_PLUGIN_PATH", repository().join("manifests")).arg(cases);
        runner.args(["--strict", "--seed=4", "--backends", &backend]);
        runner.args([format!("--sample={SAMPLE}"), format!("--at-least={least}")]);
        let checked = runner.assert().success();
        let report = String::from_utf8_lossy(&checked.get_output().stdout);
        let failure = report.lines().find(|line| line.contains("` failed in `"));
        assert_eq!(failure, None, "`{backend}` accepted a case and then failed");
    }
}

#[test]
#[ignore = "needs Python and every runtime: run scripts/test"]
fn a_sample_of_the_operator_tests_is_declined_or_right() {
    check_sample(operator_cases());
}

#[test]
#[ignore = "needs Python and every runtime: run scripts/test"]
fn a_sample_of_the_edge_cases_is_declined_or_right() {
    let sandbox = Sandbox::default();
    let script = repository().join("tests/conformance/make_edge_cases.py");
    Command::new(test_python()).arg(script).arg(sandbox.path("cases")).assert().success();
    check_sample(&sandbox.path("cases"));
}
