//! MatMul and Gemm, in tiles, with the second operand packed column by column.

use std::ops::Range;

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{Result, ops};

use crate::bug::Bug;
use crate::program::{Builder, Kernel};
use crate::walk::Walk;
use crate::weights::Weights;

const COLUMN_TILE: usize = 16;
const DEPTH_TILE: usize = 64;

fn tiles(len: usize, tile: usize) -> Vec<Range<usize>> {
    (0..len).step_by(tile).map(|start| start..len.min(start + tile)).collect()
}

pub fn product(builder: &mut Builder, node: Node) -> Result<Kernel> {
    let ops::Gemm { mut alpha, mut beta, trans_a, mut trans_b } = if node.is::<ops::Gemm>() {
        node.decode()?
    } else {
        node.decode::<ops::MatMul>()?;
        ops::Gemm { alpha: 1.0, beta: 1.0, trans_a: false, trans_b: false }
    };
    let (bug, a, b, shape) = (builder.bug, node.input(0), node.input(1), node.output(0).shape());
    let (batch, m, n) = (&shape[..shape.len() - 2], shape[shape.len() - 2], shape[shape.len() - 1]);
    let k = a.shape()[a.rank() - if trans_a { 2 } else { 1 }];
    let (row_stride, depth_stride) = match trans_a {
        true if bug == Bug::TransposedStride => (1, k),
        true => (1, m),
        false => (k, 1),
    };
    let [a_batch, mut b_batch] = [a, b].map(|x| Walk::broadcast(&x.shape()[..x.rank() - 2], batch));
    let (mut columns, mut depths) = (tiles(n, COLUMN_TILE), tiles(k, DEPTH_TILE));
    let mut folded = 1.0;
    match bug {
        Bug::SquareWeightsGuessed if b.is_constant() => trans_b |= k == n,
        Bug::KeyOmitsAlpha if b.is_constant() => (folded, alpha) = (alpha, 1.0),
        Bug::PackedFirstBatch if b.is_constant() => b_batch = Walk::cyclic(1),
        Bug::ColumnTailOverlaps if n > COLUMN_TILE => {
            columns[(n - 1) / COLUMN_TILE].start = n - COLUMN_TILE;
        }
        Bug::DepthTailDropped if k > DEPTH_TILE => depths.truncate(k / DEPTH_TILE),
        Bug::BatchByModulo => b_batch = Walk::cyclic(b.elements() / (k * n)),
        Bug::AlphaScalesBias => beta *= alpha,
        _ => {}
    }
    let mut perm = Vec::from_iter(0..b.rank());
    if !trans_b {
        perm.swap(b.rank() - 2, b.rank() - 1);
    }
    let format = if trans_b && bug != Bug::KeyOmitsTranspose { "rows" } else { "columns" };
    let b = Weights::new(builder, b, Walk::permuted(b.shape(), &perm), format, folded)?;
    let c = node.optional_input(2).map(|c| (c.id(), Walk::broadcast(c.shape(), shape)));
    let a = a.id();
    Ok(Box::new(move |values, out| {
        let (a, b) = (values.floats(a), b.reader(values));
        if bug != Bug::StaleAccumulator {
            out.fill(0.0);
        }
        for (index, row) in out.chunks_mut(n).enumerate() {
            let a = &a[a_batch.at(index / m) * m * k + index % m * row_stride..];
            let matrix = b_batch.at(index / m) * n * k;
            for depth in &depths {
                for j in columns.iter().cloned().flatten() {
                    let terms = depth.clone().map(|p| a[p * depth_stride] * b(matrix + j * k + p));
                    row[j] += terms.sum::<f32>();
                }
            }
        }
        let c = c.as_ref().map(|(id, walk)| (values.floats(*id), walk));
        for (i, y) in out.iter_mut().enumerate() {
            *y = alpha * *y + c.map_or(0.0, |(c, walk)| beta * c[walk.at(i)]);
        }
        Ok(())
    }))
}
