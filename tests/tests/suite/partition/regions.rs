//! How regions grow, and what their boundaries hold.

use tenon_manager::{Need, Services};
use tenon_tests::{Interpreter, Sandbox};

use super::*;

const DIAMOND: &str = "graph(x: f32[4]) {
    a = Abs(x); b = Relu(a); c = Tanh(a); d = Add(b, c)
    return d
}";

fn taking(ops: &[&str]) -> Policy {
    policy([Interpreter::taking(ops).named("test")], &[])
}

#[test]
fn a_diamond_is_cut_where_one_region_would_be_a_cycle() {
    let partitioned = split(&graph(DIAMOND), &taking(&["Abs", "Relu", "Add"]));
    let report = Report::of(&partitioned);
    assert_eq!(outline(&report), ["test: a b", "reference: c", "test: d"]);
    assert_eq!(report.regions[0].outputs.len(), 2);
    insta::assert_snapshot!("diamond", partitioned.graph);
    insta::assert_snapshot!("diamond_report", report);
    insta::assert_snapshot!("diamond_json", serde_json::to_string_pretty(&report).unwrap());
}

#[test]
fn nodes_merge_into_their_producers_in_order() {
    let inputs: Vec<_> = (1..=10).map(|index| format!("i{index}: f32[2]")).collect();
    let graph = graph(&format!(
        "graph({}) {{
            n0 = Add(i1, i2); n1 = Add(i3, i4); n2 = Add(n0, n1)
            n3 = Sub(i5, i6); n4 = Sub(i7, n3); n5 = Add(n2, n4)
            n6 = Sub(i8, n5); n7 = Add(i9, n5); n8 = Add(n6, n7); n9 = Add(i10, n8)
            return n9
        }}",
        inputs.join(", ")
    ));
    assert_eq!(
        regions(&graph, &taking(&["Add"])),
        ["reference: n3 n4", "test: n0 n1 n2 n5 n7", "reference: n6", "test: n8 n9"]
    );
}

#[test]
fn a_concat_joins_its_producers() {
    let graph = graph(
        "graph(x: f32[2], y: f32[3]) {
            a = Relu(x); b = Relu(y); c = Concat(a, b, axis=0)
            return c
        }",
    );
    assert_eq!(regions(&graph, &taking(&["Relu", "Concat"])), ["test: a b c"]);
}

#[test]
fn an_edge_may_hold_several_outputs_and_several_users() {
    let graph = graph(
        "graph(x: f32[6]) {
            p, q, unused = Split(x, axis=0, split=[2, 2, 2]) from split
            a = Tanh(p); b = Exp(p); c = Sub(a, b); d = Sub(c, q)
            return d
        }",
    );
    let report = Report::of(&split(&graph, &taking(&["Split"])));
    assert_eq!(outline(&report), ["test: split", "reference: a b c d"]);
    assert_eq!((report.regions[0].outputs.len(), report.regions[1].inputs.len()), (2, 2));
}

#[test]
fn a_shared_constant_joins_nothing_and_is_in_both_bodies() {
    let graph = graph(
        "graph(x: f32[2]) {
            k: f32[2] = [1, 2]
            a = Add(x, k); b = Mul(x, k)
            return a, b
        }",
    );
    let partitioned = split(&graph, &taking(&["Add", "Mul"]));
    assert_eq!(outline(&Report::of(&partitioned)), ["test: a", "test: b"]);
    assert!(partitioned.graph.nodes().iter().all(|region| region.inputs.len() == 1));
}

#[test]
fn no_backend_sees_a_passed_constant_or_repeated_output() {
    let graph = graph(
        "graph(x: f32[2]) {
            k: f32[2] = [1, 2]
            y = Add(x, k); dead = Relu(y)
            return x as same, k, y, y as again
        }",
    );
    let partitioned = split(&graph, &taking(&["Add", "Relu"]));
    let [region] = partitioned.graph.nodes() else { panic!("{}", partitioned.graph) };
    let seen = tenon_partition::to_abi(&region.bodies[0].graph).unwrap();
    assert_eq!((seen.inputs.len(), seen.nodes.len(), seen.outputs.len()), (1, 1, 1));
    assert_eq!(partitioned.graph.output_names, graph.output_names);
}

#[test]
fn without_merging_each_node_is_a_region() {
    let policy = taking(&["Abs", "Relu", "Add"]);
    let report = Report::of(&split_under(&graph(DIAMOND), &policy, &without("merge-regions")));
    assert_eq!(outline(&report), ["test: a", "test: b", "reference: c", "test: d"]);
}

#[test]
fn a_later_stage_continues_the_report() {
    let mut report = Report::of(&split(&graph(DIAMOND), &taking(&["Tanh"])));
    report.append(report.clone());
    assert!(report.regions.iter().map(|region| region.id).eq(0..6));
    assert_eq!(
        report.summary(),
        "reference: 6 nodes in 4 regions (2 Abs, 2 Add, 2 Relu)\ntest: 2 nodes in 2 regions (2 Tanh)"
    );
}

/// The example backend, for which a region needs eight operations.
fn costly(sandbox: &Sandbox) -> Backend {
    let manifest = include_str!("../../../../manifests/example.toml");
    sandbox
        .write("plugins/example.toml", manifest.replace("default = false", "min_region_work = 8"));
    sandbox.link_library("tenon_example_backend");
    sandbox
        .registry()
        .backends(Some(&["example".into()]), &[], &Services::new(1), Need::Run)
        .unwrap()
        .remove(0)
}

#[test]
fn a_small_region_is_given_back_unless_the_user_insists() {
    let (sandbox, graph) = (Sandbox::default(), graph(DIAMOND));
    let (example, tanh) = (costly(&sandbox), Interpreter::taking(&["Tanh"]).named("tanh"));

    let report = Report::of(&split(&graph, &policy([example.clone()], &[])));
    assert_eq!(outline(&report), ["example: a b", "reference: c d"]);
    assert_eq!(reasons(&report)[1], "d example: its region has 4 operations, and needs 8 to pay");

    let next = Interpreter::taking(&["Tanh", "Add"]).named("next");
    assert_eq!(
        regions(&graph, &policy([example.clone(), next], &[])),
        ["example: a b", "next: c d"]
    );
    assert_eq!(regions(&graph, &policy([example.clone()], &["d=example"]))[2], "example: d");
    let strict = Policy { strict: true, ..policy([example, tanh], &[]) };
    assert_eq!(regions(&graph, &strict), ["example: a b", "tanh: c", "example: d"]);
}
