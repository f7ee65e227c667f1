//! Real models, against ONNX Runtime's outputs.

use tenon_formats::{open_model, read_npz};
use tenon_manager::{Backend, Need, Services};
use tenon_partition::{Report, Rule};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Interpreter, bundled_registry, zoo_model};
use tenon_tools::{compare, verify};

const VISION: [&str; 4] = ["resnet18", "resnet50", "mobilenetv2", "efficientnet_b0"];
const TRANSFORMERS: [&str; 3] = ["dinov2_small", "distilbert", "minilm"];
/// What ONNX Runtime's tools make of those, and the relative error that each may have.
const SHIPPED: [(&str, f64); 6] = [
    ("minilm_fused", 1e-4),
    ("minilm_int4", 0.08),
    ("minilm_int4_qdq", 0.08),
    ("resnet18_fused", 1e-4),
    ("resnet18_f16", 0.02),
    ("resnet18_dynamic", 0.08),
];

fn backends(names: &[&str]) -> Vec<Backend> {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    bundled_registry().backends(Some(&names), &[], &Services::new(2), Need::Run).unwrap()
}

/// Runs a model, checks its outputs, and says where it ran.
fn run(name: &str, backends: Vec<Backend>, rules: Vec<Rule>) -> Report {
    let (folder, mut options) = (zoo_model(name), SessionOptions::default());
    (options.policy.backends, options.policy.rules) = (backends, rules);
    let tolerance = SHIPPED.iter().find(|it| it.0 == name).map_or(1e-4, |it| it.1);
    let session = Session::open(folder.join("model.onnx"), options).unwrap();
    let (outputs, report) =
        session.run_reporting(&read_npz(folder.join("inputs.npz")).unwrap()).unwrap();
    for ((_, got), (_, expected)) in
        outputs.iter().zip(read_npz(folder.join("expected.npz")).unwrap())
    {
        let difference = compare(got, &expected);
        assert!(difference.is_within(Some(tolerance)), "{name}: {difference}");
    }
    report
}

#[test]
#[ignore = "needs the zoo: run scripts/test"]
fn the_f32_models_are_right_on_reference() {
    for name in VISION.into_iter().chain(TRANSFORMERS) {
        run(name, Vec::new(), Vec::new());
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test"]
fn cpu_takes_the_whole_of_the_f32_and_the_shipped_models() {
    for name in VISION.into_iter().chain(TRANSFORMERS).chain(SHIPPED.map(|it| it.0)) {
        let report = run(name, backends(&["cpu"]), Vec::new());
        assert!(
            report.regions.iter().all(|it| it.backend == "cpu"),
            "{name}: {}",
            report.summary()
        );
    }
}

#[test]
#[ignore = "needs the zoo and oneDNN: run scripts/test"]
fn dnnl_takes_all_the_heavy_work_of_the_f32_models() {
    for name in VISION.into_iter().chain(TRANSFORMERS) {
        let report = run(name, backends(&["dnnl"]), Vec::new());
        let elsewhere = report.regions.iter().filter(|region| region.backend != "dnnl");
        let heavy = |op: &&String| ["Conv", "MatMul", "Gemm", "Attention"].contains(&op.as_str());
        assert_eq!(elsewhere.flat_map(|region| &region.ops).find(heavy), None, "{name}");
        let is_whole = report.regions.iter().all(|region| region.backend == "dnnl");
        assert!(is_whole || !VISION.contains(&name), "{name}: {}", report.summary());
    }
}

#[test]
#[ignore = "needs the zoo and oneDNN: run scripts/test"]
fn the_shipped_models_are_right_on_dnnl() {
    for (name, _) in SHIPPED {
        run(name, backends(&["dnnl", "cpu"]), Vec::new());
    }
}

#[test]
#[ignore = "needs the zoo and oneDNN: run scripts/test"]
fn the_vision_models_stay_right_when_scattered() {
    let mut random = fastrand::Rng::with_seed(2);
    for name in VISION {
        let model = open_model(zoo_model(name).join("model.onnx")).unwrap();
        let rule = |node: &tenon_ir::Node| {
            let choices = if matches!(&*node.op, "Relu" | "Add") { 4 } else { 3 };
            let backend = ["cpu", "dnnl", "reference", "example"][random.usize(..choices)];
            format!("{}={backend}", node.name()).parse().unwrap()
        };
        let rules = model.nodes().iter().map(rule).collect();
        let report = run(name, backends(&["cpu", "dnnl", "example"]), rules);
        for backend in ["cpu", "dnnl", "reference"] {
            let regions = report.regions.iter().filter(|region| region.backend == backend);
            assert!(regions.count() > 3, "{name}: {}", report.summary());
        }
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test"]
fn verify_finds_a_wrong_node_in_resnet50() {
    let folder = zoo_model("resnet50");
    let model = open_model(folder.join("model.onnx")).unwrap();
    let victim = model.nodes().iter().filter(|node| &*node.op == "Add").nth(9).unwrap().name();
    let mut options = SessionOptions::default();
    options
        .policy
        .backends
        .push(Interpreter::taking(&["Add", "Relu"]).wrong_at(victim).named("bad"));
    let [inputs, expected] =
        ["inputs.npz", "expected.npz"].map(|it| read_npz(folder.join(it)).unwrap());
    let verdict = verify(&model, &inputs, Some(&expected), None, options).unwrap();
    let blame = verdict.culprit.unwrap().to_string();
    assert!(blame.contains(&format!("Add `{victim}` on `bad`")), "{blame}");
}
