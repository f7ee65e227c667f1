//! Operators that select elements by their values, so that only a run tells the results' shapes.

mod nonzero;
mod unique;

use crate::framework::prelude::*;

/// The first operand and the axis to select along. Without an `axis`, the operand is flattened.
fn slices(cx: &mut Lowering) -> Result<(ValueId, usize)> {
    let x = cx.input(0)?;
    let (rank, count) = (cx.rank(x), cx.ty(x).elements());
    match cx.optional_attr("axis")? {
        Some(axis) => Ok((x, shape::axis(axis, rank)?)),
        None => Ok((cx.reshape(x, [count])?, 0)),
    }
}

/// Adds a constant vector of i64.
fn indices(b: &mut Builder, values: &[usize]) -> Result<ValueId> {
    Ok(b.constant(tabulate(TensorType::new(DType::I64, [values.len()]), |i| values[i] as i64)?))
}
