//! Matrix products, attention and recurrent layers.

use super::{Case, NOT_FINITE, check, check_kernels, cpu_paths};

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
fn one_row_reads_several_panels_by_turns() {
    for columns in [16, 100, 321, 1000] {
        let body = "p = MatMul(x, W); y = Add(p, B); return y";
        check(&Case::new(&format!("x[1,37] W[37,{columns}] B[{columns}]"), body));
    }
}

#[test]
fn narrow_floats_are_summed_in_f32() {
    // In 16 bits such a sum would stop growing at 256 or at 2,048.
    for (dtype, rows) in [("f16", 1), ("f16", 7), ("bf16", 1), ("bf16", 7)] {
        let body = format!(
            "w: {dtype}[4096, 70] = 1; h = Cast(x, to={dtype}); p = MatMul(h, w)
             y = Cast(p, to=f32); return y"
        );
        let case = Case::new(&format!("x[{rows},4096]"), &body).filled(0, |_| 1.);
        for (path, options) in cpu_paths() {
            let outputs = case.session(options).run(&case.inputs).unwrap();
            assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), vec![4096.; rows * 70], "{path}");
        }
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

#[test]
fn recurrent_layers_with_lengths_a_clip_and_other_functions() {
    let tensors = "x[5,3,4] W[2,76,4] R[2,76,19] B[2,152] P[2,57]";
    for more in [
        "clip=0.4",
        "input_forget=1",
        r#"activations=["HardSigmoid", "Relu", "Softsign", "Sigmoid", "Elu", "Tanh"]"#,
    ] {
        let body = format!(
            "lengths: i32[3] = [5, 1, 3]
             y, h, c = LSTM(x, W, R, B, lengths, _, _, P, hidden_size=19,
                            direction=\"bidirectional\", {more})
             return y, h, c"
        );
        check_kernels(&Case::new(tensors, &body), &["product", "recurrent"]);
    }
}
