//! Sums of very many terms on the processor's backends, against arithmetic.

use tenon_runtime::SessionOptions;
use tenon_tests::{Case, cpu_paths, strictly_dnnl};

/// A model of one input, and the value that all elements of its result have.
struct Sum {
    tensors: &'static str,
    body: &'static str,
    /// The input's elements repeat these.
    pattern: &'static [f32],
    expected: f64,
    /// The relative error that they may have.
    tolerance: f64,
}

const fn of_tenths(tensors: &'static str, body: &'static str, expected: f64) -> Sum {
    Sum { tensors, body, pattern: &[0.1], expected, tolerance: 1e-5 }
}

/// Elements of ±1 after normalising. Subtracting the mean of 1.2 magnifies its rounding twelvefold.
const fn normalized(tensors: &'static str, body: &'static str) -> Sum {
    Sum { tensors, body, pattern: &[1.1, 1.3], expected: 1.0, tolerance: 1e-4 }
}

/// The sum of a million probabilities.
const fn probabilities(body: &'static str) -> Sum {
    Sum { pattern: &[0., -2., -2.], ..of_tenths("x[1000002]", body, 1.0) }
}

const SUMS: &[Sum] = &[
    of_tenths("x[1,1,1024,1024]", "y = GlobalAveragePool(x)", 0.1),
    of_tenths(
        "x[1,3,601,599]",
        "w: f32[2,3,1,1] = 1; c = Conv(x, w); y = GlobalAveragePool(c)",
        0.3,
    ),
    of_tenths("x[1000003]", "y = ReduceMean(x)", 0.1),
    of_tenths("x[2,500009]", "a: i64[1] = [1]; y = ReduceSum(x, a)", 50000.9),
    of_tenths("x[1000003,2]", "a: i64[1] = [0]; y = ReduceSum(x, a)", 100000.3),
    of_tenths("x[1000,1000]", "y = ReduceL2(x)", 100.0),
    of_tenths("x[1,1,1024,1024]", "y = AveragePool(x, kernel_shape=[1024,1024])", 0.1),
    of_tenths(
        "x[1,2,300000]",
        "y = AveragePool(x, kernel_shape=[200001], strides=[65536], pads=[9,50000])",
        0.1,
    ),
    normalized(
        "x[1,1000002]",
        "s: f32[1000002] = 1; n = LayerNormalization(x, s, epsilon=0.0); y = Abs(n)",
    ),
    normalized(
        "x[1,2,700,700]",
        "s: f32[2] = 1; b: f32[2] = 0; n = InstanceNormalization(x, s, b, epsilon=0.0); y = Abs(n)",
    ),
    of_tenths("x[1,1000003]", "s: f32[1000003] = 1; y = RMSNormalization(x, s, epsilon=0.0)", 1.0),
    probabilities("p = Softmax(x); y = ReduceSum(p)"),
    probabilities("l = LogSoftmax(x); p = Exp(l); y = ReduceSum(p)"),
];

/// Checks every sum on each backend, and lists all that are wrong.
fn check(backends: impl Fn() -> Vec<(String, SessionOptions)>) {
    let mut wrong = Vec::new();
    for Sum { tensors, body, pattern, expected, tolerance } in SUMS {
        let case = Case::new(tensors, &format!("{body}; return y"));
        let case = case.filled(0, |at| pattern[at % pattern.len()]);
        for (backend, options) in backends() {
            let y = case.session(options).run(&case.inputs).unwrap()[0].1.to_vec::<f32>().unwrap();
            let is_right = |got: f32| (f64::from(got) / expected - 1.0).abs() <= *tolerance;
            let first = y.into_iter().find(|&got| !is_right(got));
            wrong.extend(first.map(|got| format!("{backend}: {body} is {got}, not {expected}")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn they_do_not_drift_on_cpu() {
    check(|| cpu_paths().collect());
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn they_do_not_drift_on_dnnl() {
    check(|| vec![("dnnl".into(), strictly_dnnl())]);
}
