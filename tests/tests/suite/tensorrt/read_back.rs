//! The read-back check: networks that the real TensorRT has built compute what the models do.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use tenon_formats::read_npz;
use tenon_tests::simulator::{
    HOME, assert_covered, generators_used, in_home, on_case, stderr, stdout, write_case,
};
use tenon_tests::{Case, Sandbox, repository, tenon_binary, test_python, zoo_model};
use tenon_tools::compare;

use super::editions::{headers, strict_compiler};

/// ONNX's operator tests, of which each generator has at least one.
const SAMPLE: &str = include_str!("../../../tensorrt/sample.txt");

/// What those tests lack: constant weights, the patterns, and graphs that TensorRT once refused.
const OWN_CASES: [(&str, &str); 8] = [
    (
        "x[1,4,5,6] W[6,2,3,2] B[6,1,1]",
        "c = Conv(x, W, group=2, pads=[1,0,2,1]); y = Add(c, B); return y",
    ),
    ("x[3] z[3]", "less = Less(x, z); y = Not(less); return y"),
    ("x[9]", "a: f32[] = -0.2; b: f32[] = 0.3; c = Clip(x, a, b); y = Clip(x, a); return c, y"),
    ("x[5]", "y = Softmax(x); return y"),
    (
        "x[1,2,3,3]",
        "a = Cast(x, to=16); k: bf16[2,1,1,1] = [0.5, -2]; b = ConvTranspose(a, k)
         y = Cast(b, to=1); return y",
    ),
    ("x[2,3,4] W[4,5] B[5]", "p = MatMul(x, W); y = Add(B, p); return y"),
    (
        "x[1,2,3,3] W[2,3,2,2] B[3]",
        "y = ConvTranspose(x, W, B, strides=[2,2], output_padding=[1,0]); return y",
    ),
    ("x[2,3,4,4] w[3,3,1,1] A[] B[]", "c = Conv(x, w); d = Div(c, A); y = Mul(d, B); return y"),
];

static OPERATOR_TESTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut make = Command::new(test_python());
    make.arg(repository().join("tests/conformance/make_cases.py")).arg(env!("CARGO_TARGET_TMPDIR"));
    stdout(&make.assert().success()).trim().into()
});

fn tenon(verb: &str, case: &Path) -> Command {
    on_case(in_home(tenon_binary(), &HOME), verb, case)
}

fn check_cases() -> Command {
    let mut runner = in_home(env!("CARGO_BIN_EXE_check-cases"), &HOME);
    runner.args(["--backends=tensorrt", "--strict"]);
    runner
}

/// The folders of the covering sample. At level 0, the host leaves the patterns to the backend.
fn sample(sandbox: &Sandbox) -> Vec<PathBuf> {
    let own = OWN_CASES.iter().enumerate().map(|(index, (tensors, body))| {
        write_case(sandbox, &format!("own{index}"), &Case::new(tensors, body))
    });
    SAMPLE.split_whitespace().map(|name| OPERATOR_TESTS.join(name)).chain(own).collect()
}

