//! Patterns, checkers, and the choice among what they accept.

use tenon_ir::{Node, structurally_equal};
use tenon_plugin_api::sdk::{Chain, Operand, Pattern};
use tenon_tests::Interpreter;

use super::*;

const ADD_RELU: &str = "graph(x: f32[2], y: f32[2]) { a = Add(x, y); r = Relu(a); return r }";

const COMPOSITE: &str = r#"graph(x: f32[2], y: f32[2]) {
    r = Composite(x, y, name="test.add_relu") body(p, q) { a = Add(p, q); r = Relu(a); return r }
    n = Relu(r)
    return n
}"#;

fn add_relu() -> Vec<Pattern> {
    Chain::new("add_relu", &["Add"]).then(&["Relu"], &[]).patterns()
}

/// The list that a pass shows at each node.
fn lists(graph: &Graph, attribute: &str) -> Vec<String> {
    let list = |node: &Node| node.attrs.get::<Vec<String>>(attribute).unwrap().unwrap_or_default();
    graph.nodes().iter().map(|node| list(node).join(" ")).collect()
}

fn matches(text: &str, patterns: Vec<Pattern>) -> Vec<String> {
    let policy = policy([Interpreter::default().patterns(patterns).named("t")], &[]);
    let mut found = lists(&after(&["match-patterns"], &graph(text), &policy), "matches");
    found.retain(|list| !list.is_empty());
    found
}

#[test]
fn annotating_twice_equals_annotating_once_with_both() {
    let [a, b] = [("a", "Relu"), ("b", "Add")].map(|it| Interpreter::taking(&[it.1]).named(it.0));
    let annotate = |graph: &Graph, backends: &[Backend]| {
        after(&["annotate-target"], graph, &policy(backends, &[]))
    };
    let once = annotate(&graph(ADD_RELU), &[a.clone(), b.clone()]);
    let twice = annotate(&annotate(&graph(ADD_RELU), &[a]), &[b]);
    assert_eq!(lists(&once, "targets"), ["b", "a"]);
    assert!(structurally_equal(&once, &twice), "{once}\n{twice}");
}

#[test]
fn all_who_accept_stay_candidates_and_priority_decides() {
    let a = Interpreter::taking(&["Relu"]).named("a");
    let b = Interpreter::taking(&["Relu", "Add"]).named("b");
    let (graph, a_first) = (graph(ADD_RELU), policy([a.clone(), b.clone()], &[]));
    assert_eq!(lists(&after(&["annotate-target"], &graph, &a_first), "targets"), ["b", "a b"]);
    assert_eq!(lists(&after(&["place"], &graph, &a_first), "place"), ["b", "a"]);
    assert_eq!(regions(&graph, &a_first), ["b: a", "a: r"]);
    assert_eq!(regions(&graph, &policy([b, a], &[])), ["b: a r"]);
}

#[test]
fn a_checker_sees_types() {
    let policy = policy([Interpreter::taking(&["Relu"]).only(&[DType::F32]).named("test")], &[]);
    let relus = |ty| graph(&format!("graph(x: {ty}[2]) {{ a = Relu(x); b = Relu(a); return b }}"));
    assert_eq!(regions(&relus("f32"), &policy), ["test: a b"]);

    let report = Report::of(&split_under(&relus("f16"), &policy, &without("decompose")));
    assert_eq!(outline(&report), ["reference: a b"]);
    let reason = "test: f16 is not supported, only [f32]";
    assert_eq!(reasons(&report), [format!("a {reason}"), format!("b {reason}")]);
}

#[test]
fn a_composite_goes_whole_to_its_backend() {
    let first = Interpreter::taking(&["Add", "Relu"]).patterns(add_relu()).named("first");
    let test = Interpreter::default().patterns(add_relu()).named("test");
    let (graph, both) = (graph(COMPOSITE), policy([first.clone(), test], &[]));
    let targets = lists(&after(&["annotate-target"], &graph, &both), "targets");
    assert_eq!(targets, ["", "test.add_relu(a, r)", "first"]);
    let report = Report::of(&split(&graph, &both));
    assert_eq!(outline(&report), ["test: a r", "first: n"]);
    assert_eq!(report.regions[0].patterns, ["test.add_relu"]);
    insta::assert_snapshot!("placed_composite", after(&["place"], &graph, &both));

    assert_eq!(regions(&graph, &policy([first], &[])), ["first: a r n"]);
}

