//! The user's say: `--place` rules and `--strict`.

use tenon_plugin_api::sdk::Chain;
use tenon_tests::Interpreter;

use super::*;

const MODEL: &str = "graph(x: f32[2]) {
    a = Add(x, x) from stem/add
    r = Relu(a) from stem/relu
    t = Tanh(r) from head/tanh
    e = Exp(t) from head/exp
    return e
}";

fn with_rules(rules: &[&str]) -> Policy {
    let add_relu = Chain::new("add_relu", &["Add"]).then(&["Relu"], &[]).patterns();
    let a = Interpreter::taking(&["Add", "Relu"]).patterns(add_relu.clone()).named("a");
    let b = Interpreter::taking(&["Relu", "Tanh"]).patterns(add_relu).named("b");
    policy([a, b], rules)
}

fn error(policy: &Policy) -> String {
    try_split(&graph(MODEL), policy).unwrap_err().to_string()
}

#[test]
fn the_last_matching_rule_wins() {
    let placed = |rules| regions(&graph(MODEL), &with_rules(rules));
    let (stem, head) = ("a: stem/add stem/relu", "reference: head/tanh head/exp");
    assert_eq!(placed(&["op:Tanh=b", "head/*=reference"]), [stem, head]);
    assert_eq!(
        placed(&["head/*=reference", "op:Tanh=b"]),
        [stem, "b: head/tanh", "reference: head/exp"]
    );
}

#[test]
fn a_match_does_not_swallow_a_node_that_is_pinned_elsewhere() {
    let placed = regions(&graph(MODEL), &with_rules(&["op:Add=a", "op:Relu=b"]));
    assert_eq!(placed, ["a: stem/add", "b: stem/relu head/tanh", "reference: head/exp"]);
}

#[test]
fn a_pinned_node_takes_along_the_match_that_it_needs() {
    let placed = regions(&graph(MODEL), &with_rules(&["op:Add=b"]));
    assert_eq!(placed, ["b: stem/add stem/relu head/tanh", "reference: head/exp"]);
}

#[test]
fn a_rule_that_cannot_be_kept_is_an_error() {
    assert_eq!(
        error(&with_rules(&["head/*=b"])),
        "rule `head/*=b`: `b` declines Exp `head/exp`: Exp is not supported"
    );
    assert_eq!(
        error(&with_rules(&["op:Add=c"])),
        "rule `op:Add=c`: `c` is not among the backends, which are `a`, `b`, `reference`"
    );
}

#[test]
fn strict_lists_every_node_that_falls_back() {
    let mut strict = Policy { strict: true, ..with_rules(&[]) };
    strict.backends.push(Interpreter::default().named("c"));
    strict.backends.remove(1);
    assert_eq!(
        error(&strict),
        "--strict forbids `reference`, and no backend takes these nodes:
  Tanh `head/tanh` (a: Tanh is not supported; c: Tanh is not supported)
  Exp `head/exp` (a: Exp is not supported; c: Exp is not supported)"
    );
}

#[test]
fn a_rule_for_reference_is_no_fallback() {
    let strict = Policy { strict: true, ..with_rules(&["op:Exp=reference"]) };
    assert_eq!(regions(&graph(MODEL), &strict)[2], "reference: head/exp");
}
