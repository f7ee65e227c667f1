//! A rule for each operator, and the sets of types that PyTorch has kernels for.

mod activation;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod normalization;
mod recurrent;
mod reduction;
mod sampling;
mod signal;
mod window;

use tenon_kit::python::{Script, Types};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result};

// PyTorch stores the wider unsigned types, but computes almost nothing with them.
const ALL: Types = Types::ALL;
const FLOATS: Types = Types::FLOATS;
const INTEGERS: Types = Types(&[Types::SIGNED, &[DType::U8]]);
const NUMBERS: Types = Types(&[Types::FLOAT, Types::SIGNED, &[DType::U8]]);
const NUMBERS_AND_BOOL: Types = Types(&[Types::FLOAT, Types::SIGNED, &[DType::U8, DType::BOOL]]);

/// Calls the layer `nn.CLASS(ARGUMENTS)` on `input` if the node's other operands are constants,
/// which become its weight and bias. Otherwise gives `function`, which takes them as arguments.
/// `input` and `function` are formulas, and so is the result.
fn layer_or_function(
    script: &mut Script,
    node: Node,
    input: &str,
    (class, arguments): (&str, &str),
    function: &str,
) -> Result<String> {
    let parameters: Vec<_> = node.inputs().skip(1).map(|value| (value, Layout::plain())).collect();
    if parameters.iter().all(|(value, _)| value.is_constant()) {
        let dtype = crate::dtype_argument(node.input(0).dtype());
        let constructor = format!("nn.{class}({arguments}{dtype})");
        Ok(format!("{}({input})", script.layer(node, &constructor, &parameters)?))
    } else {
        Ok(function.into())
    }
}

/// `, $index` if the node has that operand.
fn optional(node: Node, index: usize) -> String {
    node.optional_input(index).map(|_| format!(", ${index}")).unwrap_or_default()
}

/// The argument that tells a layer that the node has no operand 2.
fn bias_argument(node: Node) -> &'static str {
    if node.optional_input(2).is_some() { "" } else { ", bias=False" }
}
