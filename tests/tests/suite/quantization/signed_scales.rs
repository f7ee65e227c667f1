//! Negative and zero scales, under every rule and on every backend that runs integers.

use tenon_manager::{Need, Services};
use tenon_partition::Policy;
use tenon_runtime::SessionOptions;
use tenon_tests::bundled_registry;
use tenon_tools::explain;

use super::rules::{INTEGER, WIDE};
use super::wrapped::{Style, Wrapped, operators};

fn on(backend: &str, need: Need) -> SessionOptions {
    let names = [backend.into()];
    let backends = bundled_registry().backends(Some(&names), &[], &Services::new(2), need).unwrap();
    SessionOptions { policy: Policy { backends, ..Policy::default() }, ..SessionOptions::default() }
}

fn check_every_rule(options: &SessionOptions) {
    let functions =
        [("x[99]", "y = Tanh(x)"), ("x[99]", "k: f32[] = 3; m = Mul(x, k); y = Relu(m)")];
    for (index, (tensors, body)) in (0..).zip(INTEGER.iter().chain(WIDE).chain(&functions)) {
        for seed in 0..6 {
            let case = Wrapped::new(index * 100 + seed, Style::SignedScales, tensors, body);
            case.check(options.clone());
        }
    }
}

fn check_products_stay_in_integers(backend: &str) {
    let products = INTEGER.iter().chain(WIDE).filter(|(tensors, _)| tensors.contains('W'));
    for (seed, (tensors, body)) in (0..).zip(products) {
        let case = Wrapped::new(seed, Style::SignedWeights, tensors, body);
        let report = case.check(on(backend, Need::Run));
        let ops = operators(&report);
        // `cpu` has integer kernels only for groups of four channels.
        let is_declined = backend == "cpu" && body.contains("group=2,");
        assert!(ops.contains("QConv") || ops.contains("QMatMul") || is_declined, "{report}");
    }
}

#[test]
fn every_rule_is_right_or_leaves_floats() {
    let mut training = SessionOptions::default();
    training.passes.use_qat = true;
    check_every_rule(&on("cpu", Need::Run));
    check_every_rule(&SessionOptions::default());
    check_every_rule(&training);
}

#[test]
fn weights_of_any_scale_stay_in_integers() {
    check_products_stay_in_integers("cpu");
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn the_same_holds_on_dnnl() {
    check_every_rule(&on("dnnl", Need::Run));
    check_products_stay_in_integers("dnnl");
}

#[test]
fn tensorrt_declines_them_and_says_why() {
    let (tensors, body) = INTEGER[1];
    let case = Wrapped::new(1, Style::SignedWeights, tensors, body);
    let report = explain(case.graph(), &case.inputs, on("tensorrt", Need::Inspect)).unwrap();
    assert!(report.to_string().contains("needs positive scales"), "{report}");
}
