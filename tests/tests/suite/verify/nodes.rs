//! Faults that are planted in a backend's nodes.

use tenon::Tensor;
use tenon_ir::Graph;
use tenon_ops::elements;
use tenon_runtime::SessionOptions;
use tenon_tests::{Case, Interpreter, model};
use tenon_tools::{random_inputs, verify};

use super::{assert_blames, assert_right, on, vector};

const BLOCK: &str = "w: f32[2, 2, 1, 1] = [1, -2, 0.5, 3]
    a = Conv(x, w); b = Relu(a); c = Conv(b, w); d = Add(c, x); y = Tanh(d); return y";

fn block() -> (Graph, Vec<(String, Tensor)>) {
    let model = model("x: f32[1, 2, 3, 3]", BLOCK);
    let inputs = random_inputs(&model, &[]).unwrap();
    (model, inputs)
}

fn scaling(factor: f64) -> impl Fn(&[Tensor], &mut [f64]) {
    move |_, result| result.iter_mut().for_each(|element| *element *= factor)
}

#[test]
fn a_wrong_node_is_named_with_its_backend_in_any_layout() {
    let (model, inputs) = block();
    let plain = Interpreter::taking(&["Conv", "Relu", "Add"]);
    for backend in [plain.clone(), plain.channels_last()] {
        assert_right(&on(backend.clone(), &model, &inputs));
        for (op, node) in [("Conv", "a"), ("Relu", "b"), ("Conv", "c"), ("Add", "d")] {
            let verdict = on(backend.clone().wrong_at(node), &model, &inputs);
            assert_blames(&verdict, &format!("the first wrong node is {op} `{node}` on `suspect`"));
        }
    }
}

#[test]
fn a_convolution_may_round_with_its_own_window_but_not_with_another() {
    let case = Case::new("x[1,4,8,8] W[4,4,3,3]", "y = Conv(x, W, pads=[1,1,1,1]); return y");
    let case = case.starting_with(0, &[1e9]);
    let model = tenon_ir::text::parse(&case.text).unwrap();
    // The rounding error of the large pixel reaches a square of outputs with this side.
    let leaking = |side: usize| {
        Interpreter::taking(&["Conv"]).spoiling("y", move |operands, result| {
            let error = elements::<f64>(&operands[0])[0] * f64::from(f32::EPSILON);
            let reached = (0..result.len()).filter(|i| i % 8 < side && i / 8 % 8 < side);
            reached.for_each(|index| result[index] += error);
        })
    };
    assert_right(&on(leaking(2), &model, &case.inputs));
    let verdict = on(leaking(4), &model, &case.inputs);
    let blame = assert_blames(&verdict, "the first wrong node is Conv `y` on `suspect`");
    assert!(blame.ends_with("(48 of 256 wrong)") && !verdict.outputs[0].is_right(), "{blame}");
}

#[test]
fn a_sum_that_cancels_may_be_off_by_the_rounding_of_its_terms() {
    let model = model("x: f32[3]", "y = ReduceSum(x); return y");
    let inputs = vector("x", &[1000.5, 0.001, -1000.5]);
    let off_by = |error: f64| {
        Interpreter::taking(&["ReduceSum"]).spoiling("y", move |_, result| result[0] += error)
    };
    assert_right(&on(off_by(2e-4), &model, &inputs));
    assert_blames(&on(off_by(1.), &model, &inputs), "the first wrong node is ReduceSum `y`");
}

#[test]
fn a_small_wrong_element_is_found_beside_a_large_one() {
    let model = model("x: f32[2]", "y = Neg(x); return y");
    let backend = Interpreter::taking(&["Neg"]).spoiling("y", |_, result| result[1] *= 1.5);
    let verdict = on(backend, &model, &vector("x", &[1e6, 1e-7]));
    assert_blames(&verdict, "the first wrong node is Neg `y` on `suspect`: element [1] is -1.5");
    assert!(!verdict.outputs[0].is_right());
}

#[test]
fn a_wrong_node_is_found_although_the_outputs_hide_it() {
    let model = model("x: f32[2]", "a = Exp(x); y = Sign(a); return y");
    let backend = Interpreter::taking(&["Exp"]).spoiling("a", scaling(1.001));
    let verdict = on(backend, &model, &vector("x", &[-20.5, -30.5]));
    assert_blames(&verdict, "the first wrong node is Exp `a`");
    assert!(verdict.outputs[0].is_right());
}

#[test]
fn noise_excuses_no_wrong_tie_and_no_nan() {
    let inputs = vector("x", &[2.5, 2.5, 0.]);
    for (op, wrong) in [("Round", 3.), ("ArgMax", 1.), ("Sqrt", f64::NAN)] {
        let model = model("x: f32[3]", &format!("y = {op}(x); return y"));
        let backend = Interpreter::taking(&[op]).spoiling("y", move |_, result| result[0] = wrong);
        assert_blames(&on(backend, &model, &inputs), &format!("the first wrong node is {op} `y`"));
    }
}

