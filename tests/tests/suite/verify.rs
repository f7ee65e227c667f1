//! `verify` finds what is to blame.

use tenon::tools::{Culprit, random_inputs, verify};
use tenon::{Graph, SessionOptions, Tensor};
use tenon_tests::{Interpreter, model};

const BLOCK: &str = "w: f32[2, 2, 1, 1] = [1, -2, 0.5, 3]
    a = Conv(x, w); b = Relu(a); c = Conv(b, w); d = Add(c, x); y = Tanh(d); return y";

fn on(backend: Interpreter) -> Option<Culprit> {
    let model = model("x: f32[1, 2, 3, 3]", BLOCK);
    let mut options = SessionOptions::default();
    options.policy.backends.push(backend.named("suspect"));
    verify(&model, &random_inputs(&model, &[]).unwrap(), None, None, options).unwrap().culprit
}

#[test]
fn a_wrong_node_is_named_with_its_backend_in_any_layout() {
    let plain = Interpreter::taking(&["Conv", "Relu", "Add"]);
    for backend in [plain.clone(), plain.channels_last()] {
        assert!(on(backend.clone()).is_none());
        for (op, node) in [("Conv", "a"), ("Relu", "b"), ("Conv", "c"), ("Add", "d")] {
            let blame = on(backend.clone().wrong_at(node)).unwrap().to_string();
            let expected = format!("the first wrong node is {op} `{node}` on `suspect`");
            assert!(blame.starts_with(&expected), "{blame}");
        }
    }
}

/// Folding the shift into the bias cancels two large numbers that would have swallowed `x`.
fn cancelling() -> Graph {
    let body = "w: f32[1, 1, 1] = 1; big: f32[1] = 1e9; k = Neg(big); s = Sigmoid(x); g = Mul(s, x)
                c = Conv(g, w, big); y = Add(c, k); t = Sigmoid(y); z = Mul(t, y); return z";
    model("x: f32[1, 1, 4]", body)
}

#[test]
fn a_rewrite_that_changes_the_results_is_found_among_the_others() {
    let (model, options) = (cancelling(), SessionOptions::default());
    let verdict = verify(&model, &random_inputs(&model, &[]).unwrap(), None, None, options);
    let blame = verdict.unwrap().culprit.unwrap().to_string();
    assert_eq!(blame, "the first wrong rewrite is `fold-shift` at Add `y`, after 3 others");
}

#[test]
fn expected_outputs_that_nothing_gives_are_to_blame_themselves() {
    let model = model("x: f32[]", "y = Neg(x); return y");
    let against = |name: &str, y: f32| {
        let (inputs, expected) =
            ([("x".into(), Tensor::scalar(2f32))], [(name.into(), Tensor::scalar(y))]);
        verify(&model, &inputs, Some(&expected), None, SessionOptions::default())
    };
    assert!(against("y", -2.).unwrap().culprit.is_none());
    assert!(matches!(against("y", 2.).unwrap().culprit, Some(Culprit::Expectation)));
    assert_eq!(
        against("z", 2.).unwrap_err().to_string(),
        "`z` is expected, but the model gives `y`"
    );
}
