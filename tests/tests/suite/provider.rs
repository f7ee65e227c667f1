//! The execution provider inside stock ONNX Runtime. The tests themselves are in `tests/provider`.

use assert_cmd::Command;
use tenon_tests::{Sandbox, benchmark_python, in_target, library, printed};
use tenon_tests::{repository, test_python, zoo_model};

#[test]
#[ignore = "needs the zoo, oneDNN and Python: run scripts/test"]
fn onnx_runtime_runs_on_the_provider() {
    let (sandbox, tests) = (Sandbox::with_faulty(), repository().join("tests/provider"));
    let mut fetch = Command::new(tests.join("fetch-onnxruntime"));
    let oldest = printed(fetch.arg(in_target("tmp")).arg(test_python()));

    let mut pytest = Command::new(benchmark_python());
    pytest.env("TENON_TEST_PROVIDER", library("tenon_provider"));
    pytest.env("TENON_TEST_ONNXRUNTIME", oldest.trim());
    pytest.env("TENON_TEST_FAULTY", sandbox.path("plugins"));
    pytest.env("TENON_PLUGIN_PATH", repository().join("manifests"));
    pytest.env("TENON_ZOO", zoo_model("resnet18").with_file_name(""));
    printed(pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).arg(tests));
}
