//! The wheel and the archive that `scripts/package` writes, used outside the checkout.

use std::fs;

use assert_cmd::Command;
use tenon_tests::{Sandbox, benchmark_python, printed, repository, zoo_model};

#[test]
#[ignore = "needs the zoo, oneDNN and Python: run scripts/test"]
fn the_wheel_and_the_archive_work_alone() {
    let (sandbox, scripts) = (Sandbox::default(), repository().join("scripts"));
    let written = printed(sandbox.command(&scripts.join("package")).arg(".").env("PROFILE", "dev"));
    let file = |suffix| sandbox.path(written.lines().find(|it| it.ends_with(suffix)).unwrap());
    let case = zoo_model("resnet50");

    fs::create_dir(sandbox.path("unpacked")).unwrap();
    let unpack = ["--strip-components=1", "-C", "unpacked", "-xf"];
    printed(sandbox.command("tar".as_ref()).args(unpack).arg(file(".tar.gz")));
    for backend in ["--backends=cpu", "--backends=dnnl"] {
        let mut verify = Command::new(sandbox.path("unpacked/tenon"));
        verify.env_remove("TENON_PLUGIN_PATH").current_dir(&case);
        let files = ["model.onnx", "--inputs=inputs.npz", "--expected=expected.npz"];
        printed(verify.args(["verify", "--strict", backend]).args(files));
    }

    assert!(sandbox.path("unpacked/libtenon_provider.so").is_file());

    let python = benchmark_python();
    let install = ["-m", "pip", "install", "--no-deps", "--no-index", "--target=site"];
    printed(sandbox.command(&python).args(install).arg(file(".whl")));
    sandbox.write("plugins/remote.toml", include_str!("../../plugins/remote/remote.toml"));
    sandbox.link_library("tenon_test_remote");
    let mut pytest = Command::new(python);
    pytest.env_remove("TENON_PLUGIN_PATH").env("PYTHONPATH", sandbox.path("site"));
    pytest.env("TENON_TEST_CASE", case).current_dir(sandbox.path(""));
    pytest.env("TENON_TEST_REMOTE", sandbox.path("plugins"));
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]);
    printed(pytest.arg(repository().join("tests/python")));
}
