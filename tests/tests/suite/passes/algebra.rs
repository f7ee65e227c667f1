//! Exact rewrites, common subexpressions and dead code.

use super::{left, simplified};

#[test]
fn movements_merge_and_cancel() {
    let body = "a = Transpose(x, perm=[1, 2, 0]); b = Transpose(a, perm=[2, 0, 1])
                c = Flatten(b, axis=1); d = Flatten(c, axis=2); y = Relu(d); return y";
    assert_eq!(left("x: f32[2, 3, 4]", body), "Reshape Relu");
    assert_eq!(left("x: f32[1, 3]", "y = Transpose(x); return y"), "Reshape");
}

#[test]
fn a_flattened_softmax_is_restored_only_if_its_rows_are_the_same() {
    let body = |axis| {
        format!(
            "f = Flatten(x, axis={axis}); p = Softmax(f); s = Shape(x); y = Reshape(p, s); return y"
        )
    };
    assert_eq!(left("x: f32[2, 3, 4]", &body(2)), "Softmax");
    assert_eq!(left("x: f32[2, 3, 4]", &body(1)), "Reshape Softmax Reshape");
}

#[test]
fn a_reversal_and_a_square_transpose_keep_their_type_but_are_not_idle() {
    let body = "s: i64[1] = -1; e: i64[1] = -9; a: i64[1] = 0; y = Slice(x, s, e, a, s); return y";
    assert_eq!(left("x: f32[3]", body), "Slice");
    assert_eq!(left("x: f32[3, 3]", "y = Transpose(x); return y"), "Transpose");
}

#[test]
fn a_rewrite_that_would_change_a_shape_is_refused() {
    assert_eq!(left("x: f32[3]", "one: f32[] = 1; y = Mul(x, one); return y"), "");
    assert_eq!(left("x: f32[3]", "one: f32[1, 1] = 1; y = Mul(x, one); return y"), "Mul");
}

#[test]
fn a_choice_between_equal_constants_is_none_but_the_two_zeros_differ() {
    let choice = |b| format!("a: f32[] = 0; b: f32[] = {b}; y = Where(c, a, b); return y");
    assert_eq!(left("c: bool[3]", &choice("0")), "");
    assert_eq!(left("c: bool[3]", &choice("-0")), "Where");
}

#[test]
fn work_is_done_before_a_broadcast() {
    let body = "s: i64[2] = [50, 3]; a = Expand(x, s); b = Exp(a); y = Add(b, z); return y";
    let graph = simplified("x: f32[3], z: f32[50, 3]", body);
    assert_eq!(super::ops(&graph), "Exp Add");
    assert_eq!(graph.shape(graph.nodes()[0].outputs[0]), [3]);
}

#[test]
fn twins_merge_and_keep_both_names() {
    let body = "p: f32[] = 2; q: f32[] = 2; a = Add(x, p); b = Add(x, q); dead = Exp(x)
                y = Sub(a, b); return y, b";
    let graph = simplified("x: f32[3]", body);
    assert_eq!(super::ops(&graph), "Add Sub");
    assert_eq!(graph.nodes()[0].origin.names, ["a".into(), "b".into()]);
    assert_eq!(graph.output_names, ["y".into(), "b".into()]);
}

#[test]
fn nodes_that_differ_in_an_attribute_stay_apart() {
    let body = "a = Softmax(x, axis=0); b = Softmax(x, axis=1); return a, b";
    assert_eq!(left("x: f32[3, 3]", body), "Softmax Softmax");
}

#[test]
fn a_long_chain_of_rewrites_keeps_every_name() {
    let flatten = |i| format!("v{} = Flatten(v{i}, axis={});", i + 1, 2 * (i % 2));
    let body: String = (0..20_001).map(flatten).collect();
    let graph = simplified("v0: f32[2, 3]", &format!("{body} return v20001"));
    assert_eq!(graph.nodes().len(), 1);
    assert_eq!(graph.nodes()[0].origin.names.len(), 20_001);
}
