//! Matrix products.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Operator, Result, ops, register};

use super::Builder;
use super::epilogue::{self, Head};
use crate::program::{Algorithm, Eltwise, PostOp, Primitive};
use crate::tensor::{Desc, Tensor, last_two_exchanged, sizes};

/// `[batch, heads, tokens, size]` as a projection leaves it: each token's heads side by side.
pub const HEADS_INTERLEAVED: [usize; 4] = [0, 2, 1, 3];
/// The same memory, seen as `[batch, heads, size, tokens]`.
const HEADS_INTERLEAVED_TRANSPOSED: [usize; 4] = [0, 3, 1, 2];

register!(
    Builder,
    epilogue::alone::<ops::MatMul>(head),
    epilogue::alone::<ops::Gemm>(head),
    epilogue::fused("matmul", &[ops::MatMul::NAME, ops::Gemm::NAME], head),
);

fn head(out: &mut Builder, node: Node) -> Result<Head> {
    if node.is::<ops::Gemm>() {
        return gemm(out, &node.decode()?, node);
    }
    node.decode::<ops::MatMul>()?;
    let (a, b) = (out.get(node.input(0))?, out.get(node.input(1))?);
    Ok(product(out, &a, &b, &node.output(0).sizes()))
}

fn gemm(out: &mut Builder, op: &ops::Gemm, node: Node) -> Result<Head> {
    let oriented = |x: Tensor, transposed| if transposed { x.matrix_transposed() } else { x };
    let a = oriented(out.get(node.input(0))?, op.trans_a);
    let b = oriented(out.get(node.input(1))?, op.trans_b);
    let shape = &node.output(0).sizes();
    let mut head = product(out, &a, &b, shape);
    if op.alpha != 1.0 {
        head.post_ops.push(PostOp::Eltwise(Eltwise::scale(op.alpha)));
    }
    if let Some(c) = node.optional_input(2).filter(|_| op.beta != 0.0) {
        let c = out.get(c)?;
        let c = if op.beta == 1.0 { c } else { out.eltwise(Eltwise::scale(op.beta), &c) };
        if c.shape() == sizes![&shape[0], 1] {
            let column = out.arrange(&c, &Layout::plain());
            head.post_ops.push(PostOp::Binary(Algorithm::ADD, column));
        } else {
            head.combine(out, Algorithm::ADD, &c, shape)?;
        }
    }
    Ok(head)
}

/// Begins `a @ b`, which has this shape.
pub fn product(out: &mut Builder, a: &Tensor, b: &Tensor, shape: &[Size]) -> Head {
    let (primitive, sources, shape) = if let [depth, columns] = b.shape() {
        // One matrix on the right meets all rows on the left alike, so they form one matrix.
        let rows = a.shape()[..a.rank() - 1].iter().product::<Size>();
        let a = out.reshape(a, &sizes![&rows, depth]);
        let (primitive, b) = match out.is_constant(b) {
            true => (Primitive::Linear, b.clone()),
            false => (Primitive::MatMul, out.right_matrices(b)),
        };
        (primitive, vec![out.left_matrices(&a), b], sizes![rows, columns])
    } else {
        let (a, b) = (a.with_rank(shape.len()), b.with_rank(shape.len()));
        (Primitive::MatMul, vec![out.left_matrices(&a), out.right_matrices(&b)], shape.into())
    };
    Head { primitive, sources, post_ops: Vec::new(), result: Desc::plain(&shape) }
}

impl Builder {
    /// A left operand in a layout that the fast kernels read.
    pub fn left_matrices(&mut self, a: &Tensor) -> Tensor {
        self.plain_or(a, &[&HEADS_INTERLEAVED])
    }

    /// A right operand in a layout that the fast kernels read.
    pub fn right_matrices(&mut self, b: &Tensor) -> Tensor {
        let transposed = last_two_exchanged(b.rank());
        self.plain_or(b, &[&transposed, &HEADS_INTERLEAVED, &HEADS_INTERLEAVED_TRANSPOSED])
    }

    fn plain_or(&mut self, x: &Tensor, orders: &[&[usize]]) -> Tensor {
        let others =
            orders.iter().filter(|order| order.len() == x.rank()).map(|order| Layout::new(order));
        let layout =
            [Layout::plain()].into_iter().chain(others).find(|layout| x.desc.has_layout(layout));
        self.arrange(x, &layout.unwrap_or_default())
    }
}
