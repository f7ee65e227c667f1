//! Masks, NaN and extreme scales in attention, on every backend.

use std::fmt::Write;

use tenon::Tensor;
use tenon_manager::{Backend, Need, Services};
use tenon_partition::Policy;
use tenon_runtime::SessionOptions;
use tenon_tests::simulator::Gpu;
use tenon_tests::{Case, Interpreter, bundled_registry};
use tenon_tools::compare;

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

/// One head of size 1 with two keys. `keep` is true where `m` is positive.
struct Example {
    about: &'static str,
    queries: &'static [f32],
    keys: [f32; 2],
    values: [f32; 2],
    /// A row for each query.
    m: &'static [f32],
    /// Computes `y`. The product of the queries and the keys is `s`.
    body: String,
    expected: &'static [f32],
}

/// A body that takes the softmax of `l`, which `masking` computes.
fn spelled(masking: &str) -> String {
    format!("{masking}; p = Softmax(l); y = MatMul(p, v)")
}

/// The same, with the guard against NaN that PyTorch exports.
fn guarded(masking: &str) -> String {
    format!("{masking}; p = Softmax(l); n = IsNaN(p); z = Where(n, zero, p); y = MatMul(z, v)")
}

/// Equal scores give the mean of the values, 6. Scores far apart give the value of the larger.
fn examples() -> Vec<Example> {
    let example = |about, keys, m, body, expected: &'static [f32]| Example {
        about,
        queries: &[1.; 4][..expected.len()],
        keys,
        values: [5., 7.],
        m,
        body,
        expected,
    };
    let select = |fill: &str| spelled(&format!("l = Where(keep, s, {fill})"));
    // The first key, none, the second, and both.
    let rows = &[1., 0., 0., 0., 0., 1., 1., 1.];
    let added = &[0., -INF, -INF, -INF, f32::MIN, f32::MIN];
    let onnx = |arguments: &str| format!("y = Attention(q, k, v, {arguments})");
    vec![
        example("a hidden NaN", [1., NAN], rows, select("minus"), &[5., NAN, NAN, NAN]),
        example("a finite fill", [1., NAN], rows, select("lowest"), &[5., 6., NAN, NAN]),
        example("a hidden infinity", [1., INF], rows, select("lowest"), &[5., 6., NAN, NAN]),
        example("minus infinity", [1., -INF], rows, select("lowest"), &[5., 6., 5., 5.]),
        example("a score that cancels", [1., f32::MAX], rows, select("lowest"), &[5., 6., 7., 7.]),
        example("a mild fill", [0., NAN], rows, select("zero"), &[6., 6., NAN, NAN]),
        example(
            "the other polarity",
            [NAN, 1.],
            rows,
            spelled("l = Where(keep, lowest, s)"),
            &[7., NAN, NAN, 6.],
        ),
        example(
            "a guard",
            [1., NAN],
            rows,
            guarded("l = Where(keep, s, minus)"),
            &[5., 0., 0., 0.],
        ),
        example("a guarded sum", [1., INF], added, guarded("l = Add(s, m)"), &[0., 0., 0.]),
        example("a sum", [0., 0.], added, spelled("l = Add(s, m)"), &[5., NAN, 6.]),
        example(
            "a sum after the selection",
            [0., NAN],
            &[200., -200., -200., 0.],
            spelled("w = Where(keep, s, zero); l = Add(w, m)"),
            &[5., 7.],
        ),
        example(
            "a sum before the selection",
            [0., 0.],
            &[1., NAN, -INF, -9.],
            spelled("a = Add(s, m); l = Where(keep, a, lowest)"),
            &[5., 6.],
        ),
        example(
            "two selections",
            [NAN, NAN],
            rows,
            spelled(
                "first: bool[2] = [1, 0]; w = Where(first, zero, s); l = Where(keep, w, lowest)",
            ),
            &[5., 6., NAN, NAN],
        ),
        example("ONNX's mask", [0., 0.], rows, onnx("keep"), &[5., 0., 7., 6.]),
        example("ONNX's mask adds", [0., NAN], rows, onnx("keep"), &[NAN, 0., NAN, NAN]),
        example("ONNX's float mask", [0., NAN], &added[..4], onnx("m"), &[NAN, 0.]),
        example("ONNX's causal mask", [0., NAN], &rows[..4], onnx("is_causal=1"), &[NAN, NAN]),
        example(
            "ONNX's padding selects",
            [0., NAN],
            &rows[..2],
            format!("length: i64[1] = 1; {}", onnx("_, _, _, length")),
            &[5.],
        ),
        Example {
            values: [5., NAN],
            ..example("no mask hides a NaN value", [0., 0.], rows, onnx("keep"), &[NAN; 4])
        },
        Example {
            queries: &[2e19],
            ..example(
                "a scale that keeps the product in range",
                [2e19, 1e19],
                &rows[..2],
                spelled("c: f32[] = 0.125; a = Mul(q, c); l = MatMul(a, t)"),
                &[5.],
            )
        },
        Example {
            queries: &[1e38],
            ..example(
                "a scale that would take the query out of range",
                [1e-30, 2e-30],
                &rows[..2],
                spelled("c: f32[] = 100; l = Mul(s, c)"),
                &[7.],
            )
        },
        Example {
            values: [3e38; 2],
            ..example("huge values", [0., 0.], &rows[..2], spelled("l = Identity(s)"), &[3e38])
        },
    ]
}

