//! Models that ONNX Runtime has quantised, against its outputs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use assert_cmd::Command;
use tenon::files::{open_model, read_npz};
use tenon::partition::Report;
use tenon::plugins::Services;
use tenon::tools::compare;
use tenon::{Session, SessionOptions, Tensor};
use tenon_ops::elements;
use tenon_tests::{Sandbox, repository, tenon_binary, test_python, zoo_model};

use super::steps_apart;
use super::wrapped::operators;
use crate::dnnl_case::dnnl;
use crate::tensorrt_simulator::{HOME, in_home, on_case, stderr};

const ZOO: [(&str, f64); 4] = [
    ("resnet18_qdq", 0.08),
    ("resnet50_qdq", 0.08),
    ("mobilenetv2_qdq", 0.25),
    ("minilm_int8", 0.08),
];

fn make(command: &str, folders: &[&Path]) {
    let script = repository().join("tests/quantization/make_cases.py");
    Command::new(test_python()).arg(script).arg(command).args(folders).assert().success();
}

/// Each output of a case with what is expected of it, and what ran.
fn run(case: &Path, options: SessionOptions) -> (Vec<(Tensor, Tensor)>, Report) {
    let session = Session::open(case.join("model.onnx"), options).unwrap();
    let [inputs, expected] =
        ["inputs.npz", "expected.npz"].map(|it| read_npz(case.join(it)).unwrap());
    let (outputs, report) = session.run_reporting(&inputs).unwrap();
    let pair = |(name, got): (String, Tensor)| {
        (got, expected.iter().find(|it| it.0 == name).unwrap().1.clone())
    };
    (outputs.into_iter().map(pair).collect(), report)
}

fn assert_within_a_step(case: &Path, options: SessionOptions) -> Report {
    let (pairs, report) = run(case, options);
    for (index, (got, expected)) in pairs.iter().enumerate() {
        let is_close = match got.dtype().is_float() {
            true => compare(got, expected).is_within(None),
            false => steps_apart(got, expected) <= 1,
        };
        assert!(is_close, "output {index} of {case:?}: {}", compare(got, expected));
    }
    report
}

fn top_class(scores: &Tensor) -> Option<usize> {
    let scores = elements::<f32>(scores);
    (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
}

fn check_zoo(options: impl Fn() -> SessionOptions) {
    let sandbox = Sandbox::default();
    for (name, tolerance) in ZOO {
        let mut whole = options();
        // Before AVX-512, oneDNN's Gelu moves one number of the first layer by a step, and that grows
        // to 0.10. See docs/quantization.md.
        let is_old = std::env::var_os("ONEDNN_MAX_CPU_ISA").is_some()
            || !fs::read_to_string("/proc/cpuinfo").unwrap().contains("avx512f");
        if is_old && name == "minilm_int8" {
            whole.policy.rules.push("op:Gelu=reference".parse().unwrap());
        }
        let (pairs, report) = run(&zoo_model(name), whole);
        let (got, expected) = &pairs[0];
        let difference = compare(got, expected);
        println!("{name}: {difference}; {}", report.summary());
        assert!(difference.is_within(Some(tolerance)), "{name}: {difference}");
        assert!(!name.starts_with("resnet") || top_class(got) == top_class(expected), "{name}");
        let floats = ["Conv", "Gemm", "MatMul", "MatMulInteger"];
        assert!(!operators(&report).split(' ').any(|op| floats.contains(&op)), "{report}");

        make("layers", &[&zoo_model(name), &sandbox.path(name)]);
        assert_within_a_step(&sandbox.path(name), options());
    }
}

#[test]
#[ignore = "needs the zoo and Python: run scripts/test"]
fn reference_is_right_on_the_zoo_and_on_each_layer() {
    check_zoo(SessionOptions::default);
}

#[test]
#[ignore = "needs the zoo, oneDNN and Python: run scripts/test"]
fn dnnl_is_right_on_the_zoo_and_on_each_layer() {
    check_zoo(|| dnnl(&[], &Services::new(2)));
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn the_operator_form_of_onnx_runtime_runs_in_integers() {
    let (sandbox, mut met) = (Sandbox::default(), BTreeSet::new());
    make("operators", &[&sandbox.path("cases")]);
    for case in fs::read_dir(sandbox.path("cases")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut options = SessionOptions::default();
        options.passes.hard_fail = true;
        let left = operators(&assert_within_a_step(&case, options));
        assert!(!left.contains("Dequantize") && !left.contains("Integer"), "{case:?}: {left}");
        let model = open_model(case.join("model.onnx")).unwrap();
        met.extend(model.nodes().iter().map(|node| node.op.to_string()));
    }
    assert!(met.iter().filter(|op| op.starts_with("com.microsoft::")).count() >= 10, "{met:?}");
}

#[test]
#[ignore = "needs the zoo, TensorRT, g++ and Python: run scripts/test"]
fn a_symmetric_resnet50_passes_the_read_back_check_as_one_engine() {
    let sandbox = Sandbox::default();
    let case = sandbox.path("case");
    make("symmetric", &[&zoo_model("resnet50"), &case]);
    let mut verify = on_case(in_home(tenon_binary(), &HOME), "verify", &case);
    verify.args(["--backends=tensorrt", "--strict", "--tolerance=0.08", "--expected"]);
    let verified = verify.arg(case.join("expected.npz")).assert().success();
    println!("{}", crate::tensorrt_simulator::stdout(&verified));
    assert_eq!(stderr(&verified).matches("building an engine").count(), 1);
}
