//! Matrix products, attention and recurrent layers.

use super::{Case, NOT_FINITE, check, check_kernels};

#[test]
fn every_size_of_tile() {
    for columns in [1, 7, 17, 33, 49, 64, 131] {
        let rows: Vec<_> = (1..=9).map(|rows| format!("x{rows}[{rows},5]")).collect();
        let products: String =
            (1..=9).map(|rows| format!("y{rows} = MatMul(x{rows}, W); ")).collect();
        let body = format!("{products} return y1, y2, y3, y4, y5, y6, y7, y8, y9");
        check(&Case::new(&format!("{} W[5,{columns}]", rows.join(" ")), &body));
    }
}

#[test]
fn deep_tall_and_batched_products() {
    for tensors in [
        "a[13,1100] b[1100,70]",
        "a[700,9] b[9,18]",
        "a[2,3,5,7] b[2,3,7,19]",
        "a[2,1,5,7] b[3,7,4]",
        "a[3,4,5,7] b[3,1,7,4]",
        "a[5,7] b[2,7,1]",
    ] {
        check(&Case::new(tensors, "y = MatMul(a, b); return y").starting_with(0, &NOT_FINITE));
    }
    let body = "y = Gemm(a, B, c, transA=1, transB=1, alpha=0.5, beta=2.0); return y";
    for c in ["c[35]", "c[21,1]", "c[21,35]"] {
        check(&Case::new(&format!("a[300,21] B[35,300] {c}"), body));
    }
}

#[test]
fn bias_scale_residual_and_activation_join_the_product() {
    for activation in ["Relu", "Gelu", "HardSwish", "LeakyRelu"] {
        let body = format!(
            "a = MatMul(x, W); b = Add(B, a); c = Mul(b, S); d = Add(r, c); y = {activation}(d); return y"
        );
        let case = Case::new("x[2,9,6] r[2,9,37] W[6,37] B[37] S[37]", &body);
        check_kernels(&case.starting_with(1, &NOT_FINITE), &["product"]);
    }
}

#[test]
fn attention_with_and_without_a_mask() {
    for (queries, keys, size) in [(1, 3, 5), (29, 70, 16), (50, 17, 67)] {
        let tensors = format!("q[1,3,{queries},{size}] k[1,3,{keys},{size}] v[1,3,{keys},9]");
        check(&Case::new(&tensors, "y = Attention(q, k, v); return y"));
        let masked = Case::new(
            &format!("{tensors} m[{queries},{keys}]"),
            "y = Attention(q, k, v, m); return y",
        );
        check(&masked.starting_with(3, &vec![f32::NEG_INFINITY; keys]));
        check(
            &Case::new(&tensors, "y = Attention(q, k, v); return y")
                .starting_with(0, &NOT_FINITE[..3]),
        );
    }
}

#[test]
fn recurrent_layers() {
    for (direction, count) in [("forward", 1), ("reverse", 1), ("bidirectional", 2)] {
        for (op, gates, options, results) in [
            ("LSTM", 4, "", "y, h, c"),
            ("GRU", 3, ", linear_before_reset=1", "y, h"),
            ("GRU", 3, "", "y, h"),
            ("RNN", 1, "", "y, h"),
        ] {
            for (batch, hidden) in [(1, 5), (9, 19)] {
                let rows = gates * hidden;
                let tensors = format!(
                    "x[4,{batch},3] W[{count},{rows},3] R[{count},{rows},{hidden}] B[{count},{}] \
                     first[{count},{batch},{hidden}]",
                    2 * rows
                );
                let body = format!(
                    "{results} = {op}(x, W, R, B, _, first, hidden_size={hidden}, \
                     direction=\"{direction}\"{options}); return {results}"
                );
                check_kernels(&Case::new(&tensors, &body), &["product", "recurrent"]);
            }
        }
    }
}
