//! Products and activations that ONNX Runtime has fused. Backends fuse them again in their own way.

use crate::framework::prelude::*;
use crate::linear::matmul::{matmul, transpose_if};

/// The activations that may be fused into a product, each with the names of its parameters.
const ACTIVATIONS: &[(&str, &[&str])] = &[
    ("Clip", &["min", "max"]),
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("HardSwish", &[]),
    ("LeakyRelu", &["alpha"]),
    ("ParametricSoftplus", &["alpha", "beta"]),
    ("Relu", &[]),
    ("ScaledTanh", &["alpha", "beta"]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &["alpha"]),
];

/// Applies the attribute `activation`. `parameter` is asked for each by its position and name.
fn activate(
    cx: &mut Lowering,
    x: ValueId,
    parameter: impl Fn(&mut Lowering, usize, &str) -> Result<Option<f32>>,
) -> Result<ValueId> {
    let Some(given) = cx.optional_attr::<String>("activation")? else { return Ok(x) };
    let known = ACTIVATIONS.iter().find(|(name, _)| *name == given);
    let &(op, names) = known.ok_or_else(|| error!("activation `{given}` is not known"))?;
    for (position, name) in names.iter().enumerate() {
        if let Some(value) = parameter(cx, position, name)? {
            cx.set_attr(name, value);
        }
    }
    // In this opset the bounds of Clip are still attributes.
    cx.delegate_one((op, 10), &[x])
}

fn operands(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    Ok([cx.input(0)?, cx.input(1)?].into_iter().chain(cx.optional(2)?).collect())
}

fn lower_conv(cx: &mut Lowering) -> Result<ValueId> {
    let operands = operands(cx)?;
    let y = cx.delegate_one(("Conv", 13), &operands)?;
    let y = with_bias(cx, y, 3)?;
    let parameters = cx.attr("activation_params", Vec::<f32>::new())?;
    activate(cx, y, |_, position, _| Ok(parameters.get(position).copied()))
}

fn lower_gemm(cx: &mut Lowering) -> Result<ValueId> {
    let operands = operands(cx)?;
    let y = cx.delegate_one(("Gemm", 13), &operands)?;
    activate(cx, y, |cx, _, name| cx.optional_attr(&format!("activation_{name}")))
}

fn lower_matmul(cx: &mut Lowering) -> Result<ValueId> {
    let mut operand = |index: usize, name: &str| {
        let mut x = cx.input(index)?;
        if cx.attr(&format!("transBatch{name}"), false)? {
            let rank = cx.rank(x);
            ensure!(rank >= 3, "transBatch{name} needs three axes, and {} has fewer", cx.ty(x));
            x = cx.transpose(x, Vec::from_iter((1..rank - 1).chain([0, rank - 1])))?;
        }
        let swap = cx.attr(&format!("trans{name}"), false)?;
        transpose_if(cx, x, swap)
    };
    let (a, b) = (operand(0, "A")?, operand(1, "B")?);
    let (y, alpha) = (matmul(cx, a, b)?, cx.attr("alpha", 1f32)?);
    if alpha == 1. { Ok(y) } else { cx.with_scalar(Mul, y, alpha) }
}

/// `x` plus the operand at `index`, if that is there. It must broadcast to `x`.
pub fn with_bias(cx: &mut Lowering, x: ValueId, index: usize) -> Result<ValueId> {
    let Some(bias) = cx.optional(index)? else { return Ok(x) };
    shape::require_broadcast_sizes(&format!("input {index}"), &cx.sizes(bias), &cx.sizes(x))?;
    cx.apply(Add, &[x, bias])
}

fn lower_gelu(cx: &mut Lowering, approximate: GeluApproximation) -> Result<ValueId> {
    let x = cx.input(0)?;
    let x = with_bias(cx, x, 1)?;
    cx.apply(Gelu { approximate }, &[x])
}

onnx_ops! {
    "com.microsoft::FusedConv" => lower_conv; learns 1..3,
    "com.microsoft::FusedGemm" => lower_gemm; learns 1..3,
    "com.microsoft::FusedMatMul" => lower_matmul; learns 1..2,
    "com.microsoft::TransposeMatMul" => lower_matmul; learns 1..2,
    "com.microsoft::Gelu" => |cx| cx.forward(Gelu { approximate: GeluApproximation::None }),
    "com.microsoft::BiasGelu" => |cx| lower_gelu(cx, GeluApproximation::None); learns 1..2,
    "com.microsoft::FastGelu" => |cx| lower_gelu(cx, GeluApproximation::Tanh); learns 1..2,
    "com.microsoft::QuickGelu" => |cx| {
        let alpha = cx.attr("alpha", 1.702)?;
        cx.forward(Swish { alpha })
    },
}
