//! Compound operators that a backend takes only in parts.

use tenon_plugin_api::sdk::Chain;
use tenon_tests::Interpreter;

use super::*;

const MISH: &str = "graph(x: f32[4]) { y = Mish(x); return y }";

fn backend(name: &str, ops: &[&str]) -> Backend {
    Interpreter::taking(ops).named(name)
}

/// Each region as `backend: operator operator`.
fn operators(text: &str, policy: &Policy) -> Vec<String> {
    let report = Report::of(&split(&graph(text), policy));
    report.regions.iter().map(|it| format!("{}: {}", it.backend, it.ops.join(" "))).collect()
}

#[test]
fn the_first_backend_that_takes_it_whole_or_in_parts_has_it() {
    let (whole, parts) =
        (backend("whole", &["Mish"]), backend("parts", &["Softplus", "Tanh", "Mul"]));
    let in_parts = ["parts: Softplus Tanh Mul"];
    assert_eq!(operators(MISH, &policy([parts.clone(), whole.clone()], &[])), in_parts);
    assert_eq!(operators(MISH, &policy([whole.clone(), parts.clone()], &[])), ["whole: Mish"]);
    assert_eq!(operators(MISH, &policy([whole, parts], &["op:Mish=parts"])), in_parts);
}

#[test]
fn the_parts_stay_together_under_the_nodes_name() {
    let backends = [backend("some", &["Mul"]), backend("all", &["Softplus", "Tanh", "Mul"])];
    assert_eq!(regions(&graph(MISH), &policy(backends, &[])), ["all: y y y"]);
}

#[test]
fn parts_are_decomposed_in_turn() {
    let mut ops = tenon_ops::core_operators();
    ops.retain(|op| !["Mish", "Softplus"].contains(op));
    let [only] = &operators(MISH, &policy([backend("test", &ops)], &[]))[..] else { panic!() };
    assert!(only.starts_with("test: ") && only.contains("Exp") && only.ends_with("Tanh Mul"));
}

#[test]
fn it_stays_whole_if_one_part_is_declined() {
    let policy = policy([backend("test", &["Softplus", "Mul"])], &[]);
    assert_eq!(operators(MISH, &policy), ["reference: Mish"]);
    assert_eq!(
        reasons(&Report::of(&split(&graph(MISH), &policy))),
        [
            "y test: Mish is not supported, and its decomposition stops at Tanh: Tanh is not supported"
        ]
    );
}

#[test]
fn it_stays_whole_in_a_match() {
    let pattern = Chain::new("neg_mish", &["Neg"]).then(&["Mish"], &[]).patterns();
    let test = Interpreter::taking(&["Softplus", "Tanh", "Mul"]).patterns(pattern).named("test");
    let text = "graph(x: f32[4]) { n = Neg(x); y = Mish(n); return y }";
    assert_eq!(operators(text, &policy([test], &[])), ["test: Neg Mish"]);
}

#[test]
fn weights_stay_constants() {
    let text = "graph(x: f32[1, 2]) {
        w: f32[3, 2] = [1, 2, 3, 4, 5, 6]
        y = Gemm(x, w, alpha=1.0, beta=1.0, transA=0, transB=1)
        return y
    }";
    assert_eq!(operators(text, &policy([backend("test", &["MatMul"])], &[])), ["test: MatMul"]);
}
