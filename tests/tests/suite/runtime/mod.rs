//! Sessions: their plans, stages, control flow and memory.

mod bound;
mod concurrency;
mod control;
mod devices;
mod endurance;
mod memory;
mod onnx_runtime;
mod opening;
mod plans;
mod ranges;
mod sizes;
mod slow_path;
mod templates;
mod threads;

use tenon::Tensor;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Interpreter, model};

/// A session in which the backend `test` takes these operators.
fn session(inputs: &str, body: &str, taken: &[&str]) -> Session {
    Session::new(model(inputs, body), options(taken)).unwrap()
}

fn options(taken: &[&str]) -> SessionOptions {
    let mut options = SessionOptions::default();
    options.policy.backends.push(Interpreter::taking(taken).named("test"));
    options
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::new([values.len()], values).unwrap()
}

/// The elements of each output.
fn run(session: &Session, inputs: &[(&str, Tensor)]) -> Vec<Vec<f64>> {
    session.run(inputs).unwrap().iter().map(|(_, tensor)| tenon_ops::elements(tensor)).collect()
}
