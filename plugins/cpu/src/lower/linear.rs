//! MatMul, Gemm and Attention.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ops, register};

use super::{Builder, float_rule};
use crate::kernels::attention::Attention;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::Binary;
use crate::kernels::product::{Geometry, Left, Product};
use crate::tensor::Tensor;

impl Builder {
    /// `a @ b` of f32, whose result has this shape.
    pub fn matmul(&mut self, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let output = self.allocate(DType::F32, shape, &Layout::plain());
        let epilogue = Epilogue::new(shape[shape.len() - 1]);
        self.multiply(&[a.clone(), b.clone()], Left::Floats, epilogue, output)
    }

    /// Multiplies the first two operands. Any others are those that `kind` asks for.
    pub fn multiply(
        &mut self,
        operands: &[Tensor],
        kind: Left,
        epilogue: Epilogue,
        output: Tensor,
    ) -> Result<Tensor> {
        let (a, b, shape) = (&operands[0], &operands[1], &output.shape);
        let (packed, panels) = self.pack(b, b.rank() - 2)?;
        let (last, depth) = (a.rank() - 1, 4 * panels.depth / a.dtype.size());
        let a = if a.shape[last] == depth {
            self.contiguous(a, last)
        } else {
            // Rows of bytes become whole words. The padding meets weights of zero.
            let mut pads = vec![[0, 0]; a.rank()];
            pads[last][1] = depth - a.shape[last];
            let zero = self.scalar(0u8);
            self.pad(a, &pads, &zero, &Layout::plain())
        };
        let left = a.broadcast(&[&shape[..shape.len() - 1], &[depth]].concat());
        // With one right operand for all, the batch is only more rows.
        let matrices = Tensor::dense(b.buffer, b.dtype, &b.shape[..b.rank() - 2], &Layout::plain());
        let strides = matrices.broadcast(&shape[..shape.len() - 2]).strides;
        let batch_rank = strides.iter().rposition(|&stride| stride != 0).map_or(0, |axis| axis + 1);
        let batch: Vec<_> =
            strides[..batch_rank].iter().map(|&stride| [stride as usize, 0]).collect();
        let geometry = Geometry { left: &left, output: &output, batch: &batch, panels };
        let product = Product::new(&self.machine, kind, geometry, epilogue);
        Ok(self.produce(product, &[&[left, packed], &operands[2..]].concat(), output))
    }

    fn scaled(&mut self, x: Tensor, factor: f32) -> Tensor {
        if factor == 1.0 {
            return x;
        }
        let factor = self.scalar(factor);
        self.binary(Binary::Mul, &x, &factor)
    }
}

fn gemm(builder: &mut Builder, op: &ops::Gemm, operands: &[Tensor], node: Node) -> Result<Tensor> {
    let matrix = |x: &Tensor, transposed| x.permuted(if transposed { &[1, 0] } else { &[0, 1] });
    let (a, b) = (matrix(&operands[0], op.trans_a), matrix(&operands[1], op.trans_b));
    let product = builder.matmul(&a, &b, node.output(0).shape())?;
    let product = builder.scaled(product, op.alpha);
    let Some(c) = operands.get(2) else { return Ok(product) };
    let c = builder.scaled(c.clone(), op.beta);
    Ok(builder.binary(Binary::Add, &product, &c))
}

fn attention(
    builder: &mut Builder,
    op: &ops::MaskedAttention,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let shape = node.output(0).shape();
    let mut inputs = operands.to_vec();
    inputs[0] = builder.contiguous(&operands[0], 3);
    for mask in &mut inputs[3..] {
        let scores = [shape[0], shape[1], shape[2], operands[1].shape[2]];
        let mut rows = [&vec![1; 4 - mask.rank()], &mask.shape[..]].concat();
        rows[3] = scores[3];
        *mask = builder.contiguous(&mask.broadcast(&rows), 3).broadcast(&scores);
    }
    // Heads inside queries: merging the heads, which nearly always follows, then moves nothing.
    let output = builder.allocate(DType::F32, shape, &Layout::new(&[0, 2, 1, 3]));
    Ok(builder.produce(Attention::new(&builder.machine, op, &inputs, &output), &inputs, output))
}

/// Each query's mask is a window on one vector, which moves a place back with each query.
fn causal_attention(
    builder: &mut Builder,
    op: &ops::CausalAttention,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (queries, keys) = (operands[0].shape[2], operands[1].shape[2]);
    let mut terms = vec![0.0; queries + op.past(queries, keys)];
    terms.resize(queries + keys, f32::NEG_INFINITY);
    let (shape, strides) = ([queries, keys][..].into(), [-1, 1][..].into());
    let mask = Tensor { offset: queries - 1, shape, strides, ..builder.constant(&terms) };
    let op = ops::MaskedAttention { scale: op.scale, zero_rows: ops::ZeroRows::Never };
    attention(builder, &op, &[operands, &[mask]].concat(), node)
}

register!(
    Builder,
    float_rule(|builder, _: &ops::MatMul, x, node| builder.matmul(
        &x[0],
        &x[1],
        node.output(0).shape()
    )),
    float_rule(gemm),
    float_rule(|builder, op: &ops::Attention, x, node| attention(builder, &op.into(), x, node)),
    float_rule(attention),
    float_rule(causal_attention),
);
