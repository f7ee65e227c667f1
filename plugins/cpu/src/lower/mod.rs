//! Turns nodes into kernels. Each file registers the rules of one family of operators.
//!
//! A region's inputs and outputs are plain. Inside it a tensor has whatever strides its producer
//! gave it, and a kernel that needs others asks the [`Builder`] for a copy.

mod attention;
mod blocks;
mod builder;
mod convolution;
mod elementwise;
mod fusion;
mod indexing;
mod integer;
mod joining;
mod linear;
mod movement;
mod normalization;
mod packing;
mod pooling;
mod precision;
mod quantized;
mod quantized_linear;
mod ranking;
mod recurrent;
mod reduction;
mod resizing;
mod scatter;
mod task_log;
mod transposed;
mod window;

pub use builder::Builder;

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result};

use crate::simd::Half;
use crate::tensor::Tensor;

/// The floats that kernels take. They compute in the first.
const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// Makes the one result of a node from its operands.
trait Lower<O>:
    Fn(&mut Builder, &O, &[Tensor], Node) -> Result<Tensor> + Send + Sync + 'static
{
}

impl<O, F: Fn(&mut Builder, &O, &[Tensor], Node) -> Result<Tensor> + Send + Sync + 'static> Lower<O>
    for F
{
}

/// The rule for an operator with one result. Operands of narrow floats are widened, but for those
/// that `stays_narrow` picks by their index.
fn rule_keeping<O: Operator>(
    stays_narrow: fn(&Builder, &[Tensor], usize) -> bool,
    lower: impl Lower<O>,
) -> OpRule<Builder, O> {
    OpRule::new(move |builder: &mut Builder, op: &O, node| {
        let mut operands = builder.begin(node)?;
        for index in 0..operands.len() {
            if Half::of(operands[index].dtype).is_some() && !stays_narrow(builder, &operands, index)
            {
                operands[index] = builder.widen(&operands[index]);
            }
        }
        let result = lower(builder, op, &operands, node)?;
        builder.define(node.output(0), result);
        Ok(())
    })
}

/// The rule for an operator that computes, and so sees no narrow float.
fn rule<O: Operator>(lower: impl Lower<O>) -> OpRule<Builder, O> {
    rule_keeping(|_, _, _| false, lower)
}

/// A [`rule`] that takes only floats.
fn float_rule<O: Operator>(lower: impl Lower<O>) -> OpRule<Builder, O> {
    rule(lower).check(|_, node| node.require_dtypes(&FLOATS))
}

/// A [`float_rule`] whose second operand stays as it is stored if it is a constant.
fn product_rule<O: Operator>(lower: impl Lower<O>) -> OpRule<Builder, O> {
    rule_keeping(|builder, operands, index| index == 1 && builder.is_constant(&operands[1]), lower)
        .check(|_, node| node.require_dtypes(&FLOATS))
}

/// The rule for an operator that moves elements. It widens them only to join them with f32.
fn movement_rule<O: Operator>(lower: impl Lower<O>) -> OpRule<Builder, O> {
    rule_keeping(|_, operands, _| operands.iter().all(|it| it.dtype != DType::F32), lower)
}
