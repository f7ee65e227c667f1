//! Each operator and pattern of `dnnl` against `reference`.

use tenon_manager::Services;
use tenon_tests::{Case, dnnl};

const SPECIAL: [f32; 8] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 2.5, -7.0, 9.0];

/// One model for each primitive and for each way of reaching it, as `(tensors, body)`.
pub const OPERATORS: &[(&str, &str)] = &[
    ("x[2,3,9,8] W[5,3,3,2] B[5]", "y = Conv(x, W, B, strides=[2,1], pads=[1,0,2,1])"),
    ("x[1,6,9] w[4,3,3]", "y = Conv(x, w, group=2, dilations=[2])"),
    ("x[1,20,4,5,6] W[20,1,3,3,3]", "y = Conv(x, W, group=20, pads=[1,1,1,1,1,1])"),
    (
        "x[1,4,5,5] W[4,3,3,3] B[6]",
        "y = ConvTranspose(x, W, B, group=2, strides=[2,2], output_padding=[1,0])",
    ),
    ("a[5,3] B[4,5] C[4]", "y = Gemm(a, B, C, transA=1, transB=1)"),
    ("a[3,5] b[5,4] c[3,1]", "y = Gemm(a, b, c, alpha=0.5, beta=-2.0)"),
    ("a[2,1,3,5] b[4,5,6]", "y = MatMul(a, b)"),
    ("q[2,3,5,8] k[2,3,7,8] v[2,3,7,4] m[2,1,5,7]", "y = Attention(q, k, v, m)"),
    ("x[1,5,7,7]", "y = MaxPool(x, kernel_shape=[3,2], strides=[2,2], ceil_mode=1)"),
    ("x[2,5,7]", "y = AveragePool(x, kernel_shape=[3], pads=[1,2], count_include_pad=1)"),
    ("x[2,5,3,4] S[5] B[5] M[5]", "v: f32[5] = 0.7; y = BatchNormalization(x, S, B, M, v)"),
    ("x[2,6,3,4] S[6] B[6]", "y = GroupNormalization(x, S, B, num_groups=3)"),
    ("x[2,3,4,5] S[4,5] B[4,5]", "y = LayerNormalization(x, S, B, axis=2)"),
    ("x[3,20] s[20]", "y = RMSNormalization(x, s)"),
    ("x[2,5,3]", "y = Softmax(x, axis=1)"),
    ("x[2,5,3]", "y = LogSoftmax(x)"),
    ("a[2,1,4] b[3,1]", "y = Sub(a, b)"),
    ("a[] b[]", "y = Max(a, b)"),
    ("x[2,3,4]", "y = Sigmoid(x)"),
    ("x[2,3,4]", "e: f32[] = 3; y = Pow(x, e)"),
    ("x[2,3,4,5]", "a: i64[2] = [0, 2]; y = ReduceSum(x, a, keepdims=0)"),
    ("x[2,3,4]", "a: i64[1] = [1]; y = ReduceProd(x, a)"),
    ("a[2,3,4] B[2,1,4] c[2,5,4]", "y = Concat(a, B, c, axis=1)"),
    (
        "x[4,9]",
        "s: i64[2] = [1, 2]; e: i64[2] = [4, 9]; k: i64[2] = [2, 3]; y = Slice(x, s, e, _, k)",
    ),
    ("x[2,6,3]", "a, b = Split(x, axis=1, num_outputs=2); y = Div(a, b)"),
    ("x[2,3,4]", "t = Transpose(x, perm=[2,0,1]); s: i64[2] = [8, 3]; y = Reshape(t, s)"),
];

/// Sums that are long enough to be taken in blocks, with and without a partial block at the end.
pub const IN_BLOCKS: &[(&str, &str)] = &[
    ("x[3,4099]", "a: i64[1] = [1]; y = ReduceSum(x, a)"),
    ("x[4096,2]", "a: i64[1] = [0]; y = ReduceMean(x, a)"),
    ("x[2,2,19,27] W[3,2,1,1]", "c = Conv(x, W); y = GlobalAveragePool(c)"),
    ("x[2,3,21,40]", "y = AveragePool(x, kernel_shape=[17,19], strides=[2,5], pads=[3,0,8,9])"),
    ("x[2,3,2000]", "y = AveragePool(x, kernel_shape=[600], strides=[600])"),
    ("x[1,1,7000]", "y = AveragePool(x, kernel_shape=[2049], strides=[2049])"),
    ("x[2,1,1500]", "y = AveragePool(x, kernel_shape=[513], strides=[96], dilations=[2])"),
    (
        "x[1,2,700,2]",
        "y = AveragePool(x, kernel_shape=[520,1], strides=[7,1], pads=[300,0,5,0], count_include_pad=1)",
    ),
    ("x[2,6,15,19] S[6] B[6]", "y = GroupNormalization(x, S, B, num_groups=3)"),
    ("x[3,2,1100] s[2,1100] b[2,1100]", "y = LayerNormalization(x, s, b, axis=1)"),
    ("x[2,2050] s[2050]", "y = RMSNormalization(x, s)"),
    ("x[2100,2]", "y = Softmax(x, axis=0)"),
    ("x[2,2100]", "y = LogSoftmax(x)"),
];