/// All examples as one graph, since some backends are slow to start.
fn as_one_case(examples: &[Example]) -> Case {
    const SHARED: &str = "zero: f32[] = 0; minus: f32[] = -inf; lowest: f32[] = -3.4028235e38";
    const START: &str =
        "keep = Greater(m, zero); t = Transpose(k, perm=[0,1,3,2]); s = MatMul(q, t)";
    const OWN: [&str; 17] = [
        "q", "k", "v", "m", "keep", "t", "s", "l", "p", "n", "z", "y", "w", "a", "c", "first",
        "length",
    ];
    let (mut tensors, mut body) = (String::new(), format!("{SHARED}\n"));
    for (i, example) in examples.iter().enumerate() {
        let queries = example.queries.len();
        write!(tensors, "q{i}[1,1,{queries},1] k{i}[1,1,2,1] v{i}[1,1,2,1] m{i}[{queries},2] ")
            .unwrap();
        let own = format!("{START}; {}\n", example.body);
        for word in own.split_inclusive(|c: char| !c.is_alphanumeric()) {
            let (name, rest) = word.split_at(word.len() - 1);
            let suffix = if OWN.contains(&name) { i.to_string() } else { String::new() };
            write!(body, "{name}{suffix}{rest}").unwrap();
        }
    }
    let outputs: Vec<_> = (0..examples.len()).map(|i| format!("y{i}")).collect();
    let mut case = Case::new(&tensors, &format!("{body}return {}", outputs.join(", ")));
    case.text = case.text.replace("opset 23", "opset 24");
    let inputs = examples.iter().flat_map(|it| [it.queries, &it.keys, &it.values, it.m]);
    inputs.enumerate().fold(case, |case, (index, elements)| case.starting_with(index, elements))
}

fn on(backends: Vec<Backend>) -> SessionOptions {
    SessionOptions { policy: Policy { backends, ..Policy::default() }, ..SessionOptions::default() }
}

fn bundled(name: &str, options: &[&str]) -> SessionOptions {
    let options: Vec<_> = options.iter().map(|option| format!("{name}.{option}")).collect();
    let (names, services) = ([name.to_string()], Services::new(2));
    on(bundled_registry().backends(Some(&names), &options, &services, Need::Run).unwrap())
}

fn as_written() -> SessionOptions {
    let mut options = SessionOptions::default();
    options.passes.opt_level = 0;
    options
}

/// Checks every example, and gives the operators that ran on one backend.
fn check_examples(options: SessionOptions, backend: &str) -> Vec<String> {
    let examples = examples();
    let case = as_one_case(&examples);
    let (outputs, report) = case.session(options).run_reporting(&case.inputs).unwrap();
    let mut faults = Vec::new();
    for (example, (_, got)) in examples.iter().zip(&outputs) {
        let expected = Tensor::new(got.shape(), example.expected).unwrap();
        if !compare(got, &expected).is_within(Some(1e-6)) {
            faults.push(format!("{}: {:?}", example.about, got.to_vec::<f32>().unwrap()));
        }
    }
    assert_eq!(faults, [""; 0], "on `{backend}`");
    let regions = report.regions.into_iter().filter(|region| region.backend == backend);
    regions.flat_map(|region| region.ops).collect()
}

