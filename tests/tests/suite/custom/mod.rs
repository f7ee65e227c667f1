//! Operator plugins: on the host, in generated code, and when they are wrong.

mod backends;
mod flags;
mod host;
mod loading;
mod manual;

use tenon::Tensor;
use tenon_formats::open_model_with;
use tenon_ir::Graph;
use tenon_manager::Registry;
use tenon_runtime::{Session, SessionOptions};
use tenon_tests::{Sandbox, custom_text};

fn open(registry: &Registry, inputs: &str, body: &str) -> Result<Graph, String> {
    let sandbox = Sandbox::default();
    let path = sandbox.write("model.txt", custom_text(inputs, body));
    open_model_with(path, registry).map_err(|error| error.to_string())
}

/// The first output of a model on `reference`, given its input `x`.
fn run(graph: Graph, x: Tensor) -> Result<Vec<f32>, String> {
    let session = Session::new(graph, SessionOptions::default());
    let outputs = session.and_then(|session| session.run(&[("x", x)]));
    Ok(tenon_ops::elements(&outputs.map_err(|error| error.to_string())?[0].1))
}

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}
