//! Models that ONNX Runtime has quantised, against its outputs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use assert_cmd::Command;
use tenon::Tensor;
use tenon_formats::{open_model, read_npz};
use tenon_manager::{Need, Services};
use tenon_ops::elements;
use tenon_partition::Report;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::simulator::{HOME, in_home, on_case, stderr};
use tenon_tests::{
    Sandbox, bundled_registry, dnnl, repository, tenon_binary, test_python, zoo_model,
};
use tenon_tools::{compare, verify};

use super::steps_apart;
use super::wrapped::operators;

/// Each model with the largest relative error that it may have, or `None` if `verify` judges it.
/// One number that rounds the other way can grow to a tenth of MiniLM's output, so no fixed bound
/// tells right from wrong there.
const ZOO: [(&str, Option<f64>); 4] = [
    ("resnet18_qdq", Some(0.08)),
    ("resnet50_qdq", Some(0.08)),
    ("mobilenetv2_qdq", Some(0.25)),
    ("minilm_int8", None),
];

fn cpu() -> SessionOptions {
    let backends =
        bundled_registry().backends(Some(&["cpu".into()]), &[], &Services::new(2), Need::Run);
    let mut options = SessionOptions::default();
    options.policy.backends = backends.unwrap();
    options
}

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

fn assert_verified(case: &Path, options: SessionOptions) {
    let model = open_model(case.join("model.onnx")).unwrap();
    let [inputs, expected] =
        ["inputs.npz", "expected.npz"].map(|it| read_npz(case.join(it)).unwrap());
    let verdict = verify(&model, &inputs, Some(&expected), None, options).unwrap();
    assert!(verdict.culprit.is_none(), "{case:?}: {verdict:?}");
}

fn top_class(scores: &Tensor) -> Option<usize> {
    let scores = elements::<f32>(scores);
    (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
}

fn check_zoo(options: impl Fn() -> SessionOptions) {
    let sandbox = Sandbox::default();
    for (name, tolerance) in ZOO {
        let case = zoo_model(name);
        let (pairs, report) = run(&case, options());
        let (got, expected) = &pairs[0];
        let difference = compare(got, expected);
        println!("{name}: {difference}; {}", report.summary());
        match tolerance {
            Some(_) => assert!(difference.is_within(tolerance), "{name}: {difference}"),
            None => assert_verified(&case, options()),
        }
        assert!(!name.starts_with("resnet") || top_class(got) == top_class(expected), "{name}");
        let floats = ["Conv", "Gemm", "MatMul", "MatMulInteger"];
        assert!(!operators(&report).split(' ').any(|op| floats.contains(&op)), "{report}");

        make("layers", &[&case, &sandbox.path(name)]);
        assert_within_a_step(&sandbox.path(name), options());
    }
}

#[test]
#[ignore = "needs the zoo and Python: run scripts/test"]
fn reference_is_right_on_the_zoo_and_on_each_layer() {
    check_zoo(SessionOptions::default);
}

#[test]
#[ignore = "needs the zoo and Python: run scripts/test"]
fn cpu_is_right_on_the_zoo_and_on_each_layer() {
    check_zoo(cpu);
}

#[test]
#[ignore = "needs the zoo: run scripts/test"]
fn verify_calls_a_quantised_network_right() {
    assert_verified(&zoo_model("mobilenetv2_qdq"), cpu());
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
    let mut run = on_case(in_home(tenon_binary(), &HOME), "run", &case);
    run.args(["--backends=tensorrt", "--strict", "--outputs"]).arg(sandbox.path("outputs.npz"));
    assert_eq!(stderr(&run.assert().success()).matches("building an engine").count(), 1);
    let [got, expected] =
        [sandbox.path("outputs.npz"), case.join("expected.npz")].map(|it| read_npz(it).unwrap());
    let difference = compare(&got[0].1, &expected[0].1);
    assert!(difference.is_within(Some(0.08)), "{difference}");
}
