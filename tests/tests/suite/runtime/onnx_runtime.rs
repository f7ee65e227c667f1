//! Models that ONNX's tests lack and exporters write, against ONNX Runtime's answers.

use assert_cmd::Command;
use tenon_tests::{Sandbox, libraries, repository, test_python};

/// Checks that every case which a script writes passes, on each backend that runs in process.
fn check_cases_of(script: &str) {
    let sandbox = Sandbox::default();
    let (script, cases) = (repository().join("tests").join(script), sandbox.path("cases"));
    Command::new(test_python()).arg(script).arg(&cases).assert().success();
    let all = format!("--at-least={}", cases.read_dir().unwrap().count());
    libraries();
    for backend in ["cpu", "dnnl", "reference"] {
        let mut check = Command::new(env!("CARGO_BIN_EXE_check-cases"));
        check.env("TENON_PLUGIN_PATH", repository().join("manifests"));
        check.arg(&cases).args([&all, "--opt-level=0,2", "--backends", backend]).assert().success();
    }
}

#[test]
#[ignore = "needs Python and oneDNN: run scripts/test"]
fn large_windows_empty_operands_extreme_bounds_and_scalars_with_axes() {
    check_cases_of("conformance/make_lenient_cases.py");
}

#[test]
#[ignore = "needs Python and oneDNN: run scripts/test"]
fn negative_and_zero_scales() {
    check_cases_of("quantization/make_signed_cases.py");
}
