//! One model with custom operators between convolutions, against NumPy's answer on every backend.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;
use tenon_formats::read_npz;
use tenon_manager::Home;
use tenon_tests::{Sandbox, benchmark_python, custom_text, repository, tenon, test_python};
use tenon_tools::compare;

/// A folder with `model.onnx`, `inputs.npz` and `expected.npz`.
struct Case(Sandbox);

impl Case {
    fn new() -> Self {
        let case = Self(Sandbox::default());
        case.0.command(&test_python()).arg(fixture("make_model.py")).arg(".").assert().success();
        case
    }

    fn tenon(&self, arguments: &str) -> Vec<u8> {
        let mut command = tenon();
        command.current_dir(self.0.path("")).args(arguments.split(' '));
        command.assert().success().get_output().stdout.clone()
    }

    /// Each region's backend and number of custom operators.
    fn regions(&self, options: &str) -> Vec<(String, usize)> {
        let report = self.tenon(&format!("explain model.onnx --json {options}"));
        let report: Value = serde_json::from_slice(&report).unwrap();
        let region = |region: &Value| {
            let backend = region["backend"].as_str().unwrap().into();
            (backend, region["ops"].to_string().matches("tenon.example::").count())
        };
        report["regions"].as_array().unwrap().iter().map(region).collect()
    }

    fn check_run(&self, model: &str, options: &str) {
        self.tenon(&format!("run {model} --inputs inputs.npz --outputs out.npz {options}"));
        self.check_outputs();
    }

    fn check_outputs(&self) {
        let [got, expected] =
            ["out.npz", "expected.npz"].map(|f| read_npz(self.0.path(f)).unwrap());
        assert_eq!(got.len(), expected.len());
        for ((_, got), (name, expected)) in got.iter().zip(&expected) {
            let difference = compare(got, expected);
            assert!(difference.is_within(None), "`{name}` {difference}");
        }
        fs::remove_file(self.0.path("out.npz")).unwrap();
    }

    /// Runs the model in one region of a Python backend, and from a project that has been moved.
    fn check_python(&self, backend: &str) {
        assert_eq!(self.regions(&format!("--backends {backend}")), [(backend.into(), 4)]);
        self.check_run("model.onnx", &format!("--backends {backend} --strict"));
        self.tenon(&format!("emit model.onnx --backend {backend} --out emitted"));
        fs::rename(self.0.path("emitted"), self.0.path("project")).unwrap();
        let source = fs::read_to_string(self.0.path("project/operators.py")).unwrap();
        assert!(!source.contains(repository().to_str().unwrap()));
        self.python(backend).args(["project/model.py", "inputs.npz", "out.npz"]).assert().success();
        self.check_outputs();
    }

    fn python(&self, backend: &str) -> Command {
        self.0.command(&runtime(backend).join("bin/python"))
    }
}

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/custom").join(name)
}

fn runtime(backend: &str) -> PathBuf {
    Home::from_env().unwrap().runtimes().join(backend)
}

#[test]
#[ignore = "needs Python and oneDNN: run scripts/test"]
fn on_reference_and_beside_dnnl() {
    let case = Case::new();
    case.check_run("model.onnx", "--backends reference");
    let regions = case.regions("--backends dnnl --strict");
    let expected = [("dnnl", 0), ("example-ops", 2), ("dnnl", 0), ("example-ops", 2), ("dnnl", 0)];
    assert_eq!(regions, expected.map(|(backend, count)| (backend.to_string(), count)));
    case.check_run("model.onnx", "--backends dnnl");
    let flags = "--backends dnnl --place op:ChannelNorm=dnnl --place op:GeGlu=dnnl";
    assert_eq!(case.regions(flags).iter().map(|region| region.1).sum::<usize>(), 2);
    case.check_run("model.onnx", flags);
}

#[test]
#[ignore = "needs PyTorch: run scripts/test"]
fn in_torch_and_back_through_its_exporter() {
    let case = Case::new();
    case.check_python("torch");
    // The exporter needs packages that the backend's runtime does not have.
    case.0.command(&benchmark_python()).arg(fixture("export_torch.py")).assert().success();
    case.check_run("exported.onnx", "--backends reference");
}

#[test]
#[ignore = "needs TVM: run scripts/test"]
fn in_relax() {
    Case::new().check_python("relax");
}

#[test]
#[ignore = "needs TensorRT's headers: run scripts/test"]
fn tensorrt_11_source_compiles_and_its_plugins_compute() {
    let case = Case::new();
    case.tenon("emit model.onnx --backend tensorrt --option tensorrt.plugins=true --out project");
    let headers = runtime("tensorrt").join("crates/trtx-sys/TensorRT-Headers/TRT-Enterprise-11.4");
    let compiler = || {
        let mut command = case.0.command(Path::new("c++"));
        command.args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-Iproject"]);
        command.arg("-isystem").arg(runtime("tensorrt").join("cuda/include"));
        command.arg("-isystem").arg(&headers);
        command
    };
    compiler().args(["-fsyntax-only", "project/main.cpp"]).assert().success();
    let link = ["-Lproject", "-ltenon_example_ops", "-Wl,-rpath,$ORIGIN/project", "-o", "drive"];
    compiler().arg(fixture("drive_plugins.cpp")).args(link).assert().success();
    case.0
        .command(&case.0.path("drive"))
        .assert()
        .success()
        .stdout("5 1 5 3 7 3 \n-1 79 2 62 7 47 \n");
}

#[test]
#[ignore = "needs TensorRT-RTX: run scripts/test"]
fn rtx_builds_decompositions_and_splits_around_the_rest() {
    let case = Case::new();
    let rules =
        ["ChannelNorm", "Polynomial", "GeGlu"].map(|op| format!(" --place op:{op}=tensorrt"));
    let expected = [("tensorrt".into(), 0), ("example-ops".into(), 1), ("tensorrt".into(), 0)];
    assert_eq!(case.regions(&format!("--backends tensorrt{}", rules.concat())), expected);
    let body = "a = Conv(x, w); b, d = @ChannelNorm(a, scale)
        c = @Polynomial(b, coefficients=[0.5, 2.], powers=[0, 3]); e = @GeGlu(c)
        y = Conv(e, w); return y, d";
    let constants = "w: f32[2, 2, 1, 1] = [1, 2, 3, 4]; scale: f32[2] = [1, 2]";
    case.0.write("m.txt", custom_text("x: f32[1, 2, 4, 4]", &format!("{constants}; {body}")));
    case.tenon("emit m.txt --backend tensorrt --out project --build");
    assert!(fs::metadata(case.0.path("project/model.engine")).unwrap().len() > 0);
}
