//! Matrix products. One with a constant weight becomes an `nn.Linear`.
//!
//! Attention arrives decomposed. PyTorch's own gives zero for a query whose scores are all minus
//! infinity and NaN for one with a NaN score, which is neither of the operator's two modes.

use tenon_kit::python::rules::{custom, linear, plain};
use tenon_kit::python::{Script, Types, literal};
use tenon_plugin_api::ops::{Det, Gemm, MatMul};
use tenon_plugin_api::sdk::{Node, Value};
use tenon_plugin_api::{Layout, Result, register};

use super::{FLOATS, NUMBERS};

register!(
    Script,
    linear(FLOATS, |script, product, bias| layer(script, product, false, Some(bias))),
    custom(NUMBERS, matmul),
    custom(FLOATS, gemm),
    plain::<Det>(Types::WIDE_FLOATS, |_, _| "torch.linalg.det($0)".into()),
);

fn matmul(script: &mut Script, _: &MatMul, node: Node) -> Result<()> {
    if !is_weight(node.input(1)) {
        return script.apply(node, &Layout::plain(), "$0 @ $1");
    }
    let call = layer(script, node, false, None)?;
    script.assign(node, &Layout::plain(), &call)
}

fn gemm(script: &mut Script, op: &Gemm, node: Node) -> Result<()> {
    let (plain, bias) = (Layout::plain(), node.optional_input(2));
    let is_row = |bias: Value| bias.is_constant() && bias.sizes() == node.output(0).sizes()[1..];
    let is_unscaled = op.alpha == 1.0 && (op.beta == 1.0 || bias.is_none());
    if is_unscaled && !op.trans_a && is_weight(node.input(1)) && bias.is_none_or(is_row) {
        let call = layer(script, node, op.trans_b, bias)?;
        return script.assign(node, &plain, &call);
    }
    let a = if op.trans_a { "$0.T" } else { "$0" };
    let b = if op.trans_b { "$1.T" } else { "$1" };
    let (alpha, beta) = (literal(&op.alpha), literal(&op.beta));
    let formula = match (bias, is_unscaled) {
        (None, true) => format!("{a} @ {b}"),
        (None, false) => format!("{alpha} * ({a} @ {b})"),
        (Some(_), true) => format!("torch.addmm($2, {a}, {b})"),
        (Some(_), false) => format!("torch.addmm($2, {a}, {b}, beta={beta}, alpha={alpha})"),
    };
    script.apply(node, &plain, &formula)
}

fn is_weight(value: Value) -> bool {
    value.is_constant() && value.rank() == 2 && value.dtype().is_float()
}

/// Calls an `nn.Linear` on the first operand of `product`, whose second is the weight.
fn layer(
    script: &mut Script,
    product: Node,
    is_transposed: bool,
    bias: Option<Value>,
) -> Result<String> {
    let weight = product.input(1);
    let layout = if is_transposed { Layout::plain() } else { Layout::new(&[1, 0]) };
    let stored = layout.permute(weight.shape());
    let no_bias = if bias.is_none() { ", bias=False" } else { "" };
    let dtype = crate::dtype_argument(weight.dtype());
    let constructor = format!("nn.Linear({}, {}{no_bias}{dtype})", stored[1], stored[0]);
    let mut parameters = vec![(weight, layout)];
    parameters.extend(bias.map(|bias| (bias, Layout::plain())));
    let layer = script.layer(product, &constructor, &parameters)?;
    Ok(format!("{layer}({})", script.operand(product.input(0))?))
}
