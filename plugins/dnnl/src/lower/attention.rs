//! Attention as two matrix products and a softmax, reading the heads where they lie.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Layout, Result, ops, register};

use super::Builder;
use super::matmul::HEADS_INTERLEAVED;
use crate::program::{Algorithm, Eltwise, PostOp, Primitive};
use crate::tensor::{Desc, Tensor};

register!(Builder, OpRule::new(lower));

fn lower(out: &mut Builder, op: &ops::Attention, node: Node) -> Result<()> {
    let operands = out.operands(node)?;
    let scores = scores(out, op.scale, &operands[0], &operands[1], operands.get(3));
    // Probabilities are not negative, so all that oneDNN's Relu does to them is to drop NaN.
    let relu = op.nan_to_zero.then_some(PostOp::Eltwise(Eltwise::of(Algorithm::RELU)));
    let keys = scores.shape()[3];
    let rows = Desc::plain(&[scores.desc.elements() / keys, keys]);
    let (softmax, sources) =
        (Primitive::Softmax(Algorithm::SOFTMAX), vec![scores.view(rows.clone())]);
    let probabilities =
        out.call_with(softmax, sources, Vec::from_iter(relu), rows).view(scores.desc);
    let values = out.right_matrices(&operands[2]);
    // In this layout the transpose and the reshape that join the heads are views.
    let shape = node.output(0).shape();
    let layout = Desc::new(shape, &Layout::new(&HEADS_INTERLEAVED));
    let is_plain = layout.has_layout(&Layout::plain());
    let result = if is_plain { Desc::plain(shape) } else { layout };
    let y = out.call(Primitive::MatMul, vec![probabilities, values], result);
    out.set(node.output(0), y);
    Ok(())
}

/// `scale * q @ k^T + mask`.
fn scores(out: &mut Builder, scale: f32, q: &Tensor, k: &Tensor, mask: Option<&Tensor>) -> Tensor {
    let shape = [&q.shape()[..3], &k.shape()[2..3]].concat();
    let sources = vec![out.left_matrices(q), out.right_matrices(&k.matrix_transposed())];
    let mut post_ops = vec![PostOp::Eltwise(Eltwise::scale(scale))];
    let mut mask = mask.map(|mask| mask.with_rank(4));
    if let Some(mask) = mask.take_if(|mask| fuses(mask.shape(), &shape)) {
        post_ops.push(PostOp::Binary(Algorithm::ADD, out.arrange(&mask, &Layout::plain())));
    }
    let scores = out.call_with(Primitive::MatMul, sources, post_ops, Desc::plain(&shape));
    match mask {
        Some(mask) => {
            let masked = out.binary(Algorithm::ADD, &scores, &mask);
            out.arrange(&masked, &Layout::plain())
        }
        None => scores,
    }
}

/// Whether the fast matrix kernels can add a mask of this shape to the scores.
fn fuses(mask: &[usize], scores: &[usize]) -> bool {
    mask == scores || (mask[1] == 1 && mask[3] == scores[3])
}
