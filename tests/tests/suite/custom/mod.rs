//! Operator plugins: on the host, in generated code, and when they are wrong.

mod backends;
mod host;
pub mod loading;
mod manual;

use tenon::files::open_model_with;
use tenon::plugins::Registry;
use tenon::{Graph, Session, SessionOptions, Tensor};
use tenon_tests::Sandbox;

/// A text graph in which `@Name` stands for that example operator.
pub fn text(inputs: &str, body: &str) -> String {
    let mut pieces = body.split('@');
    let start = pieces.next().unwrap().to_string();
    let quoted = pieces.map(|rest| format!("\"tenon.example::{}", rest.replacen('(', "\"(", 1)));
    format!("tenon 1 graph({inputs}) opset 17 {{ {start}{} }}", quoted.collect::<String>())
}

fn open(registry: &Registry, inputs: &str, body: &str) -> Result<Graph, String> {
    let sandbox = Sandbox::default();
    let path = sandbox.write("model.txt", text(inputs, body));
    open_model_with(path, registry).map_err(|error| error.to_string())
}

/// The first output of a model on `reference`, given its input `x`.
fn run(graph: Graph, x: Tensor) -> Result<Vec<f32>, String> {
    let outputs = Session::new(graph, SessionOptions::default()).unwrap().run(&[("x", x)]);
    Ok(tenon_ops::elements(&outputs.map_err(|error| error.to_string())?[0].1))
}

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}
