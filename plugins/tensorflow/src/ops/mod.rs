//! A rule for each operator, and the limits of TensorFlow's kernels.

mod activation;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod normalization;
mod reduction;
mod sampling;
mod window;

use tenon_kit::python::Types;
use tenon_plugin_api::ops::{Cast, Concat, Reshape, Slice, Transpose};
use tenon_plugin_api::sdk::{Group, Value};
use tenon_plugin_api::{DType, Result, ensure};

const ALL: Types = Types::ALL;
const FLOATS: Types = Types::FLOATS;
const INTEGERS: Types = Types::INTEGERS;
const NUMBERS: Types = Types::NUMBERS;
const SIGNED: Types = Types(&[Types::FLOAT, Types::SIGNED]);
/// TensorFlow adds up 16-bit floats in their own type, which loses too much.
const WIDE_FLOATS: Types = Types::WIDE_FLOATS;
const WIDE: Types = Types(&[&[DType::F32, DType::F64, DType::I32, DType::I64]]);

/// Kernels are compiled for each rank up to 5, and those that only move elements up to 8.
pub fn check_ranks(group: Group) -> Result<()> {
    for node in group.nodes() {
        let only_moves = node.is::<Reshape>()
            || node.is::<Transpose>()
            || node.is::<Slice>()
            || node.is::<Concat>()
            || node.is::<Cast>();
        let limit = if only_moves { 8 } else { 5 };
        let rank = node.inputs().chain(node.outputs()).map(Value::rank).max().unwrap_or(0);
        ensure!(rank <= limit, "rank {rank} is not supported, only up to {limit}");
    }
    Ok(())
}
