//! What the quantisation passes rewrite, what they leave, and what they say about it.

use std::sync::{Arc, Mutex};

use tenon_formats::open_model_with;
use tenon_partition::Report;
use tenon_passes::{Instrument, PassContext};
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Interpreter, Sandbox, bundled_registry};
use tenon_tools::{compare, explain};

use super::steps_apart;
use super::wrapped::{Style, Wrapped, operators};

const CONV: &str = "x[1,3,5,5] W[4,3,3,3]@0 B[4]@0";

fn case(tensors: &str, body: &str) -> Wrapped {
    Wrapped::new(1, Style::Any, tensors, body)
}

fn with(flags: &[&str]) -> SessionOptions {
    let mut options = SessionOptions::default();
    flags.iter().for_each(|flag| options.passes.set_option(flag, "true").unwrap());
    options
}

fn explained(case: &Wrapped, options: SessionOptions) -> Result<Report, String> {
    explain(case.graph(), &case.inputs, options).map_err(|error| error.to_string())
}

/// The case with other outputs.
fn returning(mut case: Wrapped, outputs: &str) -> Wrapped {
    case.text = case.text.replace("return q", &format!("return {outputs}"));
    case
}

#[track_caller]
fn assert_floats_agree(case: &Wrapped, options: SessionOptions) -> Report {
    let (outputs, report) = case.run(options);
    let floats = outputs.iter().zip(case.expected()).filter(|(_, it)| it.1.dtype().is_float());
    floats.for_each(|(got, expected)| {
        assert!(compare(&got.1, &expected.1).is_within(Some(1e-5)), "{report}")
    });
    report
}

#[test]
fn an_operator_with_no_rule_keeps_its_subgraph_in_float_unless_use_qat_takes_the_conv() {
    let case = case(CONV, "c = Conv(x, W, B); y = LogSoftmax(c)");
    assert_eq!(
        operators(&case.check(with(&[]))),
        "DequantizeLinear Conv LogSoftmax QuantizeLinear"
    );
    assert_eq!(operators(&case.check(with(&["use_qat"]))), "QConv LogSoftmax QuantizeLinear");
    let said = explained(&case, with(&[])).unwrap().to_string();
    let reason = "LogSoftmax has no rule for quantised operands";
    assert!(
        said.contains(&format!("LogSoftmax `y` is left by fake-quant-to-integer: {reason}")),
        "{said}"
    );
    let error = explained(&case, with(&["hard_fail"])).unwrap_err();
    assert_eq!(error, format!("LogSoftmax `y` cannot run in integers: {reason}"));
}

#[test]
fn a_failing_rule_leaves_the_whole_subgraph() {
    for (tensors, body, blamed) in [
        (CONV, "c = Conv(x, W, B); y = Tanh(c)", "Tanh `y`"),
        ("x[1,3,5,5] W[4,3,3,3]@1", "y = Conv(x, W)", "Conv `y`"),
        ("x[3,4] z[3,4] W[4,2]", "a = Add(x, z); y = MatMul(a, W)", "MatMul `y`"),
        ("x[1,1,3,3]", "k: f32[4] = [1,1,2,2]; y = Resize(x, _, k, mode=\"linear\")", "Resize `y`"),
    ] {
        let case = case(tensors, body);
        let left = operators(&case.check(with(&[])));
        assert!(left.starts_with("DequantizeLinear") && !left.contains("QAdd"), "{left}");
        assert!(explained(&case, with(&["hard_fail"])).unwrap_err().starts_with(blamed));
    }
}

#[test]
fn a_subgraph_that_reads_a_float_is_skipped_even_under_hard_fail() {
    let mut case = case("x[4] f[4]", "g = Cast(f_q, to=1); y = Add(x, g)");
    case.text = case.text.replace("f = Deq", "unused = Deq");
    assert!(operators(&case.check(with(&["hard_fail"]))).contains(" Add "));
    let notes = explained(&case, with(&[])).unwrap().notes;
    assert_eq!(notes[0].reason, "its subgraph reads `g`, which is not quantised");
}

#[test]
fn values_with_users_outside_the_subgraph_stay_exact() {
    let case = returning(case(CONV, "c = Conv(x, W, B); y = Relu(c)"), "q, c, x");
    let left = operators(&assert_floats_agree(&case, with(&["hard_fail"])));
    assert_eq!(left.matches("Conv").collect::<Vec<_>>(), ["Conv"]);
    assert!(left.contains("QConv"), "{left}");
    assert!(steps_apart(&case.run(with(&[])).0[0].1, &case.expected()[0].1) <= 1);
}

#[test]
fn use_qat_converts_single_operators_exactly() {
    for (tensors, body, expected) in [
        ("x[3,8] W[8,5]@1 B[5]", "p = MatMul(x, W); y = Add(p, B)", "QMatMul"),
        ("x[1,2,4,4]", "y = AveragePool(x, kernel_shape=[2,2])", "QAveragePool"),
        (
            "x[1,2,4,4]",
            "r = Relu(x); y = MaxPool(r, kernel_shape=[2,2])",
            "Max MaxPool DequantizeLinear",
        ),
        ("x[2,3]@1", "y = Transpose(x)", "Transpose DequantizeLinear"),
    ] {
        let case = returning(case(tensors, body), "y");
        assert!(operators(&case.run(with(&[])).1).starts_with("DequantizeLinear"));
        assert_eq!(
            operators(&assert_floats_agree(&case, with(&["use_qat", "hard_fail"]))),
            expected
        );
    }
}

