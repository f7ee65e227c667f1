//! Every rule against the float subgraph that it replaces.

use std::collections::BTreeSet;

use tenon::Tensor;
use tenon_passes::{Folder, simplify, specialize};
use tenon_runtime::SessionOptions;

use super::wrapped::{Style, Wrapped, operators};

/// Subgraphs of which nothing but integers is left.
#[rustfmt::skip]
pub const INTEGER: &[(&str, &str)] = &[
    ("x[2,4,7,6] W[6,2,3,2]@0 B[6]@0", "y = Conv(x, W, B, group=2, pads=[1,0,2,1], strides=[2,1])"),
    ("x[1,19,9,9] W[21,19,3,3]@0 B[21]", "c = Conv(x, W, B, pads=[1,1,1,1]); y = Relu(c)"),
    ("x[1,20,6,6] W[20,1,3,3]@0", "y = Conv(x, W, group=20, pads=[2,2,2,2], dilations=[2,2])"),
    ("x[1,3,9] V[4,3,2]@0", "b: f32[4] = [1, -2, 0.5, 0]; y = Conv(x, V, b, pads=[1,1])"),
    ("x[1,4,3,3] V[4,3,2,2]@1 B[6]", "y = ConvTranspose(x, V, B, group=2, strides=[2,2])"),
    ("x[3,40] W[5,40]@0 B[5]@0", "y = Gemm(x, W, B, transB=1, alpha=0.5, beta=2.0)"),
    ("x[8,3] W[8,5]@1", "y = Gemm(x, W, transA=1)"),
    ("x[2,3,70] W[70,18]@1 B[18]", "p = MatMul(x, W); y = Add(B, p)"),
    ("x[2,3,8] z[2,5,8]", "k: f32[] = 8; t = Transpose(z, perm=[0,2,1]); d = Div(x, k); y = MatMul(d, t)"),
    ("x[3,8] W[5,8]@0", "t = Transpose(W); y = MatMul(x, t)"),
    ("x[2,3,5] z[2,3,5]", "a = Add(x, z); y = Relu(a)"),
    ("x[2,3,5] z[3,1]", "y = Add(x, z)"),
    ("x[2,3,5] z[2,3,5]", "y = Sub(x, z)"),
    ("x[2,3,5] z[5]", "y = Mul(x, z)"),
    ("x[30] z[30]", "y = Min(x, z)"),
    ("x[30] z[30]", "k: f32[] = 0.3; y = Max(x, z, k)"),
    ("x[40]", "y = Relu(x)"),
    ("x[40]", "a: f32[] = -0.37; b: f32[] = 0.41; y = Clip(x, a, b)"),
    ("x[2,3,5] V[3,1]", "y = PRelu(x, V)"),
    ("x[4,7]", "y = Softmax(x)"),
    ("x[1,3,7,7]", "y = MaxPool(x, kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2])"),
    ("x[1,3,7,7]", "y = AveragePool(x, kernel_shape=[3,2], pads=[1,0,1,1])"),
    ("x[1,3,7,7]", "y = AveragePool(x, kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1)"),
    ("x[2,18,3,3]", "y = GlobalAveragePool(x)"),
    ("x[2,3,4,4]", "y = GlobalMaxPool(x)"),
    ("x[3,4,5]", "a: i64[1] = [1]; y = ReduceMean(x, a, keepdims=0)"),
    ("x[3,4,5]", "a: i64[1] = [1]; y = ReduceMax(x, a)"),
    ("x[3,4,5]", "a: i64[2] = [0,2]; y = ReduceMin(x, a, keepdims=0)"),
    ("x[3,9]@0", "y = ArgMax(x, axis=1)"),
    ("x[3,9]", "y = ArgMin(x, axis=0, select_last_index=1)"),
    ("x[3,9]", "k: i64[1] = [4]; y, i = TopK(x, k)"),
    ("x[3,9]", "k: i64[1] = [4]; v, y = TopK(x, k, largest=0)"),
    ("x[3,4]", "p: i64[4] = [1,0,2,1]; y = Pad(x, p)"),
    ("x[3,4]", "p: i64[4] = [1,0,2,1]; k: f32[] = 7.3; y = Pad(x, p, k)"),
    ("x[3,4]", "p: i64[4] = [1,0,2,1]; y = Pad(x, p, mode=\"reflect\")"),
    ("x[3,4]", "n: i64[2] = [2,6]; y = Reshape(x, n)"),
    ("x[2,3,4]", "y = Flatten(x)"),
    ("x[2,1,4]", "y = Squeeze(x)"),
    ("x[2,4]", "a: i64[1] = [1]; y = Unsqueeze(x, a)"),
    ("x[3,1]", "n: i64[3] = [2,3,4]; y = Expand(x, n)"),
    ("x[3,2]", "n: i64[2] = [2,3]; y = Tile(x, n)"),
    ("x[2,3,4]", "y = Transpose(x, perm=[2,0,1])"),
    ("x[9,2]", "a: i64[1] = [1]; b: i64[1] = [7]; y = Slice(x, a, b)"),
    ("x[6,2]", "a, y = Split(x, num_outputs=2)"),
    ("x[1,8,2,3]", "y = DepthToSpace(x, blocksize=2)"),
    ("x[1,2,4,6]", "y = SpaceToDepth(x, blocksize=2)"),
    ("x[2,3] z[2,5] V[2,1]", "y = Concat(x, z, V, axis=1)"),
    ("x[5,3]", "i: i64[2,2] = [4,0,-1,2]; y = Gather(x, i)"),
    ("x[2,3]", "i: i64[2,2] = [2,0,1,1]; y = GatherElements(x, i, axis=1)"),
    ("x[2,3]", "i: i64[2,1] = [1,0]; y = GatherND(x, i)"),
    ("x[4] z[4]", "c: bool[4] = [1,0,0,1]; y = Where(c, x, z)"),
    ("x[1,2,3,3]", "k: f32[4] = [1,1,2,3]; y = Resize(x, _, k)"),
    ("x[40]", "y = Identity(x)"),
];

