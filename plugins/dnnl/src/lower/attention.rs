//! Attention as two matrix products and a softmax, reading the heads where they lie.

use tenon_plugin_api::ops::{Attention, MaskedAttention, ZeroRows};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result, register};

use super::Builder;
use super::matmul::HEADS_INTERLEAVED;
use crate::program::{Algorithm, Eltwise, PostOp, Primitive};
use crate::tensor::{Desc, Tensor, is_one, product, sizes};

register!(
    Builder,
    OpRule::new(|out, op: &Attention, node| lower(out, &op.into(), node)),
    OpRule::new(lower),
);

/// oneDNN's Relu, which also turns NaN into zero.
const RELU: Eltwise = Eltwise::of(Algorithm::RELU);

/// Three such factors take even the smallest positive float to infinity.
const GROW: Eltwise = Eltwise::scale(f32::MAX);
pub const INFINITY_IF_POSITIVE: [Eltwise; 4] = [RELU, GROW, GROW, GROW];

/// `1 / (1 + relu(-x) / 1e30)`, which is zero for minus infinity, and above 1e-9 for all else.
pub const ZERO_IF_MINUS_INFINITY: [Eltwise; 4] = [
    Eltwise::scale(-1.0),
    RELU,
    Eltwise::new(Algorithm::LINEAR, 1e-30, 1.0),
    Eltwise::new(Algorithm::POW, 1.0, -1.0),
];

/// 1 for zero, and 0 from 1e-9 on.
pub const IS_ZERO: [Eltwise; 2] = [Eltwise::new(Algorithm::LINEAR, -1e10, 1.0), RELU];

fn lower(out: &mut Builder, op: &MaskedAttention, node: Node) -> Result<()> {
    let operands = out.operands(node)?;
    let scores = scores(out, op, &operands);
    // Probabilities are not negative, so all that Relu does to them is to drop NaN.
    let relu = (op.zero_rows != ZeroRows::Never).then_some(PostOp::Eltwise(RELU));
    let rows = as_matrix(&scores);
    let (softmax, sources) =
        (Primitive::Softmax(Algorithm::SOFTMAX), vec![scores.view(rows.clone())]);
    let probabilities =
        out.call_with(softmax, sources, Vec::from_iter(relu), rows).view(scores.desc);
    let values = out.right_matrices(&operands[2]);
    // In this layout the transpose and the reshape that join the heads are views.
    let shape = &node.output(0).sizes();
    let layout = Desc::new(shape, &Layout::new(&HEADS_INTERLEAVED));
    let is_plain = layout.has_layout(&Layout::plain());
    let result = if is_plain { Desc::plain(shape) } else { layout };
    let mut y = out.call(Primitive::MatMul, vec![probabilities.clone(), values], result);
    if op.zero_rows == ZeroRows::Hidden && !out.settings.finite_math {
        // The divisor is 1, but for a row that was NaN and is not hidden. That gives 0 / 0.
        let (totals, hidden) = (row_sums(out, &probabilities), hidden_rows(out, &operands[3]));
        let divisors = out.binary(Algorithm::ADD, &totals, &hidden);
        y = out.binary(Algorithm::DIV, &y, &divisors);
    }
    out.set(node.output(0), y);
    Ok(())
}

/// What the softmax is taken of.
fn scores(out: &mut Builder, op: &MaskedAttention, operands: &[Tensor]) -> Tensor {
    let (mut q, k) = (out.left_matrices(&operands[0]), &operands[1]);
    let shape = [&q.shape()[..3], &k.shape()[2..3]].concat();
    let (before, after) = op.scale_factors();
    if before != 1.0 {
        q = out.eltwise(Eltwise::scale(before), &q);
    }
    let sources = vec![q, out.right_matrices(&k.matrix_transposed())];
    let mut post_ops = Vec::new();
    if after != 1.0 {
        post_ops.push(PostOp::Eltwise(Eltwise::scale(after)));
    }
    let mut steps = masking(out, &operands[3..]);
    let fused = steps.iter().take_while(|(_, operand)| fuses(operand.shape(), &shape)).count();
    post_ops.extend(steps.drain(..fused).map(|(algorithm, x)| PostOp::Binary(algorithm, x)));
    let mut scores = out.call_with(Primitive::MatMul, sources, post_ops, Desc::plain(&shape));
    for (algorithm, operand) in steps {
        scores = out.binary(algorithm, &scores, &operand);
    }
    out.arrange(&scores, &Layout::plain())
}

/// The steps that apply the operands after the values to the scores.
///
/// A selection is a clamp: to zero where a score is dropped, and to infinity where it is kept.
/// oneDNN's minimum turns NaN into the bound. So a dropped NaN becomes zero, and a kept one becomes
/// plus infinity, whose softmax is NaN too.
fn masking(out: &mut Builder, masks: &[Tensor]) -> Vec<(Algorithm, Tensor)> {
    let mut steps = Vec::new();
    if let Some(keep) = masks.get(1) {
        let keep = plain_4d(out, keep);
        let upper = out.map(&keep, INFINITY_IF_POSITIVE.map(PostOp::Eltwise).into());
        let lower = out.eltwise(Eltwise::scale(-1.0), &upper);
        steps.extend([(Algorithm::MIN, upper), (Algorithm::MAX, lower)]);
    }
    steps.extend(masks.first().map(|mask| (Algorithm::ADD, plain_4d(out, mask))));
    steps
}

/// For each query, 1 if the mask is minus infinity for every key, and otherwise 0.
fn hidden_rows(out: &mut Builder, mask: &Tensor) -> Tensor {
    let mask = plain_4d(out, mask);
    let visible = out.map(&mask, ZERO_IF_MINUS_INFINITY.map(PostOp::Eltwise).into());
    let totals = row_sums(out, &visible);
    out.map(&totals, IS_ZERO.map(PostOp::Eltwise).into())
}

/// The sums along the last axis of a plain tensor of rank 4.
fn row_sums(out: &mut Builder, x: &Tensor) -> Tensor {
    // oneDNN refuses a reduction that reduces nothing.
    if is_one(&x.shape()[3]) {
        return x.clone();
    }
    let (sum, matrix) = (Primitive::Reduction(Algorithm::REDUCE_SUM), as_matrix(x));
    let column = Desc::plain(&sizes![&matrix.shape[0], 1]);
    let sums = out.call(sum, vec![x.view(matrix)], column);
    sums.view(Desc::plain(&[&x.shape()[..3], &sizes![1]].concat()))
}

/// A plain tensor of rank 4, with a row for each query.
fn as_matrix(x: &Tensor) -> Desc {
    Desc::plain(&sizes![product(&x.shape()[..3]), &x.shape()[3]])
}

fn plain_4d(out: &mut Builder, x: &Tensor) -> Tensor {
    out.arrange(&x.with_rank(4), &Layout::plain())
}

/// Whether the fast matrix kernels can combine the scores with a mask of this shape.
fn fuses(mask: &[Size], scores: &[Size]) -> bool {
    mask == scores || (is_one(&mask[1]) && mask[3] == scores[3])
}
