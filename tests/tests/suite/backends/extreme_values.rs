//! NaN, infinities and extreme numbers on the processor's backends, element by element.

use tenon_manager::Services;
use tenon_runtime::SessionOptions;
use tenon_tests::{Case, cpu_paths, dnnl, strictly_dnnl};

const INFINITY: f32 = f32::INFINITY;

const ACTIVATIONS: &[&str] = &[
    "Abs(x)",
    "Celu(x, alpha=2.0)",
    "Clip(x, low, high)",
    "Clip(x, low)",
    "Elu(x, alpha=0.5)",
    "Erf(x)",
    "Exp(x)",
    "Gelu(x)",
    "Gelu(x, approximate=\"tanh\")",
    "HardSigmoid(x)",
    "HardSwish(x)",
    "LeakyRelu(x)",
    "LeakyRelu(x, alpha=0.0)",
    "LeakyRelu(x, alpha=-2.0)",
    "Log(x)",
    "Max(x, low)",
    "Min(high, x)",
    "Mish(x)",
    "Neg(x)",
    "PRelu(x, high)",
    "Pow(x, two)",
    "Pow(x, three)",
    "Reciprocal(x)",
    "Relu(x)",
    "Round(x)",
    "Selu(x)",
    "Sigmoid(x)",
    "Softplus(x)",
    "Softsign(x)",
    "Sqrt(x)",
    "Tanh(x)",
    "ThresholdedRelu(x)",
];

/// Both signs of numbers from the smallest to the largest, and of those where exponentials end.
fn sweep() -> Vec<f32> {
    let small = [0.0, 1e-42, f32::MIN_POSITIVE, 1e-20, 1e-6, 0.01, 0.5, 1.0, 2.5, 3.0, 5.5, 9.0];
    let large = [16.0, 17.3, 44.5, 87.0, 88.5, 89.0, 104.0, 1e4, 8388609.0, 1e13, 1e20, 2e38];
    let sizes = [&small[..], &large, &[f32::MAX, INFINITY, f32::NAN]].concat();
    sizes.into_iter().flat_map(|size| [size, -size]).collect()
}

fn result(case: &Case, options: SessionOptions) -> Vec<f32> {
    case.session(options).run(&case.inputs).unwrap()[0].1.to_vec().unwrap()
}

fn is_same(got: f32, wanted: f32) -> bool {
    got == wanted || (got.is_nan() && wanted.is_nan())
}

/// Compares each activation with `reference`: alone, and after a product that it may be fused into.
fn check_activations(backends: impl Fn() -> Vec<(String, SessionOptions)>) {
    let (sweep, mut wrong) = (sweep(), Vec::new());
    let constants = "low: f32[] = -0.5; high: f32[] = 0.25; two: f32[] = 2; three: f32[] = 3";
    for activation in ACTIVATIONS {
        for (input, before) in [("x", ""), ("a", "w: f32[1,17] = 1; x = MatMul(a, w);")] {
            let body = format!("{constants}; {before} y = {activation}; return y");
            let case =
                Case::new(&format!("{input}[{},1]", sweep.len()), &body).starting_with(0, &sweep);
            let expected = result(&case, SessionOptions::default());
            for (backend, options) in backends() {
                let got = result(&case, options);
                let columns = got.len() / sweep.len();
                for (at, (&got, &wanted)) in got.iter().zip(&expected).enumerate() {
                    let is_near =
                        wanted.is_finite() && (got - wanted).abs() <= 1e-5 * wanted.abs() + 2e-6;
                    if !is_same(got, wanted) && !is_near {
                        let x = sweep[at / columns];
                        wrong.push(format!(
                            "{backend}: {before} {activation} of {x:e} is {got:e}, not {wanted:e}"
                        ));
                    }
                }
            }
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Checks values that follow from the operators' definitions.
fn check_known_values(backends: impl Fn() -> Vec<(String, SessionOptions)>) {
    let (nan, lowest) = (f32::NAN, f32::MIN);
    let pairs =
        [nan, 1., 1., nan, -INFINITY, -INFINITY, lowest, -INFINITY, INFINITY, -INFINITY, -3., -2.];
    let maxima = [nan, nan, -INFINITY, lowest, INFINITY, -2.];
    let largest = [INFINITY, f32::MAX, 2e38, 20.];
    let cases: [(&str, &[f32], &[f32]); 4] = [
        ("MaxPool(x, kernel_shape=[2], strides=[2])", &pairs, &maxima),
        (
            "MaxPool(x, kernel_shape=[2], pads=[1,1])",
            &[-INFINITY, 1., nan],
            &[-INFINITY, 1., nan, nan],
        ),
        ("Gelu(x)", &largest, &largest),
        ("Gelu(x, approximate=\"tanh\")", &largest, &largest),
    ];
    for (call, x, expected) in cases {
        for channels in [1, 19] {
            let case = Case::new(
                &format!("x[1,{channels},{}]", x.len()),
                &format!("y = {call}; return y"),
            );
            let case = case.starting_with(0, &x.repeat(channels));
            for (backend, options) in backends() {
                let got = result(&case, options);
                assert_eq!(got.len(), channels * expected.len());
                let is_right =
                    got.iter().zip(expected.iter().cycle()).all(|(&a, &b)| is_same(a, b));
                assert!(is_right, "{backend}: {call} is {got:?}, not {expected:?}");
            }
        }
    }
}

#[test]
fn activations_on_cpu() {
    check_activations(|| cpu_paths().collect());
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn activations_on_dnnl() {
    // What it declines runs on `reference`, and `dnnl_operators` holds it to what it must take.
    check_activations(|| vec![("dnnl".into(), dnnl(&[], &Services::new(2)))]);
}

#[test]
fn maxima_and_gelu_on_cpu_and_reference() {
    check_known_values(|| {
        cpu_paths().chain([("reference".into(), SessionOptions::default())]).collect()
    });
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn maxima_and_gelu_on_dnnl() {
    check_known_values(|| vec![("dnnl".into(), strictly_dnnl())]);
}