#[test]
fn use_qat_fails_hard_on_an_input_that_has_passed_a_float_operator() {
    let case = returning(case(CONV, "t = Erf(x); y = Conv(t, W, B)"), "y");
    assert!(operators(&assert_floats_agree(&case, with(&["use_qat"]))).ends_with("Erf Conv"));
    let error = explained(&case, with(&["use_qat", "hard_fail"])).unwrap_err();
    assert!(error.starts_with("Conv `y`") && error.ends_with("float operator Erf `t`"), "{error}");
}

/// The contexts that `qnn-canonicalize` ran under.
#[derive(Default)]
struct Watcher(Mutex<Vec<(bool, u8, bool, usize)>>);

impl Instrument for Watcher {
    fn before_pass(&self, pass: &str, cx: &PassContext) {
        let seen = (cx.is_derived, cx.opt_level, cx.use_qat, cx.fold_growth_limit);
        self.0.lock().unwrap().extend((pass == "qnn-canonicalize").then_some(seen));
    }
}

#[test]
fn a_table_is_built_under_the_derived_context() {
    let (mut options, watcher) = (with(&["use_qat"]), Arc::new(Watcher::default()));
    (options.passes.opt_level, options.passes.fold_growth_limit) = (3, 0);
    options.passes.disabled.extend(["qnn-canonicalize", "fold-constants"].map(String::from));
    options.passes.instruments.push(watcher.clone());
    assert_eq!(operators(&case("x[99]", "y = Tanh(x)").check(options)), "Lookup");
    assert_eq!(*watcher.0.lock().unwrap(), [(true, 3, true, 0)]);
}

#[test]
fn each_lowering_step_can_be_disabled() {
    let plain = ["Cast", "Gather", "Sub", "Mul", "Div", "Add", "Round", "Max", "Min", "Tanh"];
    for (disabled, backend, first) in [
        ("", "plain", "Cast Gather"),
        ("qnn-canonicalize", "reference", "Lookup"),
        ("qnn-legalize", "plain", "Cast Sub Mul Tanh"),
    ] {
        let mut options = with(&[]);
        options.passes.disabled.insert(disabled.into());
        options.policy.backends.push(Interpreter::taking(&plain).named("plain"));
        let report = case("x[99]", "y = Tanh(x)").check(options);
        assert!(
            operators(&report).starts_with(first) && report.regions[0].backend == backend,
            "{report}"
        );
    }
}

#[test]
fn unsigned_weights_around_128_become_signed_and_zero_points_may_be_left_out() {
    let model = tenon_tests::model(
        "x: u8[1,2]",
        "w: u8[2,1] = [0, 255]; m: u8[] = 128; s: f32[] = 1; t: f32[] = 2
         a = DequantizeLinear(x, s); b = DequantizeLinear(w, s, m); p = MatMul(a, b)
         q = QuantizeLinear(p, t); return q",
    );
    let x = tenon::Tensor::new([1, 2], &[1u8, 3]).unwrap();
    let mut graph = tenon_passes::specialize(&model, std::slice::from_ref(&x)).unwrap();
    tenon_passes::simplify(&mut graph, &PassContext::default(), &Default::default()).unwrap();
    let [product] = graph.nodes() else { panic!("{graph}") };
    assert_eq!(graph.constant(product.inputs[1]).unwrap().to_vec::<i8>().unwrap(), [-128, 127]);
    // 253 / 2 is a half, which goes to the even number.
    assert_eq!(tenon_ops::evaluate_graph(&graph, &[x]).unwrap()[0].bytes(), [126]);
}

#[test]
fn a_bad_scale_names_its_node() {
    for (scale, cause) in
        [("f32[] = inf", "holds inf"), ("f32[] = NaN", "holds NaN"), ("f32[2] = 1", "needs [3]")]
    {
        let body = format!("s: {scale}; y = DequantizeLinear(x, s) from culprit; return y");
        let model = tenon_tests::model("x: u8[2,3]", &body);
        let error = Session::new(model, with(&[])).err().unwrap().to_string();
        assert!(error.contains("DequantizeLinear `culprit`") && error.contains(cause), "{error}");
    }
}

#[test]
fn an_operator_plugin_supplies_a_rule() {
    let sandbox = Sandbox::default();
    let builtin = case("x[99]", "y = Mul(x, x)");
    let custom = "tenon.example::Polynomial(x, coefficients=[1.0], powers=[2])";
    let path = sandbox.write("model.txt", builtin.text.replace("Mul(x, x)", custom));
    let model = open_model_with(path, &bundled_registry()).unwrap();
    let session = Session::new(model, with(&["hard_fail"])).unwrap();
    let (outputs, report) = session.run_reporting(&builtin.inputs).unwrap();
    assert_eq!(operators(&report), "Lookup");
    assert!(steps_apart(&outputs[0].1, &builtin.expected()[0].1) <= 1);
}
