//! Whole models: amplified rounding, and expected outputs that are wrong.

use tenon::Tensor;
use tenon_ir::Graph;
use tenon_runtime::SessionOptions;
use tenon_tests::{Case, Interpreter, model};
use tenon_tools::{Culprit, Judgement, Verdict, verify};

use super::{assert_blames, assert_right, on, vector};

/// A layer whose scale is folded into it, and then a sine of a large phase, as a vocoder has.
fn vocoder() -> (Graph, Vec<(String, Tensor)>) {
    let body = "c = Conv(x, W); k: f32[] = 30000.7; phase = Mul(c, k); y = Sin(phase); return y";
    let case = Case::new("x[1,8,50] W[2,8,3]", body);
    (tenon_ir::text::parse(&case.text).unwrap(), case.inputs)
}

fn against(model: &Graph, x: &[f32], y: &[f32]) -> Verdict {
    verify(model, &vector("x", x), Some(&vector("y", y)), None, SessionOptions::default()).unwrap()
}

#[test]
fn a_right_rewrite_is_not_blamed_for_rounding_that_the_model_amplifies() {
    let (model, inputs) = vocoder();
    let with = |tolerance| verify(&model, &inputs, None, tolerance, Default::default()).unwrap();
    let verdict = with(None);
    assert_right(&verdict);
    assert!(matches!(verdict.outputs[0].judgement, Judgement::Amplified), "{verdict:?}");
    assert!(matches!(with(Some(1e-4)).culprit, Some(Culprit::Accumulation)));
}

#[test]
fn amplified_rounding_hides_no_wrong_node() {
    let (model, inputs) = vocoder();
    let backend = Interpreter::taking(&["Sin"]).spoiling("y", |_, result| result[0] += 1e-3);
    assert_blames(&on(backend, &model, &inputs), "the first wrong node is Sin `y`");
}

#[test]
fn expected_outputs_that_nothing_gives_are_to_blame_themselves() {
    let model = model("x: f32[2]", "y = Neg(x); return y");
    assert_right(&against(&model, &[1e6, 1e-3], &[-1e6, -1e-3]));
    for wrong in [&[1e6, -1e-3][..], &[-1e6, -2e-3], &[-1e6, f32::NAN], &[-1e6]] {
        let verdict = against(&model, &[1e6, 1e-3], wrong);
        assert!(matches!(verdict.culprit, Some(Culprit::Expectation)), "{verdict:?}");
    }
    let (inputs, expected) = (vector("x", &[1., 2.]), vector("z", &[1., 2.]));
    let error = verify(&model, &inputs, Some(&expected), None, Default::default()).unwrap_err();
    assert_eq!(error.to_string(), "`z` is expected, but the model gives `y`");
}

#[test]
fn counting_in_floats_excuses_no_output() {
    let body = "axis: i64[] = 0; two: f32[] = 2; c = Ceil(x); sums = CumSum(c, axis)
                early = Less(sums, two); y = Where(early, x, two); return y";
    let model = model("x: f32[3]", body);
    assert_right(&against(&model, &[0.5, 0.5, 0.5], &[0.5, 2., 2.]));
    assert!(against(&model, &[0.5, 0.5, 0.5], &[0.5, 0.5, 2.]).culprit.is_some());
}
