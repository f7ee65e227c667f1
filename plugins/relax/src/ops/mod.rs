//! A rule for each operator, and the limits of TVM's code generator.

mod activation;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod normalization;
mod reduction;
mod window;

use tenon_kit::python::rules::require_elements;
use tenon_kit::python::{Types, literal};
use tenon_plugin_api::sdk::Group;
use tenon_plugin_api::{DType, Result};

const ALL: Types = Types::ALL;
const FLOATS: Types = Types::FLOATS;
const INTEGERS: Types = Types::INTEGERS;
const NUMBERS: Types = Types::NUMBERS;
/// TVM adds up 16-bit floats in their own type, which loses too much.
const WIDE_FLOATS: Types = Types::WIDE_FLOATS;
const SUMMED: Types = Types(&[&[DType::F32, DType::F64], Types::SIGNED, Types::UNSIGNED]);
const STORED: Types =
    Types(&[&[DType::F16, DType::F32, DType::F64, DType::BOOL], Types::SIGNED, Types::UNSIGNED]);

/// Declines bf16, and tensors with no elements.
pub fn check_tensors(group: Group) -> Result<()> {
    group.nodes().try_for_each(|node| {
        node.inputs().chain(node.outputs()).try_for_each(|value| STORED.require(value))?;
        require_elements(&(), node)
    })
}

/// The formula of a number in the type of the first operand.
fn number(value: f32) -> String {
    format!("relax.const({}, $type)", literal(&value))
}