fn case(tensors: &str, body: &str) -> Case {
    Case::new(tensors, &format!("{body}; return y"))
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn operators_agree_with_reference() {
    for (tensors, body) in OPERATORS.iter().chain(IN_BLOCKS) {
        case(tensors, body).check();
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn activations_keep_nan_alone_and_after_a_product() {
    let activations = [
        "Abs(x)",
        "Clip(x, low, high)",
        "Elu(x, alpha=0.5)",
        "Exp(x)",
        "Gelu(x)",
        "Gelu(x, approximate=\"tanh\")",
        "HardSigmoid(x)",
        "HardSwish(x)",
        "LeakyRelu(x)",
        "LeakyRelu(x, alpha=0.0)",
        "Max(x, low)",
        "Min(high, x)",
        "Mish(x)",
        "Neg(x)",
        "Reciprocal(x)",
        "Relu(x)",
        "Round(x)",
        "Sigmoid(x)",
        "Sqrt(x)",
        "Tanh(x)",
    ];
    for activation in activations {
        let body = format!("low: f32[] = -0.5; high: f32[] = 0.25; y = {activation}");
        case("x[37]", &body).starting_with(0, &SPECIAL).check();
        let fused = format!("x = MatMul(a, W); {body}");
        case("a[4,3] W[3,20]", &fused).starting_with(0, &[f32::NAN]).check();
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn a_relu_gives_no_negative_zero() {
    case("x[1,2,3,3] W[4,2,1,1]", "c = Conv(x, W); r = Relu(c); y = Reciprocal(r)").check();
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn a_softmax_spreads_nan_over_its_row() {
    for op in ["Softmax", "LogSoftmax"] {
        for start in SPECIAL {
            for x in ["x[3,5]", "x[2,2100]"] {
                case(x, &format!("y = {op}(x)")).starting_with(0, &[start]).check();
            }
        }
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn a_row_that_is_masked_whole_is_nan_or_zero_as_the_model_says() {
    let scores =
        "t = Transpose(k, perm=[0,1,3,2]); s = MatMul(q, t); z = Add(s, m); p = Softmax(z)";
    let guarded = "n = IsNaN(p); zero: f32[] = 0; g = Where(n, zero, p); y = MatMul(g, v)";
    for ending in ["y = MatMul(p, v)", guarded] {
        case("m[1,1,3,4] q[1,2,3,8] k[1,2,4,8] v[1,2,4,8]", &format!("{scores}; {ending}"))
            .starting_with(0, &[f32::NEG_INFINITY; 6])
            .check();
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn a_residual_block_is_two_primitives_between_two_copies() {
    let block = case(
        "x[1,16,6,6] U[16,16,3,3] V[16,16,1,1] B[16]",
        "a = Conv(x, U, B, pads=[1,1,1,1]); b = Relu(a); c = Conv(b, V); d = Add(x, c); y = Relu(d)",
    );
    assert_eq!(block.check().regions[0].patterns, ["dnnl.conv", "dnnl.conv"]);
    assert_eq!(block.primitives(&[]), ["reorder", "convolution", "convolution", "reorder"]);
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn a_transformer_layer_copies_nothing() {
    let heads = |name: &str, weights: &str| {
        format!(
            "{name}0 = MatMul(x, {weights}); {name}1 = Add({name}0, B)
             {name}2 = Reshape({name}1, split); {name} = Transpose({name}2, perm=[0,2,1,3])\n"
        )
    };
    let body = format!(
        "split: i64[4] = [1, 5, 2, 8]; join: i64[3] = [1, 5, 16]
         {}{}{} a = Attention(q, k, v); t = Transpose(a, perm=[0,2,1,3]); j = Reshape(t, join)
         o = MatMul(j, O); b = Add(o, B); s = Mul(b, S); r = Add(s, x)
         y = LayerNormalization(r, S, B)",
        heads("q", "Q"),
        heads("k", "K"),
        heads("v", "V")
    );
    let layer = case("x[1,5,16] Q[16,16] K[16,16] V[16,16] O[16,16] B[16] S[16]", &body);
    layer.check();
    // The queries are scaled before their product with the keys, which then cannot overflow.
    let expected = "linear linear linear eltwise matmul softmax matmul linear layer_normalization";
    assert_eq!(layer.primitives(&[]).join(" "), expected);
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn finite_math_fuses_a_clip_and_takes_a_maximum() {
    let body = "low: f32[] = 0; high: f32[] = 0.5; p = MatMul(x, W); c = Clip(p, low, high)
                last: i64[1] = [1]; y = ReduceMax(c, last)";
    let model = case("x[4,3] W[3,20]", body);
    model.run(dnnl(&["finite_math=true"], &Services::new(2)));
    assert_eq!(model.primitives(&["finite_math=true"]), ["linear", "reduction"]);
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn what_onednn_would_get_wrong_is_declined_with_the_reason() {
    for (tensors, body, reason) in [
        ("a[2,0] b[0,3]", "y = MatMul(a, b)", "empty"),
        ("x[1,2,3] W[2,2,1]", "y = Conv(x, W, pads=[2,0])", "wholly in the padding"),
        ("x[4]", "y = Log(x)", "digits"),
        ("x[4,3]", "y = ReduceMax(x)", "drops NaN"),
        ("x[1,1,1,1,1,1,1,1,1,1,1,2]", "y = Relu(x)", "axes"),
    ] {
        let declined = case(tensors, body).run(dnnl(&[], &Services::new(1))).declined;
        assert!(declined.iter().any(|it| it.reason.contains(reason)), "{body}: {declined:?}");
    }
}
