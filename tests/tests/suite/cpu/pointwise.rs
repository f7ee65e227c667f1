//! Elementwise operators, reductions, normalisations and data movement.

use super::{Case, NOT_FINITE, check, check_kernels};

#[test]
fn functions_of_one_float() {
    let names = "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg \
                 Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Tanh";
    let sweep: Vec<_> = (-150..150).map(|step| step as f32 / 20.0).collect();
    let extremes = [-1e30, -200.0, -90.0, -20.0, -1e-20, 1e-20, 20.0, 80.0, 200.0, 1e30];
    let calls = names.split(' ').map(|name| format!("{name}(x)"));
    for call in calls.chain(["Gelu(x, approximate=\"tanh\")".into()]) {
        let case = |len: usize| Case::new(&format!("x[{len}]"), &format!("y = {call}; return y"));
        check(&case(307).starting_with(0, &[&NOT_FINITE[..], &sweep].concat()));
        extremes.iter().for_each(|&x| check(&case(1).starting_with(0, &[x])));
    }
}

#[test]
fn functions_of_two_floats_broadcast() {
    for tensors in ["a[3,700] b[3,700]", "a[2,5,9,9] b[5,1,1]", "a[40,33,31] b[31]", "a[7] b[]"] {
        for name in ["Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu", "Less", "Equal"] {
            let case = Case::new(tensors, &format!("y = {name}(a, b); return y"));
            check(&case.starting_with(0, &NOT_FINITE));
        }
    }
}

#[test]
fn a_chain_of_mixed_types_is_one_loop() {
    let body =
        "c = Greater(a, b); n = Not(c); t = Tanh(a); w = Where(n, t, b); y = Mul(w, S); return y";
    check_kernels(&Case::new("a[5,1001] b[1001] S[5,1]", body), &["pointwise"]);
}

#[test]
fn reductions_over_every_set_of_axes() {
    for axes in ["0", "1", "2", "0, 1", "0, 2", "1, 2", "0, 1, 2"] {
        let constant = format!("axes: i64[{}] = [{axes}]", axes.split(',').count());
        for name in ["ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"] {
            let body = format!(
                "{constant}; t = Transpose(x, perm=[2,0,1]); a = {name}(x, axes)
                 b = {name}(t, axes, keepdims=0); return a, b"
            );
            check(&Case::new("x[3,18,67]", &body));
            check(&Case::new("x[3,2,19]", &body).starting_with(0, &NOT_FINITE));
        }
    }
}

#[test]
fn a_logarithm_near_zero_keeps_its_digits() {
    let graph = tenon_tests::model("x: f32[3]", "y = LogSoftmax(x); return y");
    let inputs = [("x", tenon::Tensor::new([3], &[0f32, -18., -18.]).unwrap())];
    for options in tenon_tests::cpu_paths().map(|it| it.1).chain([Default::default()]) {
        let outputs = tenon_runtime::Session::new(graph.clone(), options).unwrap().run(&inputs);
        let first = outputs.unwrap()[0].1.to_vec::<f32>().unwrap()[0];
        assert!((first / (-2. * (-18f32).exp()) - 1.).abs() < 1e-5, "{first}");
    }
}

#[test]
fn normalisations() {
    for call in [
        "Softmax(x, axis=1)",
        "Softmax(x, axis=2)",
        "LogSoftmax(x, axis=0)",
        "LayerNormalization(x, S, S)",
        "RMSNormalization(x, S)",
        "InstanceNormalization(x, C, C)",
        "GroupNormalization(x, C, C, num_groups=2)",
        "BatchNormalization(x, C, C, C, C, epsilon=2.0)",
    ] {
        let case = || Case::new("x[2,6,37] S[37] C[6]", &format!("y = {call}; return y"));
        check(&case());
        check(&case().starting_with(0, &NOT_FINITE));
        check(&case().starting_with(0, &[f32::NEG_INFINITY]));
    }
}

#[test]
fn movement_of_plain_and_transposed_tensors() {
    let constants = "pads: i64[6] = [0, 2, 1, 1, 0, 3]; last: i64[2] = [-1, -2]; none: i64[2] = [-99, 1]
                     axes: i64[2] = [1, 2]; steps: i64[2] = [-1, -3]; at: i64[2, 2] = [1, -1, 0, 1]
                     flat: i64[2] = [-1, 2]; twice: i64[3] = [1, 2, 2]; scales: f32[3] = [1, 2, 1.5]";
    for call in [
        "Pad(t, pads)",
        "Pad(t, pads, mode=\"reflect\")",
        "Pad(t, pads, mode=\"edge\")",
        "Pad(t, pads, mode=\"wrap\")",
        "Slice(t, last, none, axes, steps)",
        "Concat(t, t, axis=1)",
        "Gather(t, at, axis=1)",
        "GatherND(t, at)",
        "Reshape(t, flat)",
        "Tile(t, twice)",
        "Resize(t, _, scales, mode=\"linear\")",
    ] {
        for perm in ["0,1,2", "0,2,1", "2,0,1"] {
            let body =
                format!("{constants}; t = Transpose(x, perm=[{perm}]); y = {call}; return y");
            check(&Case::new("x[6,19,70]", &body));
        }
    }
}

#[test]
fn an_index_out_of_range_is_an_error() {
    let case = Case::new("x[4,3] i[2]", "at = Cast(i, to=7); y = Gather(x, at); return y");
    let case = case.starting_with(1, &[1.0, 4.0]);
    for (path, options) in tenon_tests::cpu_paths() {
        let error = case.session(options).run(&case.inputs).unwrap_err().to_string();
        assert!(error.contains("index 4 is out of range for a size of 4"), "{path}: {error}");
    }
}
