//! The folders that the Python backends write.

use std::fs;
use std::path::PathBuf;

use assert_cmd::Command;
use tenon_formats::{open_model, write_npz};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Sandbox, bundled_registry, repository, tenon, test_python};
use tenon_tools::random_inputs;

use super::{BACKENDS, assert_close, emit, python, run_project};

/// Its names are keywords, numbers, near twins, the frameworks' own names, and code.
const ODD_NAMES: &str = r#"tenon 1
graph("class": f32[2, 3], "0": f32[2, 3], "a/b": i64[2], "a_b": f32[3], unused: f32[]) opset 17 {
  "train": f32[3, 3] = [1, 2, 3, 4, 5, 6, 7, 8, 9]
  "name": f32[3] = [1, -1, 2]
  "$0 {{ body }}": f32[2, 3] = [1, 2, 3, 4, 5, 6]
  "torch" = Add("class", "0")
  "tf" = MatMul("torch", "train") from "forward"
  "op" = Mul("tf", "name")
  "self" = Gather("op", "a/b") from "\")\u{a}raise SystemExit(3) # $1"
  "take" = Sub("self", a_b)
  "relu" = Add("take", "$0 {{ body }}")
  "a.0.train": f32[3] = [1, 2, 3]; "a.0": f32[3] = [2, 1, 3]; "a.self.T_destination": f32[3] = 2
  "a.00.)": f32[3] = [3, 1, 2]; "/a/a.0/b": f32[3] = [3, 2, 1]
  "nested" = Sum("relu", "a.0.train", "a.0", "a.self.T_destination", "a.00.)", "/a/a.0/b")
  y = Relu("nested")
  return y as "it's \"x\"\u{a}import os\\", "take" as file, "class" as "é", y as "file.npy"
}"#;