/// Checks every example, and that each ran as one operator.
fn check_fused(options: SessionOptions, backend: &str) {
    let ops = check_examples(options, backend);
    assert_eq!(ops.iter().filter(|op| op.ends_with("Attention")).count(), examples().len());
}

/// Cosine attention over keys of which the first is all zeros, and so NaN once it is normalised.
/// Against the model as it is written, for masks of each shape and rows that fill no whole vector.
fn check_broadcasts(options: impl Fn() -> SessionOptions, backend: &str) {
    for shape in ["37", "19,37", "2,1,1,37", "3,1,37", "2,1,19,37", "2,3,19,37", "19,1", ""] {
        for last in ["y = MatMul(p, v)", "n = IsNaN(p); z = Where(n, zero, p); y = MatMul(z, v)"] {
            let body = format!(
                "zero: f32[] = 0; fill: f32[] = -1e9; axes: i64[1] = 3
                 size = ReduceL2(k, axes); unit = Div(k, size); t = Transpose(unit, perm=[0,1,3,2])
                 s = MatMul(q, t); a = Add(s, bias); keep = Greater(m, zero)
                 l = Where(keep, a, fill); p = Softmax(l); {last}; return y"
            );
            let tensors = format!("k[2,3,37,5] m[{shape}] q[2,3,19,5] v[2,3,37,6] bias[3,19,37]");
            let case =
                Case::new(&tensors, &body).starting_with(0, &[0.; 5]).starting_with(1, &[0.]);
            let expected = case.session(as_written()).run(&case.inputs).unwrap();
            let (got, report) = case.session(options()).run_reporting(&case.inputs).unwrap();
            let difference = compare(&got[0].1, &expected[0].1);
            assert!(difference.is_within(Some(1e-5)), "[{shape}], {last}: {difference}");
            let fused = "MaskedAttention".to_string();
            assert!(
                report.regions.iter().any(|it| it.backend == backend && it.ops.contains(&fused))
            );
        }
    }
}

#[test]
fn the_examples_hold_for_the_models_as_written() {
    check_examples(as_written(), "reference");
}

#[test]
fn reference_fuses_and_keeps_the_selection() {
    check_fused(SessionOptions::default(), "reference");
    check_broadcasts(SessionOptions::default, "reference");
}

#[test]
fn cpu_fuses_and_keeps_the_selection() {
    for options in [&[][..], &["isa=portable"]] {
        check_fused(bundled("cpu", options), "cpu");
        check_broadcasts(|| bundled("cpu", options), "cpu");
    }
}

#[test]
#[ignore = "needs oneDNN: run scripts/test"]
fn dnnl_fuses_and_keeps_the_selection() {
    check_fused(bundled("dnnl", &[]), "dnnl");
    check_broadcasts(|| bundled("dnnl", &[]), "dnnl");
}

#[test]
fn a_backend_that_knows_only_the_adding_operator_is_right() {
    let mut ops = tenon_ops::core_operators();
    ops.retain(|&op| !matches!(op, "MaskedAttention" | "CausalAttention"));
    let ran = check_examples(on(vec![Interpreter::taking(&ops).named("first")]), "first");
    let count = |name: &str| ran.iter().filter(|&op| op == name).count();
    assert_eq!(count("Attention") + count("Softmax"), examples().len());
}

#[test]
#[ignore = "needs every runtime: run scripts/test"]
fn the_python_backends_keep_the_selection() {
    for backend in ["torch", "relax", "tensorflow"] {
        let ran = check_examples(bundled(backend, &[]), backend);
        assert_eq!(ran.iter().filter(|&op| op == "Softmax").count(), examples().len());
    }
}

#[test]
#[ignore = "needs TensorRT, g++ and Python: run scripts/test"]
fn tensorrt_keeps_the_selection() {
    Gpu::default().run(&as_one_case(&examples()), &["--strict"], &[]);
}
