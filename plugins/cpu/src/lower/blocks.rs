//! Products with weights of a few bits.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Layout, Result, ensure, ops, register};

use super::Builder;
use crate::kernels::blocks::{GRAIN, PackBlocks, RoundRows};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::product::{Geometry, Left, Product};
use crate::tensor::Tensor;

impl Builder {
    /// The rows of a matrix, rounded in blocks. Several products mostly follow that share them.
    fn rounded_rows(&mut self, x: &Tensor, block_size: usize) -> Tensor {
        if let Some((source, size, rounded)) = &self.last_rounded
            && (source, *size) == (x, block_size)
        {
            return rounded.clone();
        }
        let dense = self.dense(x, &Layout::plain());
        let kernel = RoundRows::new(&self.machine, x.shape[0], x.shape[1], block_size);
        let rounded =
            self.allocate(DType::F32, &[x.shape[0], kernel.row_words()], &Layout::plain());
        self.push(kernel, &[dense], std::slice::from_ref(&rounded));
        self.last_rounded = Some((x.clone(), block_size, rounded.clone()));
        rounded
    }
}

fn multiply(builder: &mut Builder, op: &ops::BlockMatMul, node: Node) -> Result<()> {
    let operands = builder.begin(node)?;
    let (x, shape) = (builder.widen(&operands[0]), node.output(0).shape());
    ensure!(x.dtype == DType::F32, "{} is not supported", x.dtype);
    let (depth, columns) = (x.shape[x.rank() - 1], shape[shape.len() - 1]);
    ensure!(op.block_size.is_multiple_of(GRAIN), "a block is no multiple of {GRAIN} weights");
    ensure!(op.block_size <= depth.max(256) * 2, "a block is much longer than a row");
    let sources =
        Vec::from_iter(operands[1..].iter().map(|it| builder.dense(it, &Layout::plain())));
    let pack = PackBlocks::new(&builder.machine, op, depth, &sources);
    let (panels, flags) = (pack.panels, [op.signed, op.transposed].map(usize::from));
    let format =
        [&panels.fingerprint()[..], &flags, &sources[0].shape, &[sources[1].dtype.code() as usize]]
            .concat();
    let packed = builder.derive(pack, bytemuck::cast_slice(&format), &sources, panels.words())?;

    let rows = builder.reshape(&x, &[x.elements() / depth, depth]);
    let (left, kind) = match op.quantize_input {
        true => (builder.rounded_rows(&rows, op.block_size), Left::Rounded),
        false => (builder.contiguous(&rows, 1), Left::Floats),
    };
    let result = builder.allocate(DType::F32, shape, &Layout::plain());
    let output = builder.reshape(&result, &[rows.shape[0], columns]);
    let geometry = Geometry { left: &left, output: &output, batch: &[], panels };
    let product = Product::new(&builder.machine, kind, geometry, Epilogue::new(columns));
    let result = builder.produce(product, &[left, packed], result);
    builder.define(node.output(0), result);
    Ok(())
}

register!(Builder, OpRule::new(multiply));
