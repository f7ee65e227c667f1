//! Constant folding, and folding into a layer's weights.

use tenon_passes::PassContext;

use super::{left, ops, simplified, simplified_under};

const IMAGE: &str = "x: f32[1, 2, 4, 4]";
const WEIGHTS: &str =
    "w: f32[2, 2, 1, 1] = [1, -2, 0.5, 3]; g: f32[2] = [2, -1]; b: f32[2] = [1, 4]
                       m: f32[2] = [0.5, -3]; v: f32[2] = [4, 0.25]";

fn on_image(body: &str) -> String {
    left(IMAGE, &format!("{WEIGHTS}; {body}"))
}

#[test]
fn batch_norm_joins_each_kind_of_layer_under_both_names() {
    let body =
        format!("{WEIGHTS}; c = Conv(x, w); n = BatchNormalization(c, g, b, m, v); return n");
    let graph = simplified(IMAGE, &body);
    assert_eq!(ops(&graph), "Conv");
    assert_eq!(graph.nodes()[0].origin.names, ["c".into(), "n".into()]);

    let grouped = "u: f32[2, 1, 1, 2] = [1, 2, 3, 4]; c = ConvTranspose(x, u, b, group=2)";
    let norm = "n = BatchNormalization(c, g, b, m, v); return n";
    assert_eq!(on_image(&format!("{grouped}; {norm}")), "ConvTranspose");
    for transposed in [0, 1] {
        let gemm = format!("u: f32[2, 2] = [1, 2, 3, 4]; c = Gemm(x, u, b, transB={transposed})");
        assert_eq!(left("x: f32[3, 2]", &format!("{WEIGHTS}; {gemm}; {norm}")), "Gemm");
    }
}

#[test]
fn a_result_that_is_used_twice_is_not_folded_away() {
    let body = "c = Conv(x, w); n = BatchNormalization(c, g, b, m, v); return n, c";
    assert_eq!(on_image(body), "Conv BatchNormalization");
}

#[test]
fn shared_weights_are_left_alone_for_their_other_user() {
    let body = "c = Conv(x, w); n = BatchNormalization(c, g, b, m, v); y = Conv(n, w); return y";
    assert_eq!(on_image(body), "Conv Conv");
}

#[test]
fn only_a_constant_along_the_channels_is_a_scale() {
    let scaled =
        |ty| format!("k: f32{ty} = [2, 3]; c = Conv(x, w); s = Mul(k, c); y = Add(s, k); return y");
    let small = |body: String| left("x: f32[1, 2, 2, 2]", &format!("{WEIGHTS}; {body}"));
    assert_eq!(small(scaled("[2, 1, 1]")), "Conv");
    assert_eq!(small(scaled("[2]")), "Conv Mul Add");
    assert_eq!(small(scaled("[2, 1, 1, 1]")), "Conv Mul Add");
}

#[test]
fn zero_padding_joins_a_convolution_but_no_pool() {
    let pad = "p: i64[8] = [0, 0, 1, 0, 0, 0, 2, 1]; one: f32[] = 1";
    assert_eq!(on_image(&format!("{pad}; a = Pad(x, p); y = Conv(a, w); return y")), "Conv");
    assert_eq!(
        on_image(&format!("{pad}; a = Pad(x, p, one); y = Conv(a, w); return y")),
        "Pad Conv"
    );
    let pool = "a = Pad(x, p); y = MaxPool(a, kernel_shape=[2, 2]); return y";
    assert_eq!(on_image(&format!("{pad}; {pool}")), "Pad MaxPool");
}

#[test]
fn shape_arithmetic_resolves_even_with_folding_disabled() {
    let body = "s = Shape(x); n = ReduceProd(s); r = Reshape(x, n)
                two: f32[] = 2; k = Sqrt(two); y = Mul(r, k); return y";
    assert_eq!(left(IMAGE, body), "Reshape Mul");
    let cx = PassContext { disabled: ["fold-constants".into()].into(), ..Default::default() };
    assert_eq!(ops(&simplified_under(&cx, IMAGE, body)), "Reshape Sqrt Mul");
}

#[test]
fn folding_stops_short_of_blowing_a_constant_up() {
    let body = "s: i64[1] = 1000; k: f32[] = 2; y = Expand(k, s); return y";
    assert_eq!(left("", body), "");
    let mut cx = PassContext::default();
    cx.set_option("fold_growth_limit", "3000").unwrap();
    assert_eq!(ops(&simplified_under(&cx, "", body)), "Expand");
}

#[test]
fn the_lower_levels_leave_rounding_alone() {
    let body = format!(
        "{WEIGHTS}; k = Neg(w); c = Conv(x, k); n = BatchNormalization(c, g, b, m, v); return n"
    );
    let at = |opt_level| {
        ops(&simplified_under(&PassContext { opt_level, ..Default::default() }, IMAGE, &body))
    };
    assert_eq!(
        [0, 1, 2].map(at),
        ["Neg Conv BatchNormalization", "Conv BatchNormalization", "Conv"]
    );
}
