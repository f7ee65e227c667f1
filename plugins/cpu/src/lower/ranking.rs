//! ArgMax, ArgMin and TopK.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Layout, Result, ensure, ops, register};

use super::Builder;
use crate::kernels::ranking::{Rank, Ranking};

/// Brings the axis innermost, and ranks along it.
fn rank(
    builder: &mut Builder,
    ranking: Ranking,
    axis: usize,
    largest: bool,
    node: Node,
) -> Result<()> {
    // Rounding decides which elements tie.
    let x = builder.begin(node)?.remove(0);
    let x = builder.narrow(&x, node.input(0).dtype());
    let x = builder.widen(&x);
    let len = x.shape[axis];
    ensure!(x.dtype == DType::F32, "{} is not supported", x.dtype);
    ensure!(u32::try_from(len).is_ok(), "the axis is too long");
    let mut order = x.layout().order(x.rank());
    order.sort_by_key(|&other| other == axis);
    let (layout, mut shape) = (Layout::new(&order), x.shape.clone());
    let dtypes: &[DType];
    (shape[axis], dtypes) = match ranking {
        Ranking::Best { .. } => (1, &[DType::I64][..]),
        Ranking::Top(count) => (count, &[DType::F32, DType::I64][..]),
    };
    let rows = builder.dense(&x, &layout);
    let results =
        Vec::from_iter(dtypes.iter().map(|&dtype| builder.allocate(dtype, &shape, &layout)));
    builder.push(
        Rank::new(&builder.machine, ranking, largest, x.elements() / len, len),
        &[rows],
        &results,
    );
    for (value, result) in node.outputs().zip(results) {
        let kept = (0..x.rank()).filter(|&other| other != axis || value.rank() == x.rank());
        builder.define(value, result.permuted(&Vec::from_iter(kept)));
    }
    Ok(())
}

register!(
    Builder,
    OpRule::new(|builder, op: &ops::ArgMax, node| {
        rank(builder, Ranking::Best { takes_last: op.select_last_index }, op.axis, true, node)
    }),
    OpRule::new(|builder, op: &ops::ArgMin, node| {
        rank(builder, Ranking::Best { takes_last: op.select_last_index }, op.axis, false, node)
    }),
    OpRule::new(|builder, op: &ops::TopK, node| rank(
        builder,
        Ranking::Top(op.k),
        op.axis,
        op.largest,
        node
    )),
);
