//! `verify` calls right what only rounds differently, and names what is to blame for the rest.

mod command;
mod nodes;
mod outputs;
mod plugins;

use tenon::Tensor;
use tenon_ir::Graph;
use tenon_runtime::SessionOptions;
use tenon_tests::Interpreter;
use tenon_tools::{Verdict, verify};

/// Verifies a model on a backend called `suspect`, with the default settings.
fn on(backend: Interpreter, model: &Graph, inputs: &[(String, Tensor)]) -> Verdict {
    let mut options = SessionOptions::default();
    options.policy.backends.push(backend.named("suspect"));
    verify(model, inputs, None, None, options).unwrap()
}

#[track_caller]
fn assert_right(verdict: &Verdict) {
    assert!(verdict.culprit.is_none(), "{verdict:?}");
    assert!(verdict.outputs.iter().all(|output| output.is_right()), "{verdict:?}");
}

/// Checks how the blame starts, and gives all of it.
#[track_caller]
fn assert_blames(verdict: &Verdict, start: &str) -> String {
    let blame = verdict.culprit.as_ref().map(ToString::to_string).unwrap_or_default();
    assert!(blame.starts_with(start), "{blame}: {verdict:?}");
    blame
}

fn vector(name: &str, elements: &[f32]) -> Vec<(String, Tensor)> {
    vec![(name.into(), Tensor::new([elements.len()], elements).unwrap())]
}
