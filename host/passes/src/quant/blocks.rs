//! `keep-weights-packed`: products and lookups read weights that are dequantised in blocks as they are
//! stored, so that folding does not widen them.

use tenon_ir::{DType, Node, PackedTensor, ValueId};
use tenon_ops::{BlockTable, elements, packed_form};
use tenon_plugin_api::ops::{
    Add, BlockMatMul, DequantizeLinear, Gather, Gemm, MatMul, Mul, Transpose,
};

use crate::rewrite::{Replacement, Rule};
use crate::site::{Site, replace_by};

pub const RULES: &[(&str, Rule)] = &[("block-product", product), ("block-lookup", lookup)];

/// A value as a constant of 8 bits or fewer that is dequantised in blocks. A matrix of fewer bits
/// with a scale for each row or column has one block in each.
fn table(site: &mut Site, value: ValueId) -> Option<BlockTable> {
    let (DequantizeLinear { mut axis, mut block_size }, operands) = site.producer(value)?;
    let stored = site.graph.constant(operands[0]).filter(|it| it.dtype().size() == 1)?.clone();
    let mut parameters = [operands[1], operands[2]];
    if block_size == 0 {
        let (&[_, _], 1, Some(_)) = (stored.shape(), site.rank(operands[1]), stored.packed())
        else {
            return None;
        };
        let mut shape = stored.shape().to_vec();
        axis = 1 - axis;
        block_size = std::mem::replace(&mut shape[axis], 1);
        parameters =
            [site.reshape(parameters[0], &*shape).ok()?, site.reshape(parameters[1], shape).ok()?];
    }
    let ((bytes, bits), signed) = (packed_form(&stored).ok()?, stored.dtype() == DType::I8);
    let middle = if signed { 0 } else { 1 << (bits - 1) };
    if site
        .graph
        .constant(operands[2])
        .is_some_and(|it| elements::<i64>(it).iter().all(|&it| it == middle))
    {
        parameters[1] = site.scalar(middle as f64, operands[1]).ok()?;
    }
    Some(BlockTable { bytes: site.constant(bytes), bits, signed, parameters, axis, block_size })
}

/// `x @ weights`, where the weights may be transposed, if their blocks lie along the depth.
fn multiply(
    site: &mut Site,
    x: ValueId,
    mut weights: ValueId,
    mut transposed: bool,
) -> Option<ValueId> {
    if let Some((Transpose { perm }, operands)) = site.producer(weights) {
        (weights, transposed) = (operands[0], transposed != (perm == [1, 0]));
    }
    (site.rank(weights) == 2).then_some(())?;
    let BlockTable { bytes, bits, signed, parameters: [scales, zero_points], axis, block_size } =
        table(site, weights)?;
    (axis == usize::from(transposed)).then_some(())?;
    let mut operands = vec![x, bytes, scales];
    if site.rank(zero_points) > 0 {
        operands.push(site.cast_like(zero_points, scales).ok()?);
    }
    site.apply(
        BlockMatMul { bits, block_size, signed, transposed, quantize_input: false },
        &operands,
    )
    .ok()
}

fn product(site: &mut Site, node: &Node) -> Replacement {
    if node.is::<MatMul>() {
        return Some(vec![multiply(site, node.inputs[0], node.inputs[1], false)?]);
    }
    let Gemm { alpha, beta, trans_a: false, trans_b } = node.as_op()? else { return None };
    let y = multiply(site, node.inputs[0], node.inputs[1], trans_b)?;
    let y = site.with_scalar(Mul, y, alpha).ok()?;
    let Some(&c) = node.inputs.get(2) else { return Some(vec![y]) };
    let term = site.with_scalar(Mul, c, beta).ok()?;
    replace_by(site.apply(Add, &[y, term]))
}

fn lookup(site: &mut Site, node: &Node) -> Replacement {
    let Gather { axis } = node.as_op()?;
    let table = table(site, node.inputs[0])?;
    replace_by(table.gather(site, axis, node.inputs[1]))
}