/// It needs most of the functions that a program may hold, and axes that follow the batch.
const MEDLEY: &str = "tenon 1
graph(x: f32[batch, 2, 4, 4], half: f16[batch, 4]) opset 20 {
  one: i64[1] = 1; two: i64[1] = 2; zero: i64[1] = 0; far: i64[1] = 1000000; axis: i64[] = 1
  rows: i64[2] = [-1, 8]; pads: i64[8] = [0, 0, 1, 0, 0, 0, 2, 1]; picks: i64[2] = [-1, 0]
  w: f32[2, 1, 2, 2] = [1, 2, 3, 4, 5, 6, 7, 8]; gain: f32[8] = 2; fill: f32[] = 0.5
  edged = Pad(x, pads, mode=\"edge\"); filled = Pad(edged, pads, fill)
  pooled = AveragePool(filled, kernel_shape=[2, 2], pads=[1, 0, 0, 0])
  grown = ConvTranspose(pooled, w, group=2, strides=[2, 1], pads=[1, 0, 0, 1])
  picked = Gather(grown, picks, axis=1); top = ReduceMax(picked, two); soft = Softplus(top)
  flat = Reshape(x, rows); even = Slice(flat, zero, far, zero, two)
  normal = LayerNormalization(even, gain); sums = CumSum(normal, axis, exclusive=1)
  best, where = TopK(sums, two)
  shape = Shape(x); wide = Expand(fill, shape); larger = Max(x, wide)
  wave = Sin(half)
  return soft, best, larger, wave
}";

fn tiny() -> PathBuf {
    repository().join("tests/models/tiny.txt")
}

fn source(model: &str, backend: &str) -> String {
    let sandbox = Sandbox::default();
    let mut command = emit(&sandbox.write("model", model), backend, &sandbox.path("out"));
    command.env("TENON_HOME", sandbox.path("empty")).assert().success();
    fs::read_to_string(sandbox.path("out/model.py")).unwrap()
}

/// Emits a model, and checks the project against ruff, and against `reference` with these shapes.
fn check_project(model: &str, backend: &str, shapes: &[(String, Vec<usize>)]) {
    let sandbox = Sandbox::default();
    let (model, project) = (sandbox.write("model", model), sandbox.path("out"));
    emit(&model, backend, &project).assert().success();
    let mut ruff = Command::new(test_python());
    ruff.args(["-m", "ruff", "check", "--isolated"]).current_dir(&project).assert().success();

    let graph = open_model(model).unwrap();
    let mut inputs = random_inputs(&graph, shapes).unwrap();
    inputs.reverse();
    write_npz(sandbox.path("in.npz"), &inputs).unwrap();
    let expected = Session::new(graph, SessionOptions::default()).unwrap().run(&inputs).unwrap();
    assert_close(backend, &run_project(backend, &project, &sandbox.path("in.npz")), &expected);
}

#[test]
fn source_is_written_without_the_framework() {
    let model = fs::read_to_string(tiny()).unwrap();
    for (backend, start, end) in [
        ("torch", "class Model", "def load_model"),
        ("relax", "def build_module", "def loops_by_kind"),
        ("tensorflow", "class Model", "def load_model"),
    ] {
        let source = source(&model, backend);
        insta::assert_snapshot!(
            backend,
            source[source.find(start).unwrap()..source.find(end).unwrap()]
        );
    }
}

#[test]
fn a_project_requires_what_setup_installs() {
    for backend in BACKENDS {
        let sandbox = Sandbox::default();
        emit(&tiny(), backend, &sandbox.path("out")).assert().success();
        let listed = fs::read_to_string(sandbox.path("out/requirements.txt")).unwrap();
        let registry = bundled_registry();
        let runtime = &registry.find(backend).unwrap().manifest().unwrap().runtime;
        if runtime.conda.is_empty() {
            assert_eq!(listed.lines().collect::<Vec<_>>(), runtime.pip);
            continue;
        }
        // conda spells versions in another way, and PyTorch as `pytorch`.
        let name_and_oldest = |package: &str| {
            let mut words = package.split([' ', '>', '=', ',']).filter(|word| !word.is_empty());
            let name = words.next().unwrap().replace("pytorch", "torch");
            (name, words.next().unwrap().replace(".*", ""))
        };
        let installed = runtime.conda.iter().filter(|package| !package.starts_with("python "));
        let installed: Vec<_> = installed.map(|package| name_and_oldest(package)).collect();
        assert_eq!(listed.lines().map(name_and_oldest).collect::<Vec<_>>(), installed);
    }
}

#[test]
fn a_channels_last_model_needs_no_transpose_in_tensorflow() {
    let model = "tenon 1 graph(x: f32[1, 5, 5, 2]) opset 17 { w: f32[3, 2, 2, 2] = 1
        a = Transpose(x, perm=[0, 3, 1, 2]); b = Conv(a, w); c = Relu(b)
        y = Transpose(c, perm=[0, 2, 3, 1]); return y }";
    let source = source(model, "tensorflow");
    assert!(source.contains("tf.nn.conv2d") && !source.contains("tf.transpose"), "{source}");
}

