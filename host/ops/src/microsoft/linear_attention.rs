//! The steps of a layer that keeps a state of fixed size in place of a cache.

use super::fused::with_bias;
use crate::framework::prelude::*;

/// The decay and the rate of update that `LinearAttention` takes.
fn lower_gate(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let (x, scale) = (cx.input(0)?, cx.input(2)?);
    let wide = cx.widen(x)?;
    let shifted = with_bias(cx, wide, 1)?;
    let factors = [cx.apply(Softplus, &[shifted])?, scale];
    let decay = cx.apply(Mul, &factors)?;
    let rate = cx.optional(3)?.map(|rate| cx.apply(Sigmoid, &[rate])).transpose()?;
    Ok([cx.cast_like(decay, x)?].into_iter().chain(rate).collect())
}

fn refuse_window(cx: &mut Lowering) -> Result<()> {
    cx.refuse_attr("state_window", 0_i64)
}

fn refuse_other_convolutions(cx: &mut Lowering) -> Result<()> {
    cx.refuse_attr("ndim", 1_i64)?;
    cx.refuse_attr("channels_last", false)?;
    refuse_window(cx)
}

constant_checks! {
    "com.microsoft::LinearAttention" => refuse_window,
    "com.microsoft::CausalConvWithState" => refuse_other_convolutions,
}

onnx_ops! {
    "com.microsoft::LinearAttention" => |cx| {
        refuse_window(cx)?;
        let operands = [0, 1, 2, 3, 4, 5].map(|index| cx.item(index).clone());
        cx.delegate(("LinearAttention", 27), &operands)
    },
    "com.microsoft::CausalConvWithState" => |cx| {
        refuse_other_convolutions(cx)?;
        let operands = [0, 1, 2, 3].map(|index| cx.item(index).clone());
        cx.delegate(("CausalConvWithState", 29), &operands)
    },
    "com.microsoft::LinearAttentionGate" => lower_gate,
    "com.microsoft::GatedAdd" => |cx| {
        cx.refuse_input(3, "gate_weight")?;
        let (x, gated) = (cx.input(0)?, [cx.input(1)?, cx.input(2)?]);
        let terms = [x, cx.apply(Mul, &gated)?];
        cx.apply(Add, &terms)
    },
}
