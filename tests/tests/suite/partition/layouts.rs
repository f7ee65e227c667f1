//! Layouts, and the copies between them. The test backend checks that it has what it asked for.

use tenon_ir::Layout;
use tenon_tests::Interpreter;

use super::*;

const NETWORK: &str = "graph(x: f32[1, 2, 2, 2]) {
    w: f32[2, 2, 1, 2] = [1, 2, 3, 4, 5, 6, 7, 8]
    c = Conv(x, w, strides=[1, 1], dilations=[1, 1], pads=[0, 0, 0, 1], group=1)
    r = Relu(c)
    d = Conv(r, w, strides=[1, 1], dilations=[1, 1], pads=[0, 0, 0, 1], group=1)
    y = Add(d, x)
    return y
}";

fn nhwc(name: &str, ops: &[&str]) -> Backend {
    Interpreter::taking(ops).channels_last().named(name)
}

/// Each copy as `backend: value from to`.
fn copies(text: &str, backends: impl Into<Vec<Backend>>) -> Vec<String> {
    let report = Report::of(&split(&graph(text), &policy(backends, &[])));
    let copies = report.copies.iter().map(|copy| {
        let backend = &report.regions[copy.region].backend;
        format!("{backend}: {} {} {}", copy.value, copy.from, copy.to)
    });
    copies.collect()
}

#[test]
fn copies_remain_only_at_the_edges() {
    let test = nhwc("test", &["Conv", "Relu", "Add"]);
    assert_eq!(copies(NETWORK, [test.clone()]), ["test: x NCHW NHWC", "test: y NHWC NCHW"]);
    let (graph, policy) = (graph(NETWORK), policy([test], &[]));
    let report = Report::of(&split(&graph, &policy));
    assert!(report.layouts.iter().any(|it| (&*it.name, &*it.layout) == ("w", "OHWI")));
    insta::assert_snapshot!("channels_last", after(&["infer-layout"], &graph, &policy));
}

#[test]
fn backends_that_agree_pass_tensors_without_a_copy() {
    let backends = [nhwc("a", &["Conv"]), nhwc("b", &["Relu", "Add"])];
    assert_eq!(copies(NETWORK, backends), ["a: x NCHW NHWC", "b: y NHWC NCHW"]);
}

#[test]
fn whoever_asks_for_a_layout_copies() {
    assert_eq!(
        copies(NETWORK, [nhwc("a", &["Conv"]), Interpreter::taking(&["Add"]).named("plain")]),
        ["a: x NCHW NHWC", "a: c NHWC NCHW", "a: r NCHW NHWC", "a: d NHWC NCHW"]
    );
}

#[test]
fn a_backend_that_follows_its_operand_sinks_the_copy() {
    let follower = Interpreter::taking(&["Relu", "Add"])
        .layouts(|group, _| group.root().input(0).layout().clone());
    let backends = [nhwc("a", &["Conv"]), follower.named("b")];
    assert_eq!(copies(NETWORK, backends), ["a: x NCHW NHWC", "b: y NHWC NCHW"]);
}

#[test]
fn users_and_outputs_share_one_copy() {
    let text = "graph(x: f32[2, 3, 4]) { r = Relu(x); t = Tanh(r); e = Exp(r); return t, e, r }";
    assert_eq!(
        copies(text, [nhwc("a", &["Relu"])]),
        ["a: x plain [0, 2, 1]", "a: r [0, 2, 1] plain"]
    );
}

#[test]
fn the_same_memory_is_renamed_at_a_boundary() {
    let text = "graph(x: f32[2, 3, 1, 1]) { r = Relu(x); t = Tanh(r); return t, r }";
    assert_eq!(copies(text, [nhwc("a", &["Relu"])]), [""; 0]);
    let partitioned = split(&graph(text), &policy([nhwc("a", &["Relu"])], &[]));
    let body = &partitioned.graph.nodes()[0].bodies[0].graph;
    assert_eq!(body[body.inputs[0]].layout, Layout::channels_last(4));
    assert!(partitioned.graph.outputs.iter().all(|&it| partitioned.graph[it].layout.is_plain()));
}

#[test]
fn a_backend_gets_a_constant_in_its_layout() {
    let partitioned = split(&graph(NETWORK), &policy([nhwc("a", &["Conv"])], &[]));
    let seen = tenon_partition::to_abi(&partitioned.graph.nodes()[0].bodies[0].graph).unwrap();
    let region = tenon_plugin_api::sdk::Region::new(&seen);
    let weights = region.values().find(|value| value.is_constant()).unwrap();
    assert_eq!(weights.to_vec::<f32>().unwrap(), [1., 3., 2., 4., 5., 7., 6., 8.]);
}

#[test]
fn labels_pass_through_transposes_in_both_directions() {
    let text = "graph(x: f32[1, 4, 4, 2]) {
        t = Transpose(x, perm=[0, 3, 1, 2])
        p = MaxPool(t, kernel_shape=[2, 2], strides=[2, 2], dilations=[1, 1], pads=[0, 0, 0, 0])
        y = Transpose(p, perm=[2, 3, 0, 1])
        return y
    }";
    let region = Report::of(&split(&graph(text), &Policy::default())).regions.remove(0);
    assert_eq!([&region.inputs[0].layout, &region.outputs[0].layout], ["NHWC", "HWNC"]);
}

#[test]
fn without_the_pass_all_is_plain() {
    let policy = policy([nhwc("a", &["Conv"])], &[]);
    let report = Report::of(&split_under(&graph(NETWORK), &policy, &without("infer-layout")));
    assert_eq!((report.regions.len(), report.layouts.len(), report.copies.len()), (4, 0, 0));
}
