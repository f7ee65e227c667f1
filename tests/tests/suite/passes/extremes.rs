//! Constants for which a rewrite would change more than rounding, and which it must leave alone.

use tenon::Tensor;
use tenon_ops::evaluate_graph;
use tenon_passes::{Folder, PassContext, simplify, specialize};
use tenon_plugin_api::Element;
use tenon_tests::model;
use tenon_tools::compare;

use super::{left, ops};

/// Checks `y` after all passes, for an input `x` of this shape.
#[track_caller]
fn check<T: Element>(shape: &[usize], x: &[T], body: &str, expected: &[T], tolerance: f64) {
    let model = model(&format!("x: {}{shape:?}", T::DTYPE), &format!("{body}; return y"));
    let inputs = [Tensor::new(shape, x).unwrap()];
    let mut graph = specialize(&model, &inputs).unwrap();
    simplify(&mut graph, &PassContext::default(), &Folder::default()).unwrap();
    let y = evaluate_graph(&graph, &inputs).unwrap().remove(0);
    let difference = compare(&y, &Tensor::new(y.shape(), expected).unwrap());
    assert!(difference.is_within(Some(tolerance)), "{difference} after\n{graph}");
}

/// Checks a model of one pixel, in which `c` is a convolution with these weights and this bias.
#[track_caller]
fn check_layer(x: &[f32], weights: &[f32], bias: f32, rest: &str, expected: f32) {
    let shape = [1, x.len(), 1];
    let layer = format!("w: f32{shape:?} = {weights:?}; b: f32[1] = {bias:?}; c = Conv(x, w, b)");
    check(&shape, x, &format!("{layer}; {rest}"), &[expected], 1e-6);
}

fn times(factor: f32) -> String {
    format!("k: f32[] = {factor:?}; y = Mul(c, k)")
}

fn batch_norm(scale: f32, mean: f32, variance: f32) -> String {
    format!(
        "g: f32[1] = {scale:?}; z: f32[1] = 0; m: f32[1] = {mean:?}; v: f32[1] = {variance:?}
         y = BatchNormalization(c, g, z, m, v, epsilon=0.0)"
    )
}

#[test]
fn scaled_weights_neither_overflow_nor_underflow() {
    for scaling in [times, |factor| batch_norm(factor, 0., 1.)] {
        check_layer(&[1e-36], &[1e36], 0., &scaling(1e3), 1e3);
        check_layer(&[1e30], &[1e-30], 0., &scaling(1e-20), 1e-20);
        check_layer(&[f32::INFINITY], &[1e-30], 0., &scaling(1e-20), f32::INFINITY);
    }
}

#[test]
fn terms_that_cancel_are_not_scaled_first() {
    check_layer(&[1e10, 1e10], &[1., -1.], 0., &times(1e30), 0.);
    check_layer(&[1e37], &[-1.], 1e37, &times(100.), 0.);
    check_layer(&[1_000_001.], &[1.], 0., &batch_norm(1., 1e6, 9.), 1. / 3.);
}

#[test]
fn a_shift_that_takes_away_a_large_bias_still_rounds() {
    // Floats near 1.5 × 2²³ are whole numbers.
    check_layer(&[2.25], &[1.], 12_582_912., "k: f32[] = -12582912; y = Add(c, k)", 2.);
    check_layer(&[-3e38], &[1.], 3e38, "k: f32[] = 3e38; y = Add(c, k)", 3e38);
}

#[test]
fn a_negative_factor_keeps_the_sign_of_zero() {
    let rest = "k: f32[] = -2; s = Mul(c, k); y = Reciprocal(s)";
    check_layer(&[1., 1.], &[1., -1.], 0., rest, f32::NEG_INFINITY);
    let body = "w: f32[2, 1, 1] = [1, 2]; k: f32[2, 1] = [-2, 0]; c = Conv(x, w); s = Mul(c, k)
                y = Add(s, k); return y";
    assert_eq!(left("x: f32[1, 1, 3]", body), "Conv");
}

#[test]
fn padding_stays_apart_from_weights_that_are_not_finite() {
    let padded = |weight: &str| {
        let pad = "p: i64[6] = [0, 0, 1, 0, 0, 0]; a = Pad(x, p)";
        left(
            "x: f32[1, 1, 2]",
            &format!("w: f32[1, 1, 1] = {weight}; {pad}; y = Conv(a, w); return y"),
        )
    };
    assert_eq!([padded("2"), padded("inf")], ["Conv", "Pad Conv"]);
}

