//! Scaled dot-product attention.

use tenon_plugin_api::sdk::{Node, Value};
use tenon_plugin_api::{DType, Result, ops, register};

use super::builder::arguments;
use super::layers::FLOATS;
use super::values::with_rank;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{ElementWiseOperation as Binary, UnaryOperation as Unary};

/// Low enough to mask a score, and high enough that adding one does not overflow f16.
const LOWEST_MASK: f32 = -30_000.0;

register!(Builder, rule(attention));

fn attention(net: &Builder, op: &ops::Attention, node: Node) -> Result<Tensor> {
    let dtype = net.product_type(node);
    let [query, key, value] = [0, 1, 2].map(|index| net.operand(node.input(index), dtype, 4));
    net.require(format_args!("Attention"), query, FLOATS);
    let (before, after) = ops::MaskedAttention::from(op).scale_factors();
    let query = net.scaled(query, before);
    let mask = node.optional_input(3).map(|mask| (mask_in(net, mask, dtype), mask.sizes()));
    let without_nan = |x| match op.nan_to_zero {
        true => net.select(net.unary(Unary::IsNan, x), net.scalar(0.0, x), x),
        false => x,
    };

    // The layer hides its probabilities, so `nan_to_zero` can only clear its result, and with that
    // any NaN that came from the values. That is the price of 16 bits, and not of the model's type.
    let is_reduced = dtype != node.output(0).dtype();
    let suits_layer = node.output(0).sizes() == node.input(0).sizes() && after == 1.0;
    if suits_layer && (is_reduced || !op.nan_to_zero) {
        let mask = mask.map(|(mask, shape)| {
            let from = with_rank(&shape, 4);
            let (queries, keys) = (node.input(0).size(2), node.input(1).size(2));
            net.expand(mask, &from, &[from[0].clone(), from[1].clone(), queries, keys])
        });
        return Ok(without_nan(net.layer("attention", arguments![query, key, value, mask], query)));
    }
    let scores = net.scaled(net.matmul([query, key], [false, true]), after);
    let scores = mask.map_or(scores, |(mask, _)| net.binary(Binary::Sum, scores, mask));
    Ok(net.matmul([without_nan(net.softmax(scores, 3)), value], [false; 2]))
}

/// The mask in `dtype`. Models mask with the lowest f32, which must not turn infinite.
fn mask_in(net: &Builder, mask: Value, dtype: DType) -> Tensor {
    let full = net.operand(mask, mask.dtype(), 4);
    if full.dtype == dtype {
        return full;
    }
    let is_infinite = net.with_scalar(Binary::Equal, full, f32::NEG_INFINITY);
    let raised = net.passing_nan(full, net.with_scalar(Binary::Max, full, LOWEST_MASK));
    net.cast(net.select(is_infinite, full, raised), dtype)
}
