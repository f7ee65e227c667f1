//! MatMul and Gemm.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ops, register};

use super::packing::Factor;
use super::{Builder, product_rule};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::Binary;
use crate::kernels::product::{Geometry, Product};
use crate::tensor::Tensor;

impl Builder {
    /// `a @ b` of floats, whose result has this shape.
    pub fn matmul(&mut self, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let output = self.allocate(DType::F32, shape, &Layout::plain());
        let epilogue = Epilogue::new(shape[shape.len() - 1]);
        let a = Factor::floats(self, a);
        self.multiply(&a, b, epilogue, output)
    }

    pub fn multiply(
        &mut self,
        factor: &Factor,
        b: &Tensor,
        epilogue: Epilogue,
        output: Tensor,
    ) -> Result<Tensor> {
        let (a, shape) = (&factor.x, &output.shape);
        let (packed, panels) = self.pack_with(b, b.rank() - 2, &factor.zero_points)?;
        let (last, depth) = (a.rank() - 1, 4 * panels.depth / a.dtype.size());
        let a = if a.shape[last] == depth {
            self.contiguous(a, last)
        } else {
            // Rows of bytes become whole words.
            let mut pads = vec![[0, 0]; a.rank()];
            pads[last][1] = depth - a.shape[last];
            self.pad(a, &pads, &factor.zero, &Layout::plain())
        };
        let left = a.broadcast(&[&shape[..shape.len() - 1], &[depth]].concat());
        // With one right operand for all, the batch is only more rows.
        let matrices = Tensor::dense(b.buffer, b.dtype, &b.shape[..b.rank() - 2], &Layout::plain());
        let strides = matrices.broadcast(&shape[..shape.len() - 2]).strides;
        let batch_rank = strides.iter().rposition(|&stride| stride != 0).map_or(0, |axis| axis + 1);
        let batch: Vec<_> =
            strides[..batch_rank].iter().map(|&stride| [stride as usize, 0]).collect();
        let geometry = Geometry { left: &left, output: &output, batch: &batch, panels };
        let product = Product::new(&self.machine, factor.kind, geometry, epilogue);
        let reads = [&[left, packed], &factor.parameters[..]].concat();
        Ok(self.produce_product(product, &a, reads, output))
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

register!(
    Builder,
    product_rule(|builder, _: &ops::MatMul, x, node| builder.matmul(
        &x[0],
        &x[1],
        node.output(0).shape()
    )),
    product_rule(gemm),
);
