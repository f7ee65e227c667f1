//! Planning again after a backend fails to compile a region.

use tenon_plugin_api::sdk::Chain;
use tenon_tests::Interpreter;

use super::*;

const MODEL: &str = "graph(x: f32[2]) {
    a = Abs(x); t = Tanh(a); n = Neg(t); e = Exp(n)
    return e
}";

fn flaky() -> Interpreter {
    Interpreter::taking(&["Abs", "Neg", "Exp"]).failing_to_compile("Exp")
}

fn error(policy: Policy) -> String {
    let session = Session::new(graph(MODEL), SessionOptions { policy, passes: verifying() });
    let x = Tensor::new([2], &[1f32, 2.]).unwrap();
    session.unwrap().run(&[("x", x)]).unwrap_err().to_string()
}

#[test]
fn only_the_failed_region_moves_and_the_report_says_why() {
    let report = run(&graph(MODEL), &policy([flaky().named("flaky")], &[]), &verifying());
    assert_eq!(outline(&report), ["flaky: a", "reference: t n e"]);
    let moved: Vec<_> = report.declined.iter().filter(|it| it.node != "t").collect();
    assert_eq!(moved.len(), 2);
    assert!(moved.iter().all(|it| it.reason.contains("Exp does not compile")));
}

#[test]
fn each_backend_in_turn_is_tried() {
    let last = Interpreter::taking(&["Exp"]).named("last");
    let policy = policy([flaky().named("one"), flaky().named("two"), last], &[]);
    let report = run(&graph(MODEL), &policy, &verifying());
    assert_eq!(outline(&report), ["one: a", "reference: t n", "last: e"]);
}

#[test]
fn a_ban_reaches_matches_composites_and_decompositions() {
    let pattern = Chain::new("neg_exp", &["Neg"]).then(&["Exp"], &[]).patterns();
    let test = Interpreter::taking(&["Mish", "Softplus", "Tanh", "Mul"]).patterns(pattern);
    let test = ["Exp", "Mish", "Tanh"].into_iter().fold(test, Interpreter::failing_to_compile);
    let graph = graph(
        r#"graph(x: f32[2]) {
            e = Composite(x, name="test.neg_exp") body(p) { n = Neg(p); e = Exp(n); return e }
            m = Mish(e)
            return m
        }"#,
    );
    let report = run(&graph, &policy([test.named("test")], &[]), &verifying());
    assert_eq!(outline(&report), ["reference: n e m"]);
}

#[test]
fn it_is_an_error_under_strict_or_against_a_rule() {
    let backends = [flaky().named("flaky"), Interpreter::taking(&["Tanh"]).named("tanh")];
    let strict = Policy { strict: true, ..policy(backends.clone(), &[]) };
    for message in [error(strict), error(policy(backends, &["op:Exp=flaky"]))] {
        assert!(message.contains("flaky") && message.contains("Exp does not compile"), "{message}");
    }
}

#[test]
fn the_test_backend_really_computes() {
    let policy = policy([Interpreter::taking(&["Abs"]).wrong_at("a").named("test")], &[]);
    let graph = graph("graph(x: f32[2]) { a = Abs(x); return a }");
    let session = Session::new(graph, SessionOptions { policy, passes: verifying() }).unwrap();
    let outputs = session.run(&[("x", Tensor::new([2], &[-1f32, 2.]).unwrap())]).unwrap();
    assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), [2., 3.]);
}