#[test]
fn a_composite_must_be_what_its_name_says() {
    let policy = policy([Interpreter::default().patterns(add_relu()).named("test")], &[]);
    let error = try_split(&graph(&COMPOSITE.replace("Add(", "Mul(")), &policy).unwrap_err();
    assert_eq!(
        error.to_string(),
        "composite `test.add_relu` at Mul `a` cannot go to its backend: \
         its body matches no pattern of that name"
    );
}

#[test]
fn a_value_that_is_used_elsewhere_ends_a_match() {
    assert_eq!(matches(ADD_RELU, add_relu()), ["t.add_relu(a, r)"]);
    for ending in ["return r, a", "n = Neg(a); return r, n"] {
        assert_eq!(matches(&ADD_RELU.replace("return r", ending), add_relu()), [""; 0]);
    }
    let sum = Chain::new("sum", &["Exp"]).then(&["Add"], &[Operand::ANY]).patterns();
    assert_eq!(matches("graph(x: f32[2]) { e = Exp(x); s = Add(e, e); return s }", sum), [""; 0]);
}

#[test]
fn only_a_commutative_operator_matches_in_both_orders() {
    let text = "graph(x: f32[2]) { k: f32[] = 2; e = Exp(x); s = Add(k, e); return s }";
    let shift = || Chain::new("shift", &["Exp"]).then(&["Add", "Sub"], &[Operand::CONSTANT]);
    assert_eq!(matches(text, shift().patterns()), ["t.shift(e, s)"]);
    assert_eq!(matches(&text.replace("Add", "Sub"), shift().patterns()), [""; 0]);
    assert_eq!(matches(&text.replace("(k, e)", "(x, e)"), shift().patterns()), [""; 0]);
}

#[test]
fn a_pattern_may_use_one_of_its_nodes_twice() {
    let gate =
        Chain::new("gate", &["Exp"]).then(&["Tanh"], &[]).then(&["Mul"], &[Operand::node(0)]);
    let text = "graph(x: f32[2]) { e = Exp(x); t = Tanh(e); m = Mul(e, t); return m }";
    assert_eq!(matches(text, gate.clone().patterns()), ["t.gate(e, t, m)"]);
    let other = text.replace("m = Mul(e", "f = Exp(x); m = Mul(f");
    assert_eq!(matches(&other, gate.patterns()), [""; 0]);
}

#[test]
fn of_overlapping_matches_the_largest_wins() {
    let text = "graph(x: f32[2]) {
        e = Exp(x); f = Exp(e); g = Neg(x); a = Add(f, g); r = Relu(a)
        return r
    }";
    let chain = Chain::new("p", &["Exp", "Neg"]).then(&["Add"], &[Operand::ANY]);
    let patterns = chain.maybe(&["Relu"], &[]).patterns();
    let found = matches(text, patterns.clone());
    assert_eq!(found, ["t.p(f, a) t.p(g, a)", "t.p(f, a, r) t.p(g, a, r)"]);

    let policy = policy([Interpreter::default().patterns(patterns).named("t")], &[]);
    let mut placed = regions(&graph(text), &policy);
    placed.sort();
    assert_eq!(placed, ["reference: e", "reference: g", "t: f a r"]);
    let unmatched = split_under(&graph(text), &policy, &without("match-patterns"));
    assert_eq!(outline(&Report::of(&unmatched)), ["reference: e f g a r"]);
}

#[test]
fn the_result_of_every_pass_can_be_read_back_and_planned() {
    let test = Interpreter::taking(&["Relu"]).patterns(add_relu()).channels_last().named("test");
    let (graph, policy) = (graph(&ADD_RELU.replace("[2]", "[2, 3, 4]")), policy([test], &[]));
    let direct = split(&graph, &policy).graph;
    for pass in tenon_partition::PASSES {
        let shown = tenon_ir::text::parse(&after(&[pass], &graph, &policy).to_string()).unwrap();
        assert!(structurally_equal(&split(&shown, &policy).graph, &direct), "{shown}");
    }
}

#[test]
fn an_unknown_or_needed_pass_is_named() {
    let run =
        |pass, cx| tenon_partition::run_passes(graph(ADD_RELU), &[pass], &Policy::default(), &cx);
    assert!(
        matches!(run("plaice", verifying()), Err(Error::UnknownPass { pass, .. }) if pass == "plaice")
    );
    assert!(matches!(run("partition", without("place")), Err(Error::Required("place"))));
}
