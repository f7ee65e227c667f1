//! What a session refuses when it opens, and what it must leave for a run to decide.

use tenon::Tensor;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::model;

use super::{floats, run, session};

const INPUTS: &str = "x: f32[n, 2, 4], q: u8[n, 3], i: i64[n], fixed: f32[2, 3], go: bool[]";

/// Statements that give `y` and fail in every run, with what the error says.
#[rustfmt::skip]
const FAULTS: &[(&str, &str)] = &[
    ("s: f32[] = NaN; y = QuantizeLinear(x, s)", "a scale must be finite, but input 1 holds NaN"),
    ("a: f32[] = 1; b: f32[] = 0; s = Div(a, b); y = DequantizeLinear(q, s)", "input 1 holds inf"),
    ("s: f32[3] = 1; z: u8[2] = 0; y = DequantizeLinear(q, s, z)", "but the zero point is u8[2]"),
    ("w: u8[2, 3] = 0; s: f32[2] = 1; y = DequantizeLinear(w, s)", "needs [3]"),
    ("w: u8[3, 1] = 0; s: f32[] = 1; t: f32[] = inf; z: u8[] = 0
      y = QLinearMatMul(q, s, z, w, s, z, t, z)", "input 6 holds inf"),
    ("s: f32[] = 1; t: f32[] = NaN; z: u8[] = 0
      y = com.microsoft::QLinearAdd(q, s, z, q, t, z, s, z)", "input 4 holds NaN"),
    ("zero: i64[1] = 0; y = Slice(x, zero, i, zero, zero)", "a step is zero"),
    ("wanted: i64[2] = -1; y = Reshape(x, wanted)", "no tensor can be reshaped to [-1, -1]"),
    ("repeats: i64[3] = -1; y = Tile(x, repeats)", "has a negative size"),
    ("y = Transpose(x, perm=[0, 1, 1])", "axis 1 is listed twice"),
    ("zero: i64[] = 0; y = Div(i, zero)", "integer division by zero"),
    ("w: f32[3, 2, 1] = 1; y = Conv(x, w, strides=[0])", "strides [0] must lie between"),
    ("w: f32[3, 2, 1] = 1; b: f32[2] = 0; y = Conv(x, w, b)", "the bias is f32[2], not [3]"),
    ("y = MaxPool(x, kernel_shape=[2], auto_pad=\"SOME\")", "auto_pad `SOME`"),
    ("at: i64[] = 2; y = Gather(fixed, at)", "index 2 is out of range"),
    ("w: f32[2, 2] = 1; r = Relu(fixed); y = MatMul(r, w)", "has 3 columns"),
    ("w: f32[2] = 1; at: i64[1, 1] = 5; y = GatherND(w, at)", "index 5 is out of range"),
];

fn open(body: &str) -> Result<Session, String> {
    let graph = model(INPUTS, &format!("{body}; return y"));
    Session::new(graph, SessionOptions::default()).map_err(|error| error.to_string())
}

/// `fault` as the body of an `If` and of a `Loop`, which these operands steer.
fn in_bodies(fault: &str, condition: &str, turns: i64) -> [String; 2] {
    let (seen, fault) = ("x, q, i, fixed", fault.replace("y =", "inner ="));
    let constants = format!("yes: bool[] = true; no: bool[] = false; turns: i64[] = {turns}");
    [
        format!(
            "{constants}; y = If({condition}, {seen}) then_branch(| {seen}) {{
                 {fault}; return inner
             }} else_branch(| {seen}) {{ return x }}"
        ),
        format!(
            "{constants}; y = Loop(turns, {condition}, {seen}) body(turn, more, | {seen}) {{
                 {fault}; return more, inner
             }}"
        ),
    ]
}

#[test]
fn a_fault_in_the_constants_is_found_when_the_model_opens() {
    for (fault, cause) in FAULTS {
        for body in in_bodies(fault, "yes", 1).into_iter().chain([fault.to_string()]) {
            let error = open(&body).err().unwrap_or_else(|| panic!("it opens: {body}"));
            let names_node = error.contains("`y`: ") || error.contains("`inner`: ");
            assert!(names_node && error.contains(cause), "{body}\n{error}");
        }
    }
}

#[test]
fn a_fault_that_no_run_needs_to_meet_does_not_stop_a_model_from_opening() {
    for (fault, _) in FAULTS {
        let dead = format!("{}; y = Neg(x)", fault.replace("y =", "unused ="));
        let [_, no_turn] = in_bodies(fault, "yes", 0);
        let steered = [in_bodies(fault, "go", 1), in_bodies(fault, "no", 1)].concat();
        for body in steered.into_iter().chain([dead, no_turn]) {
            assert_eq!(open(&body).err(), None, "{body}");
        }
    }
}

#[test]
fn a_scalar_input_may_have_axes_of_size_one_and_keeps_them() {
    let session = session("x: f32[]", "y = Add(x, x); return y", &["Add"]);
    for shape in [&[][..], &[1], &[1, 1]] {
        let outputs = session.run(&[("x", Tensor::new(shape, &[2f32]).unwrap())]).unwrap();
        assert_eq!(outputs[0].1, Tensor::new(shape, &[4f32]).unwrap());
    }
    for wrong in [floats(&[1., 2.]), Tensor::new([1], &[1f64]).unwrap()] {
        let error = session.run(&[("x", wrong)]).unwrap_err().to_string();
        assert!(error.starts_with("input `x` must be f32[], but is"), "{error}");
    }
    let normal = tenon_ir::text::parse("tenon 1 graph(x: f32[]) { y = Neg(x); return y }").unwrap();
    let session = Session::new(normal, SessionOptions::default()).unwrap();
    assert_eq!(run(&session, &[("x", floats(&[2.]))]), [[-2.]]);
}
