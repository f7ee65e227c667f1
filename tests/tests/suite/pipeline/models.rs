//! Real models through the pipeline, judged by ONNX Runtime.

use std::path::Path;

use assert_cmd::Command;
use tenon_tests::{Sandbox, printed, repository, tenon, tenon_binary, test_python, zoo_model};

use super::{Project, figure, rerun};

fn oracle(command: &str, first: &Path, second: &Path) -> f64 {
    let mut python = Command::new(test_python());
    python.arg(repository().join("tests/pipelines/oracle.py")).arg(command).args([first, second]);
    printed(&mut python).trim().parse().unwrap()
}

#[test]
#[ignore = "needs PyTorch and Python: run scripts/test"]
fn the_digits_network_halves_and_keeps_its_accuracy() {
    let (project, folder) = (Project(Sandbox::default()), repository().join("tests/pipelines"));
    printed(
        Command::new(repository().join("scripts/make-digits")).env("TENON_PROGRAM", tenon_binary()),
    );
    let run = || {
        printed(
            tenon()
                .arg("pipeline")
                .arg(folder.join("digits.toml"))
                .arg("--workspace")
                .arg(project.0.path("w")),
        );
        project.json("w/report.json")
    };
    let report = run();
    assert!(
        2. * figure(&report, "compile", "multiply_adds")
            <= figure(&report, "baseline", "multiply_adds")
    );
    let [before, after] = [folder.join("digits/model.onnx"), project.0.path("w/export/model.onnx")]
        .map(|model| oracle("accuracy", &model, &folder.join("digits/test.npz")));
    assert!(before > 0.97 && after >= before - 0.01, "{before} {after}");
    assert_eq!(rerun(&run()), "export");
}

#[test]
#[ignore = "needs the zoo and Python: run scripts/test"]
fn the_vision_models_halve_their_channels() {
    for name in ["resnet18", "resnet50", "mobilenetv2", "efficientnet_b0"] {
        let (project, case) = (Project(Sandbox::default()), zoo_model(name));
        let (model, data) = (case.join("model.onnx"), case.join("inputs.npz"));
        let report = project.run(&format!(
            "model = {model:?}; max_error = inf; [prune]; [dataset]; path = {data:?}"
        ));
        assert!(
            3. * figure(&report, "prune", "multiply_adds")
                < figure(&report, "baseline", "multiply_adds")
        );
        assert!(oracle("pruned", &case, &project.0.path("w")) < 1e-4, "{name}");
    }
}

#[test]
#[ignore = "needs the zoo and Python: run scripts/test"]
fn resnet50_is_quantised_no_worse_than_by_onnx_runtime() {
    let (project, case) = (Project(Sandbox::default()), zoo_model("resnet50"));
    oracle("photos", &case, &project.0.path(""));
    let model = case.join("model.onnx");
    project.run(&format!(
        "model = {model:?}; max_error = 1; [quantise]; [dataset]; path = 'calibration.npz'"
    ));
    let [ours, theirs] = [project.0.path("w/export"), zoo_model("resnet50_qdq")]
        .map(|folder| oracle("error", &folder.join("model.onnx"), &project.0.path("unseen.npz")));
    assert!(ours > 0. && ours <= theirs, "{ours} {theirs}");
}
