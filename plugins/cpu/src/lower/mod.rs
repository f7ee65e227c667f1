//! Turns nodes into kernels. Each file registers the rules of one family of operators.
//!
//! A region's inputs and outputs are plain. Inside it a tensor has whatever strides its producer
//! gave it, and a kernel that needs others asks the [`Builder`] for a copy.

mod builder;
mod convolution;
mod elementwise;
mod fusion;
mod indexing;
mod integer;
mod linear;
mod movement;
mod normalization;
mod pooling;
mod quantized;
mod quantized_linear;
mod recurrent;
mod reduction;
mod transposed;
mod window;

pub use builder::Builder;

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result};

use crate::tensor::Tensor;

/// The rule for an operator with one result, which `lower` makes from the operands.
fn rule<O: Operator>(
    lower: impl Fn(&mut Builder, &O, &[Tensor], Node) -> Result<Tensor> + Send + Sync + 'static,
) -> OpRule<Builder, O> {
    OpRule::new(move |builder: &mut Builder, op: &O, node| {
        let operands = builder.begin(node)?;
        let result = lower(builder, op, &operands, node)?;
        builder.define(node.output(0), result);
        Ok(())
    })
}

/// A [`rule`] that takes only f32.
fn float_rule<O: Operator>(
    lower: impl Fn(&mut Builder, &O, &[Tensor], Node) -> Result<Tensor> + Send + Sync + 'static,
) -> OpRule<Builder, O> {
    rule(lower).check(|_, node| node.require_dtypes(&[DType::F32]))
}