#[test]
fn a_curve_may_be_approximated_near_its_zero() {
    let inputs = vector("x", &[1e-6, -30., 0.5]);
    for op in ["Tanh", "Sigmoid", "Erf"] {
        let model = model("x: f32[3]", &format!("y = {op}(x); return y"));
        let off_by = |error: f64| {
            let shift = move |_: &[Tensor], result: &mut [f64]| {
                result.iter_mut().for_each(|element| *element += error);
            };
            Interpreter::taking(&[op]).spoiling("y", shift)
        };
        assert_right(&on(off_by(2e-7), &model, &inputs));
        assert_blames(&on(off_by(3e-5), &model, &inputs), "the first wrong node is");
    }
}

/// Three quantised layers and a tail that turns any step into a different output.
fn quantised() -> (Graph, Vec<(String, Tensor)>) {
    let mut body = "s: f32[] = 0.03; z: u8[] = 128; ws: f32[] = 0.01; wz: i8[] = 0
        v = QuantizeLinear(W, ws, wz); w = DequantizeLinear(v, ws, wz)
        q0 = QuantizeLinear(x, s, z); d0 = DequantizeLinear(q0, s, z)\n"
        .to_string();
    for (from, to) in [(0, 1), (1, 2), (2, 3)] {
        body += &format!(
            "c{to} = Conv(d{from}, w); q{to} = QuantizeLinear(c{to}, s, z)
             d{to} = DequantizeLinear(q{to}, s, z)\n"
        );
    }
    let case = Case::new("x[1,4,6,6] W[4,4,1,1]", &format!("{body}return d3"));
    (tenon_ir::text::parse(&case.text).unwrap(), case.inputs)
}

#[test]
fn a_quantised_layer_may_be_off_by_one_step_but_not_by_two() {
    let (model, inputs) = quantised();
    for layer in ["c1", "c2", "c3"] {
        let off_by = |steps: f64| {
            Interpreter::taking(&["QConv"]).spoiling(layer, move |_, result| result[7] += steps)
        };
        assert_right(&on(off_by(1.), &model, &inputs));
        let start = format!("the first wrong node is Conv `{layer}` on `suspect`");
        let blame = assert_blames(&on(off_by(2.), &model, &inputs), &start);
        assert!(blame.ends_with("± 1 (1 of 144 wrong)"), "{blame}");
    }
}

#[test]
fn a_fault_of_fused_nodes_is_found_with_both_named() {
    let (model, inputs) = block();
    let backend = Interpreter::taking(&["Conv", "Relu", "Add"]).spoiling("d", scaling(1.01));
    let verdict = on(backend.only_beside("c"), &model, &inputs);
    let blame = assert_blames(&verdict, "the first wrong node is Add `d` on `suspect`");
    assert!(blame.ends_with("but not with the nodes from Conv `c` on"), "{blame}");

    let (model, inputs) = quantised();
    let backend = Interpreter::taking(&["QConv"]).spoiling("c2", |_, result| result[7] += 6.);
    let verdict = on(backend.only_beside("c1"), &model, &inputs);
    assert_blames(&verdict, "the first wrong node is Conv `c2` on `suspect`");
}

#[test]
fn a_fault_between_distant_nodes_is_found_in_their_region() {
    let body = "a = Conv(x, W); b = Conv(a, W); c = Conv(b, W); y = Conv(c, W); return y";
    let case = Case::new("x[1,2,3,3] W[2,2,1,1]", body);
    let model = tenon_ir::text::parse(&case.text).unwrap();
    let backend = Interpreter::taking(&["Conv"]).wrong_at("y").only_beside("a");
    let verdict = on(backend, &model, &case.inputs);
    let blame = assert_blames(&verdict, "the first wrong node is Conv `y` on `suspect`");
    assert!(blame.ends_with("from Conv `a` on"), "{blame}");
}

#[test]
fn a_given_tolerance_holds_for_outputs_and_nodes() {
    let (model, inputs) = block();
    let with = |error: f64, tolerance| {
        let backend = Interpreter::taking(&["Tanh"]).spoiling("y", scaling(1. + error));
        let mut options = SessionOptions::default();
        options.policy.backends.push(backend.named("suspect"));
        verify(&model, &inputs, None, tolerance, options).unwrap()
    };
    assert_blames(&with(1e-2, None), "the first wrong node is Tanh `y`");
    assert_right(&with(1e-2, Some(2e-2)));
    assert_right(&with(2e-5, None));
    assert_blames(&with(2e-5, Some(1e-6)), "the first wrong node is Tanh `y`");
}