/// Whether a folder's `outputs.npz` is what a case expects.
fn is_right(project: &Path, case: &Path) -> bool {
    let outputs = read_npz(project.join("outputs.npz")).unwrap();
    read_npz(case.join("expected.npz")).unwrap().iter().all(|(name, expected)| {
        let (_, got) = outputs.iter().find(|(other, _)| other == name).unwrap();
        compare(got, expected).is_within(None)
    })
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn the_sample_covers_every_generator_and_is_right_in_process() {
    let sandbox = Sandbox::default();
    let cases = sample(&sandbox);
    // Only `emit` makes these, and the tests of the emitted C++ cover them.
    let mut covered = BTreeSet::from(["Identity", "Sizes"].map(String::from));
    covered.extend(cases.iter().flat_map(|case| generators_used(case, 0)));
    assert_covered("## Operators", &covered);

    let all = format!("--at-least={}", cases.len());
    check_cases().args(&cases).args(["--opt-level=0", &all]).assert().success();
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn what_the_checkers_accept_of_a_seeded_sample_builds_and_is_right() {
    let sample = ["--sample=150", "--seed=5", "--at-least=90"];
    let report = stdout(&check_cases().arg(&*OPERATOR_TESTS).args(sample).assert().success());
    assert!(!report.contains("`tensorrt` failed"), "{report}");
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn the_emitted_sample_is_right_and_a_planted_stride_is_caught() {
    let sandbox = Sandbox::default();
    // Strides of 3 and of 4 give the same shape here, so that only the numbers can tell.
    let strided = Case::new("x[1,1,8,8] W[1,1,3,2]", "y = Conv(x, W, strides=[3,2]); return y");
    let mut cases = sample(&sandbox);
    cases.extend(["honest", "planted"].map(|name| write_case(&sandbox, name, &strided)));
    let project = |index: usize| sandbox.path(format!("project{index}"));

    // One program holds every model, so that the compiler runs once.
    let (mut program, mut calls) =
        ("#include \"project0/command.hpp\"\n".to_string(), String::new());
    for (index, case) in cases.iter().enumerate() {
        let mut emit = tenon("emit", case);
        emit.args(["--backend=tensorrt", "--opt-level=0", "--out"]).arg(project(index));
        emit.assert().success();
        let model = fs::read_to_string(project(index).join("model.hpp")).unwrap();
        let mut class = model[model.find("class Model").unwrap()..].to_string();
        if case.ends_with("planted") {
            class = class.replace("{{3, 2}, {3, 2},", "{{3, 2}, {4, 2},");
        }
        writeln!(program, "namespace case{index} {{\n{class}}}").unwrap();
        let files = [case.join("inputs.npz"), project(index).join("outputs.npz")];
        for arguments in ["\"build\"".into(), format!("\"run\", {:?}, {:?}", files[0], files[1])] {
            let call =
                format!("command<case{index}::Model>({:?}, {{{arguments}}})", project(index));
            writeln!(calls, "if ({call}) return 1;").unwrap();
        }
    }
    assert!(program.contains("= identity("));
    let source = sandbox.write("all.cpp", format!("{program}int main() {{\n{calls}}}"));
    let mut compile = strict_compiler(&headers("TRT-RTX-1.7"));
    compile.arg(&source).arg(HOME.join("runtimes/tensorrt/tensorrt/lib/libtensorrt_rtx.so"));
    compile.arg("-o").arg(sandbox.path("all")).assert().success();
    Command::new(sandbox.path("all")).assert().success();
    let wrong = cases.iter().enumerate().filter(|&(index, case)| !is_right(&project(index), case));
    assert_eq!(wrong.map(|(_, case)| case).collect::<Vec<_>>(), [&sandbox.path("planted")]);

    for edition in ["TRT-Enterprise-11.4", "TRT-Enterprise-10.16"] {
        strict_compiler(&headers(edition)).arg("-fsyntax-only").arg(&source).assert().success();
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn a_project_builds_with_no_gpu_whatever_its_names() {
    let names = r#""\"); }\u{a}#error ${CMAKE_COMMAND} ??/ é\\""#;
    let body = format!(
        "cast = Exp(x) from {names}; y = Mul(cast, Weights); return y as {names}, x, y as tensor_2"
    );
    let sandbox = Sandbox::default();
    let case = write_case(&sandbox, "case", &Case::new("x[2,3] Weights[3]", &body));
    let project = sandbox.path("a project");
    let emit = |mut emit: Command| {
        emit.args(["--backend=tensorrt", "--build", "--out"]).arg(&project).assert().success();
    };
    let run = |inputs: &str| {
        let mut program = Command::new(project.join("model"));
        program.env("CUDA_VISIBLE_DEVICES", "");
        program.arg("run").args([case.join(inputs), project.join("outputs.npz")]).assert()
    };
    emit(on_case(tenon_tests::tenon(), "emit", &case));
    assert!(fs::metadata(project.join("model.engine")).unwrap().len() > 0);
    assert!(stderr(&run("inputs.npz").code(1)).contains("no GPU to run on\n  CUDA: "));

    emit(tenon("emit", &case));
    run("inputs.npz").success();
    assert!(is_right(&project, &case));
    assert!(stderr(&run("model.onnx").code(1)).contains("is not an .npz file"));
    fs::write(project.join("model.engine"), [0; 999]).unwrap();
    assert!(stderr(&run("inputs.npz").code(1)).contains("cannot load the engine\n  TensorRT: "));
}

#[test]
#[ignore = "needs the zoo, TensorRT, g++ and Python: run scripts/test"]
fn a_vision_model_and_a_transformer_are_right_as_one_region() {
    for model in ["mobilenetv2", "minilm"].map(zoo_model) {
        let (sandbox, mut run) = (Sandbox::default(), tenon("run", &model));
        run.args(["--backends=tensorrt", "--strict", "--outputs"]).arg(sandbox.path("outputs.npz"));
        assert_eq!(stderr(&run.assert().success()).matches("building an engine").count(), 1);
        assert!(is_right(&sandbox.path(""), &model), "{model:?}");
    }
}