#[test]
fn every_plan_gives_folded_weights_the_same_key() {
    let body = "w: f32[300, 1, 1] = 3; g: f32[300] = 2; c = Conv(x, w)
                y = BatchNormalization(c, g, g, g, g); return y";
    let model = model("x: f32[1, 1, length]", body);
    let [first, second] = [2, 3].map(|length| {
        let x = Tensor::new([1, 1, length], &vec![0f32; length]).unwrap();
        let mut graph = specialize(&model, &[x]).unwrap();
        simplify(&mut graph, &PassContext::default(), &Folder::default()).unwrap();
        assert_eq!(ops(&graph), "Conv");
        graph.constant(graph.nodes()[0].inputs[1]).unwrap().key()
    });
    assert_eq!(first, second);
}

#[test]
fn two_scales_of_a_normalisation_are_multiplied_only_in_range() {
    let body = |scale: &str, dtype: &str| {
        format!("g: {dtype}[3] = {scale}; n = LayerNormalization(x, g); y = Mul(n, g)")
    };
    check(&[3], &[2f32; 3], &body("1e30", "f32"), &[0.; 3], 0.);
    let half = tenon_plugin_api::f16::from_f32;
    check(&[3], &[half(2.); 3], &body("300", "f16"), &[half(0.); 3], 0.);
}

#[test]
fn a_gate_whose_steps_lose_digits_is_no_activation() {
    let gate = "s = Sigmoid(a); y = Mul(x, s)";
    let rounded = "k: f32[] = 1e9; n = Neg(k); u = Add(x, k); a = Add(u, n)";
    check(&[1], &[4f32], &format!("{rounded}; {gate}"), &[2.], 0.);
    // The factors multiply to 1e-50, which an f32 does not hold.
    let tiny = "k: f32[] = 1e-25; u = Mul(x, k); a = Mul(u, k)";
    check(&[1], &[f32::INFINITY], &format!("{tiny}; {gate}"), &[f32::INFINITY], 0.);
    let cancelled = "m: f32[] = -1; q = Mul(x, x); n = Mul(q, m); u = Add(x, q); a = Add(u, n)";
    check(&[1], &[1e9f32], &format!("{cancelled}; {gate}"), &[5e8], 0.);
}

#[test]
fn a_factor_stays_on_the_operand_that_it_keeps_in_range() {
    let body = |factor: f32| {
        format!(
            "k: f32[] = {factor:?}; v: f32[2, 1] = [5, 7]; t = Transpose(x); a = Mul(x, k)
             b = Mul(t, k); s = MatMul(a, b); p = Softmax(s); y = MatMul(p, v)"
        )
    };
    check(&[2, 1], &[1e25f32, -1e25], &body(1e-18), &[5., 7.], 0.);
}

#[test]
fn f64_keeps_the_digits_that_an_attribute_would_lose() {
    let swish = "k: f64[] = 1.702; a = Mul(x, k); s = Sigmoid(a); y = Mul(x, s)";
    check(&[1], &[1f64], swish, &[1. / (1. + (-1.702f64).exp())], 1e-14);
    let norm = "e: f64[] = 0.1; q = Mul(x, x); m = ReduceMean(q, axes=[0]); s = Add(m, e)
                r = Sqrt(s); y = Div(x, r)";
    check(&[1], &[0.1f64], norm, &[0.1 / 0.11f64.sqrt()], 1e-14);
    let attention = "c: f64[] = 0.1; t: f64[1, 2] = [0, 1]; v: f64[2, 1] = [0, 1]; s = MatMul(x, t)
                     l = Mul(s, c); p = Softmax(l); y = MatMul(p, v)";
    check(&[1, 1], &[10f64], attention, &[1. / (1. + (-1f64).exp())], 1e-14);
    let hard = "k: f64[] = 0.1666667; t: f64[] = 3; z: f64[] = 0; six: f64[] = 6; a = Add(x, t)
                c = Clip(a, z, six); m = Mul(x, c); y = Mul(m, k)";
    check(&[1], &[1f64], hard, &[4. * 0.166_666_7], 1e-14);
}

#[test]
fn random_operators_are_neither_folded_nor_merged() {
    let body = "k: f32[4] = 0.5; a = Bernoulli(k); b = Bernoulli(k); c = RandomNormal(shape=[4])
                d = RandomNormal(shape=[4]); return a, b, c, d";
    let mut graph = model("", body);
    simplify(&mut graph, &PassContext::default(), &Folder::default()).unwrap();
    assert_eq!(ops(&graph), "Bernoulli Bernoulli RandomNormal RandomNormal");
}