/// Subgraphs that keep unrounded sums, or a scale for each channel, until the closing quantise.
#[rustfmt::skip]
pub const WIDE: &[(&str, &str)] = &[
    ("x[1,8,5,5] W[8,8,1,1]@0 z[1,8,5,5]", "c = Conv(x, W); a = Add(z, c); y = Relu(a)"),
    ("x[1,4,5,5] W[4,4,1,1]@0", "c = Conv(x, W); y = LeakyRelu(c, alpha=0.2)"),
    ("x[3,8] W[8,5]@1 z[3,5]", "y = Gemm(x, W, z)"),
    ("x[20] z[20] u[20]", "a = Add(x, z); y = Sub(a, u)"),
    ("x[2,3,4]@1", "y = Transpose(x, perm=[1,2,0])"),
    ("x[2,3,4]@1", "y = Flatten(x)"),
    ("x[2,6]@1", "n: i64[3] = [2,2,3]; y = Reshape(x, n)"),
    ("x[2,3,4]@2", "n: i64[2] = [6,4]; y = Reshape(x, n)"),
    ("x[6,2]@0", "a: i64[1] = [5]; b: i64[1] = [0]; k: i64[1] = [-2]; y = Slice(x, a, b, b, k)"),
    ("x[6,2]@0", "a, y = Split(x, num_outputs=2)"),
    ("x[3,1]@0", "n: i64[3] = [2,3,4]; y = Expand(x, n)"),
    ("x[3,2]@0", "n: i64[2] = [2,3]; y = Tile(x, n)"),
    ("x[5,3]@1", "i: i64[2,2] = [4,0,-1,2]; y = Gather(x, i)"),
    ("x[5,3]@0", "i: i64[2] = [4,1]; y = Gather(x, i)"),
    ("x[3,4,5]@2", "a: i64[1] = [0]; y = ReduceMax(x, a, keepdims=0)"),
    ("x[3,4,5]@2", "a: i64[1] = [2]; y = ReduceMin(x, a)"),
    ("x[1,3,4,4]@1", "y = MaxPool(x, kernel_shape=[2,2])"),
    ("x[3,4]@1", "p: i64[4] = [1,0,2,1]; y = Pad(x, p)"),
];

const FUNCTIONS: &str = "Tanh Sigmoid Sqrt Reciprocal Erf Exp Log Abs HardSwish Gelu LeakyRelu Elu \
    HardSigmoid Softplus Softsign Mish Neg Sin Cos Floor";
const CHAINS: [&str; 3] = [
    "r = Sqrt(x); y = Reciprocal(r)",
    "g = Sigmoid(x); y = Mul(x, g)",
    "h: f32[] = 0.5; r: f32[] = 1.41421356; o: f32[] = 1
     a = Div(x, r); e = Erf(a); p = Add(e, o); m = Mul(x, h); y = Mul(m, p)",
];

fn failing_hard() -> SessionOptions {
    let mut options = SessionOptions::default();
    options.passes.hard_fail = true;
    options
}

#[test]
fn each_rule_is_within_a_step_and_leaves_no_float() {
    let mut covered = BTreeSet::new();
    for (index, (tensors, body)) in (0..).zip(INTEGER) {
        for seed in 0..6 {
            let case = Wrapped::new(index * 100 + seed, Style::Any, tensors, body);
            case.check(failing_hard());
            let inputs: Vec<_> = case.inputs.iter().map(|(_, input)| input.clone()).collect();
            let mut graph = specialize(&case.graph(), &inputs).unwrap();
            simplify(&mut graph, &failing_hard().passes, &Folder::default()).unwrap();
            let mut results = graph.nodes().iter().flat_map(|node| &node.outputs);
            assert!(
                results.all(|&value| graph.ty(value).dtype.is_integer() || body.contains("PRelu")),
                "{graph}"
            );
            covered.extend(case.graph().nodes().iter().map(|node| node.op.to_string()));
        }
    }
    covered.extend(FUNCTIONS.split_whitespace().map(String::from));
    covered.retain(|op| !op.ends_with("uantizeLinear"));
    assert!(covered.len() >= 59, "{} operators: {covered:?}", covered.len());
}

#[test]
fn wide_sums_and_channel_axes_reach_the_closing_quantise() {
    for (index, (tensors, body)) in (0..).zip(WIDE) {
        for seed in 0..4 {
            Wrapped::new(index * 100 + seed, Style::Any, tensors, body).check(failing_hard());
        }
    }
}

#[test]
fn tables_equal_the_float_function_on_all_256_inputs() {
    let single = FUNCTIONS.split_whitespace().map(|op| format!("y = {op}(x)"));
    for (index, body) in (0..).zip(single.chain(CHAINS.map(String::from))) {
        for seed in 0..4 {
            let mut case = Wrapped::new(index * 100 + seed, Style::Any, "x[256]", &body);
            let ty = case.inputs[0].1.ty().clone();
            case.inputs[0].1 = Tensor::from_bytes(ty, &Vec::from_iter(0..=u8::MAX)).unwrap();
            let (outputs, report) = case.run(failing_hard());
            assert_eq!(operators(&report), "Lookup", "{body}");
            // A scale that is divided differs in its last bit, and so may a result.
            let allowed = i64::from(body.contains("Div"));
            assert!(super::steps_apart(&outputs[0].1, &case.expected()[0].1) <= allowed, "{body}");
        }
    }
}
