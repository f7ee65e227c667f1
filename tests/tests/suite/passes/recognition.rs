//! Compound operators as exporters spell them out, and look-alikes that are something else.

use super::left;

const NUMBERS: &str = "half: f32[] = 0.5; one: f32[] = 1; two: f32[] = 2; three: f32[] = 3
    six: f32[] = 6; zero: f32[] = 0; eps: f32[] = 0.00001; g: f32[4] = [1, 2, -1, 3]; b: f32[4] = [4, 3, 2, 1]";

fn of(body: &str) -> String {
    left("x: f32[2, 4, 4]", &format!("{NUMBERS}; {body}; return y"))
}

#[test]
fn gelu_in_any_order_of_its_factors() {
    let gate = |root| format!("r: f32[] = {root}; d = Div(x, r); e = Erf(d); p = Add(e, one)");
    for product in [
        "m = Mul(x, p); y = Mul(m, half)",
        "m = Mul(half, x); y = Mul(p, m)",
        "m = Div(p, two); y = Mul(x, m)",
    ] {
        assert_eq!(of(&format!("{}; {product}", gate(std::f32::consts::SQRT_2))), "Gelu");
        assert!(of(&format!("{}; {product}", gate(1.414))).contains("Erf"));
    }
}

#[test]
fn gelu_with_tanh_in_both_its_spellings() {
    let constants = "k: f32[] = 0.044715; c: f32[] = 0.7978846";
    let rest = "t = Tanh(a); p = Add(one, t); h = Mul(x, half); y = Mul(h, p)";
    for argument in [
        "q = Pow(x, three); s = Mul(q, k); u = Add(x, s); a = Mul(u, c)",
        "q = Mul(x, k); s = Mul(q, x); u = Add(s, one); v = Mul(x, c); a = Mul(v, u)",
    ] {
        assert_eq!(of(&format!("{constants}; {argument}; {rest}")), "Gelu");
    }
}

#[test]
fn silu_and_hard_swish() {
    assert_eq!(of("s = Sigmoid(x); y = Mul(s, x)"), "Swish");
    assert_eq!(of("n = Neg(x); s = Sigmoid(n); y = Mul(s, x)"), "Neg Sigmoid Mul");
    assert_eq!(of("s = HardSigmoid(x, alpha=0.16666667); y = Mul(x, s)"), "HardSwish");
    assert_eq!(of("s = HardSigmoid(x); y = Mul(x, s)"), "HardSigmoid Mul");
    assert_eq!(
        of("a = Add(x, three); c = Clip(a, zero, six); m = Mul(x, c); y = Div(m, six)"),
        "HardSwish"
    );
}

#[test]
fn layer_norm_over_the_last_axis_only() {
    let norm = |axis| {
        format!(
            "m = ReduceMean(x, axes=[{axis}]); d = Sub(x, m); q = Pow(d, two)
             v = ReduceMean(q, axes=[{axis}]); e = Add(v, eps); r = Sqrt(e); n = Div(d, r)
             s = Mul(n, g); y = Add(s, b)"
        )
    };
    assert_eq!(of(&norm(-1)), "LayerNormalization");
    assert!(of(&norm(1)).contains("ReduceMean"));
}

#[test]
fn layer_norm_as_keras_writes_it() {
    let body =
        "m = ReduceMean(x, axes=[2]); d = Sub(x, m); q = Mul(d, d); v = ReduceMean(q, axes=[2])
                e = Add(v, eps); r = Sqrt(e); i = Reciprocal(r); k = Mul(i, g)
                l = Mul(x, k); o = Mul(m, k); s = Sub(b, o); y = Add(l, s)";
    assert_eq!(of(body), "LayerNormalization");
}

#[test]
fn rms_norm() {
    let body = "q = Pow(x, two); v = ReduceMean(q, axes=[-1]); e = Add(v, eps); r = Sqrt(e)
                i = Div(one, r); n = Mul(x, i); y = Mul(g, n)";
    assert_eq!(of(body), "RMSNormalization");
}

#[test]
fn attention_with_each_kind_of_mask() {
    let inputs = "q: f32[2, 3, 4, 5], k: f32[2, 3, 6, 5], v: f32[2, 3, 6, 7], m: f32[2, 1, 1, 6], keep: bool[4, 6]";
    let attend = |masking: &str, weights: &str, outputs: &str| {
        let scores = "t = Transpose(k, perm=[0, 1, 3, 2]); h = Mul(q, half); p = MatMul(h, t); s = Div(p, three)";
        let body =
            format!("{NUMBERS}; {scores}; {masking}; w = Softmax(l); {weights}; return {outputs}");
        left(inputs, &body)
    };
    let (plain, added) = ("y = MatMul(w, v)", "l = Add(s, m)");
    assert_eq!(attend(added, plain, "y"), "Attention");
    assert_eq!(
        attend(added, "n = IsNaN(w); z = Where(n, zero, w); y = MatMul(z, v)", "y"),
        "Attention"
    );
    let selected = |fill| format!("fill: f32[] = {fill}; l = Where(keep, s, fill)");
    for fill in ["-3e38", "-4"] {
        assert_eq!(attend(&selected(fill), plain, "y"), "Where Where MaskedAttention");
    }
    assert!(attend(added, plain, "y, w").contains("Softmax"));
}