#[test]
fn emit_lists_what_is_declined_and_why() {
    let sandbox = Sandbox::default();
    let model = "tenon 1 graph(x: u16[2], z: u64[2]) opset 17 {
        a = Add(x, x) from first; b = Mul(z, z) from second; return a, b }";
    let mut command = emit(&sandbox.write("model", model), "torch", &sandbox.path("out"));
    let failed = command.assert().code(1);
    let message = String::from_utf8_lossy(&failed.get_output().stderr);
    for part in ["Add `first`", "u16 is not supported", "Mul `second`", "u64 is not supported"] {
        assert!(message.contains(part), "{message}");
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_missing_framework_names_the_command_that_installs_it() {
    let sandbox = Sandbox::default();
    for backend in BACKENDS {
        let mut command = tenon();
        command.env("TENON_HOME", sandbox.path("")).arg("run").arg(tiny());
        let failed = command.args(["--backends", backend]).assert().code(1);
        let message = String::from_utf8_lossy(&failed.get_output().stderr);
        assert!(message.contains(&format!("`tenon setup {backend}`")), "{message}");
    }
}

#[test]
#[ignore = "needs the frameworks: run scripts/test"]
fn odd_names_stay_text_and_are_kept() {
    BACKENDS.iter().for_each(|backend| check_project(ODD_NAMES, backend, &[]));
}

#[test]
#[ignore = "needs the frameworks: run scripts/test"]
fn a_free_batch_stays_free() {
    let shapes = [("x".into(), vec![3, 2, 4, 4]), ("half".into(), vec![3, 4])];
    BACKENDS.iter().for_each(|backend| check_project(MEDLEY, backend, &shapes));
}

#[test]
#[ignore = "needs the frameworks: run scripts/test"]
fn bf16_crosses_as_plain_bytes() {
    let model = "tenon 1 graph(x: bf16[2, 3]) opset 17 {
        w: bf16[3] = [1, 2, -4]; y = Mul(x, w); return y }";
    check_project(model, "torch", &[]);
    check_project(model, "tensorflow", &[]);
}

/// TensorFlow turns oneDNN on by the processor's features, and fuses differently with it.
#[test]
#[ignore = "needs TensorFlow: run scripts/test"]
fn a_grouped_convolution_runs_in_tensorflow_with_and_without_onednn() {
    let model = "tenon 1 graph(x: f32[2, 4, 3, 3]) opset 17 {
        w: f32[2, 2, 1, 2] = [1, 2, 3, 4, -5, 6, -7, 8]; b: f32[2] = [1, -1]
        c = Conv(x, w, b, group=2); y = Relu(c); return y }";
    let sandbox = Sandbox::default();
    let model = sandbox.write("model", model);
    for setting in ["0", "1"] {
        let mut verify = tenon();
        verify.env("TF_ENABLE_ONEDNN_OPTS", setting).arg("verify").arg(&model);
        verify.args(["--backends=tensorflow", "--strict"]).assert().success();
    }
}

#[test]
#[ignore = "needs TVM: run scripts/test"]
fn types_that_tvms_own_operators_refuse_work_in_relax() {
    let model = "tenon 1 graph(x: f64[2, 4], a: bool[16, 4]) opset 17 {
        gain: f64[4] = [1, 2, -4, 3]; y = LayerNormalization(x, gain)
        b: bool[4] = [true, false, false, true]; same = Equal(a, b); return y, same }";
    check_project(model, "relax", &[]);
}

#[test]
#[ignore = "needs TVM: run scripts/test"]
fn a_relax_project_compiles_once_and_refuses_wrong_inputs() {
    let sandbox = Sandbox::default();
    let (project, graph) = (sandbox.path("out"), open_model(tiny()).unwrap());
    emit(&tiny(), "relax", &project).assert().success();
    write_npz(sandbox.path("in.npz"), &random_inputs(&graph, &[]).unwrap()).unwrap();
    run_project("relax", &project, &sandbox.path("in.npz"));
    let without_compiler = "import model; del model.compile_module; model.load()";
    python("relax", &project).args(["-c", without_compiler]).assert().success();

    let mut inputs = random_inputs(&graph, &[("image".into(), vec![2, 2, 8, 8])]).unwrap();
    inputs[0].1 = inputs[0].1.reshaped([1, 4, 8, 8]).unwrap();
    for reason in ["is float32[1, 4, 8, 8], not float32[None, 2, 8, 8]", "no input 'image'"] {
        write_npz(project.join("bad.npz"), &inputs).unwrap();
        let failed =
            python("relax", &project).args(["model.py", "bad.npz", "o.npz"]).assert().code(1);
        let message = String::from_utf8_lossy(&failed.get_output().stderr);
        assert!(message.contains(reason), "{message}");
        inputs[0].0 = "picture".into();
    }
}
