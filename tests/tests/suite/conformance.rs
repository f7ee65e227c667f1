//! ONNX's operator tests, the differential test, and the runner that both use.

use std::path::Path;

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use tenon_formats::write_npz;
use tenon_ir::Tensor;
use tenon_tests::{Sandbox, libraries, nodes_on, operator_cases, repository, tally, test_python};

const RUNNER: &str = env!("CARGO_BIN_EXE_check-cases");

fn with_bundled_plugins(program: impl AsRef<Path>) -> Command {
    libraries();
    let mut command = Command::new(program.as_ref());
    command.env("TENON_PLUGIN_PATH", repository().join("manifests"));
    command
}

fn python(script: &str) -> Command {
    let mut command = with_bundled_plugins(test_python());
    command.arg(repository().join("tests").join(script));
    command
}

fn stdout(assert: Assert) -> String {
    String::from_utf8(assert.get_output().stdout.clone()).unwrap()
}

#[test]
fn the_runner_gives_each_verdict_and_outlives_a_hang() {
    let sandbox = Sandbox::with_faulty();
    let endless = "y = Loop(_, _, x) body(i, c, v) { return c, v }";
    for (name, statement, expected) in [
        ("a", endless, 2.),
        ("b", "y = Abs(x)", 2.001),
        ("c", "y = Abs(x)", 2.01),
        ("d", "y = Odd(x)", 2.),
        ("e", "y = Relu(x)", 0.),
    ] {
        let model = format!("tenon 1\ngraph(x: f32[]) opset 17 {{ {statement}; return y }}");
        let path = sandbox.write(format!("cases/{name}/model.onnx"), model);
        for (file, port, value) in [("inputs.npz", "x", -2f32), ("expected.npz", "y", expected)] {
            write_npz(path.with_file_name(file), &[(port.into(), Tensor::scalar(value))]).unwrap();
        }
    }
    let mut runner = sandbox.command(Path::new(RUNNER));
    runner.args(["cases", "--timeout=5", "--backends=faulty", "--option=faulty.call=run"]);
    let report = stdout(runner.assert().code(1));
    let verdicts: Vec<_> = report.lines().filter_map(|line| line.split_once(':')).collect();
    let names: Vec<_> = verdicts.iter().map(|(verdict, _)| *verdict).collect();
    assert_eq!(names, ["crashed a", "wrong c", "refused d", "crashed e", "5 cases"], "{report}");
    assert_eq!(verdicts[4].1, " 1 passed, 1 refused, 1 wrong, 2 crashed");
}

#[test]
fn bounds_find_an_error_that_a_large_element_hides() {
    let sandbox = Sandbox::default();
    let model = "tenon 1 graph(x: f32[2]) opset 17 { y = Abs(x); return y }";
    let path = sandbox.write("case/model.onnx", model);
    let write = |file: &str, port: &str, tensor| {
        write_npz(path.with_file_name(file), &[(port.into(), tensor)]).unwrap();
    };
    write("inputs.npz", "x", Tensor::new([2], &[1e9f32, 95.]).unwrap());
    write("expected.npz", "y", Tensor::new([2], &[1e9f32, 1.]).unwrap());
    let run = || {
        let arguments = ["case", "--tolerance=tensor", "--backends=cpu"];
        sandbox.command(Path::new(RUNNER)).args(arguments).assert()
    };
    run().success();
    write("bounds.npz", "y", Tensor::new([2, 2], &[1e9f64, 0.5, 1e9, 1.5]).unwrap());
    assert!(stdout(run().code(1)).contains("element 1 is 95.0, not from 0.5 to 1.5"));
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn all_the_operator_tests_pass_on_cpu() {
    let mut runner = with_bundled_plugins(RUNNER);
    runner.arg(operator_cases()).args(["--backends=cpu", "--at-least=1851"]);
    let report = stdout(runner.assert().success());
    assert!(nodes_on("cpu", &report) > 8000, "{report}");
}

#[test]
#[ignore = "needs Python and oneDNN: run scripts/test"]
fn a_sample_of_the_operator_tests_passes_with_the_default_backends() {
    let sample = ["--sample=400", "--seed=1", "--at-least=390"];
    with_bundled_plugins(RUNNER).arg(operator_cases()).args(sample).assert().success();
}

#[test]
#[ignore = "needs Python and oneDNN: run scripts/test"]
fn random_graphs_and_their_exports_agree_with_onnx_runtime() {
    let failures = Path::new(env!("CARGO_TARGET_TMPDIR")).join("differential");
    let mut run = python("differential/run.py");
    run.args(["--runner", RUNNER, "--count=200", "--export", "--backends=reference"]);
    run.args(["--backends=cpu", "--backends=dnnl", "--failures"]).arg(failures);
    let report = stdout(run.assert().success());
    assert!(nodes_on("cpu", &report) > 1000 && nodes_on("dnnl", &report) > 1000, "{report}");
    assert!(report.contains(" outputs with bounds"), "{report}");
    // Each of the three backends counts the same graphs.
    assert!(tally("graphs compared at five sizes or more", &report) > 3 * 100, "{report}");
    assert!(tally("plans with free sizes", &report) > 3 * 1000, "{report}");
    assert!(tally("sizes compared in the graph for `emit`", &report) > 3 * 200, "{report}");
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn odd_files_work_and_bad_ones_are_refused_by_name() {
    let sandbox = Sandbox::default();
    python("conformance/make_odd_files.py").arg(sandbox.path("")).assert().success();
    sandbox.command(Path::new(RUNNER)).args(["ordinary", "--at-least=14"]).assert().success();
    for (name, reason) in [
        (
            "unknown_operators",
            "Rectify (opset 17) at `relu`\n  com.example::MatMul (opset 3) at `dense`",
        ),
        ("unknown_attribute", "Relu `relu`: attribute `k` is not understood"),
        ("cycle", "Relu `relu` is in a cycle"),
        ("short_data", "initialiser `w`: f32[3, 4, 2] takes 96 bytes, but the data has 48"),
        ("huge_shape", "is too large"),
        ("outside_folder", "external data `../weights`: is outside the model's folder"),
        ("future_opset", "opset 999 is not supported"),
        ("sequence_input", "input `x`: is a sequence"),
    ] {
        let run = sandbox.tenon().args(["run", &format!("bad/{name}/model.onnx")]).assert().code(1);
        let message = String::from_utf8_lossy(&run.get_output().stderr);
        assert!(message.contains(reason), "{name}: {message}");
    }
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn numpy_reads_what_tenon_writes() {
    let sandbox = Sandbox::default();
    let model = "tenon 1
        graph() {
          a: f16[2, 1] = [1.5, -2]; b: bool[] = true; c: u64[0, 3] = []; d: bf16[1] = [3]
          return a as \"a/é\", b, c, d
        }";
    sandbox.write("model", model);
    sandbox.tenon().args(["run", "model", "--outputs=out.npz"]).assert().success();
    let show = "import numpy, ml_dtypes; *plain, (_, d) = numpy.load('out.npz').items()\n\
                for name, a in plain: print(ascii(name), a.dtype, a.shape, a.tolist())\n\
                print(d.view(ml_dtypes.bfloat16).astype(float))";
    let expected = "'a/\\xe9' float16 (2, 1) [[1.5], [-2.0]]\n'b' bool () True\n\
                    'c' uint64 (0, 3) []\n[3.]\n";
    sandbox.command(&test_python()).args(["-c", show]).assert().stdout(expected);
}
