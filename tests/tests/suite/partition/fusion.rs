//! `fuse-ops` and `defuse-ops`.

use tenon_ir::{Node, structurally_equal};
use tenon_passes::{defuse_ops, fuse_ops};

use super::*;

const WINDOW: &str = "strides=[1, 1], dilations=[1, 1], pads=[0, 0, 0, 0]";

/// The composites and other nodes after fusing, which defusing must undo.
fn fused(graph: &Graph) -> Vec<String> {
    let mut fused = graph.clone();
    fuse_ops(&mut fused);
    tenon_ops::infer_types(&mut fused).unwrap();
    assert!(structurally_equal(&defused(&fused), graph), "{fused}");
    let name = |node: &Node| node.composite_name().unwrap_or(node.op.to_string());
    fused.nodes().iter().map(name).collect()
}

fn defused(graph: &Graph) -> Graph {
    let mut flat = graph.clone();
    defuse_ops(&mut flat);
    tenon_ops::infer_types(&mut flat).unwrap();
    flat
}

#[test]
fn a_chain_is_one_composite() {
    // Squeeze is a Reshape in the normal form.
    let graph = graph(
        "graph(x: f32[10, 1, 20]) {
            one: f32[] = 1
            a = Add(x, one); e = Exp(a); s = Reshape(e, shape=[10, 20]) from Squeeze(s)
            return s
        }",
    );
    assert_eq!(fused(&graph), ["fused_add_exp_reshape"]);
}

#[test]
fn inception_blocks_fuse_around_their_convolutions() {
    let block = |x: &str, y: &str| {
        format!(
            "{y}c0 = Conv({x}, w, {WINDOW}, group=1); {y}r0 = Relu({y}c0)
             {y}c1 = Conv({x}, v, {WINDOW}, group=1); {y}r1 = Relu({y}c1)
             {y} = Concat({y}r0, {y}r1, axis=1)"
        )
    };
    let graph = graph(&format!(
        "graph(x: f32[1, 4, 3, 3], w: f32[2, 4, 1, 1], v: f32[2, 4, 1, 1]) {{\n{}\n{}\nreturn z }}",
        block("x", "y"),
        block("y", "z"),
    ));
    assert_eq!(fused(&graph), ["fused_conv_relu", "fused_conv_relu", "Concat"].repeat(2));
}

#[test]
fn a_diamond_fuses_and_a_reduction_ends_a_composite() {
    let graph = graph(
        "graph(x: f32[2, 3]) {
            a = Abs(x); b = Relu(a); c = Tanh(a); d = Add(b, c)
            s = ReduceSum(d, axes=[1], keepdims=1); e = Exp(s); n = Neg(e)
            return n, e
        }",
    );
    assert_eq!(fused(&graph), ["fused_abs_relu_tanh_add_reducesum", "Exp", "Neg"]);
}

#[test]
fn a_residual_network_of_composites_defuses_to_the_flat_one() {
    let start = "graph(x: f32[1, 2, 4, 4], w: f32[2, 2, 1, 1]) {\n k: f32[2] = [0.5, 2]";
    let conv_norm = |x: &str, y: &str| {
        format!(
            "{y}c = Conv({x}, w, {WINDOW}, group=1)
             {y} = BatchNormalization({y}c, k, k, k, k, epsilon=0.001)"
        )
    };
    let pool = |x: &str| format!("p = MaxPool({x}, kernel_shape=[2, 2], {WINDOW})");
    let add_relu = "s = Add(b, p); y = Relu(s)";
    let (stem, branch) = (conv_norm("x", "a"), conv_norm("p", "b"));
    let flat = graph(&format!("{start}\n{stem}\n{}\n{branch}\n{add_relu}\nreturn y }}", pool("a")));

    let (conv_norm, pool) = (conv_norm("in", "out"), pool("in"));
    let nested = graph(&format!(
        r#"{start}
        a = Composite(x, w, k, name="conv_norm") body(in, w, k) {{ {conv_norm}; return out }}
        p = Composite(a, name="pool") body(in) {{ {pool}; return p }}
        y = Composite(p, w, k, name="block") body(p, w, k) {{
            b = Composite(p, w, k, name="conv_norm") body(in, w, k) {{ {conv_norm}; return out }}
            y = Composite(b, p, name="add_relu") body(b, p) {{ {add_relu}; return y }}
            return y
        }}
        return y }}"#
    ));
    assert!(structurally_equal(&defused(&nested), &flat), "{}", defused(&nested));
}

#[test]
fn a_body_may_return_an_input_a_constant_or_one_value_twice() {
    let nested = graph(
        r#"graph(x: f32[2]) {
            a, b, c, d = Composite(x, name="odd") body(p) {
                k: f32[2] = [1, 2]; r = Relu(p)
                return p, k, r, r as again
            }
            s = Add(a, b)
            return s, c, d
        }"#,
    );
    let flat = graph(
        "graph(x: f32[2]) { k: f32[2] = [1, 2]; r = Relu(x); s = Add(x, k); return s, r, r as d }",
    );
    assert!(structurally_equal(&defused(&nested), &flat));
}
