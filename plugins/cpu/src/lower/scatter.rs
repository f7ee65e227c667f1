//! ScatterElements and ScatterND: a copy of the data, which the updates then change.

use std::ops::Range;

use tenon_plugin_api::ops::{self, ScatterReduction};
use tenon_plugin_api::{DType, Layout, Result, ensure, register};

use super::{Builder, rule};
use crate::kernels::copy::Copy;
use crate::kernels::scatter::Scatter;
use crate::tensor::Tensor;
use crate::walk::Walk;

/// The indices name places along the axes `indexed`. `extents` bounds the positions along the others.
fn scatter(
    builder: &mut Builder,
    operands: &[Tensor],
    reduction: ScatterReduction,
    indexed: Range<usize>,
    extents: Option<&[usize]>,
) -> Result<Tensor> {
    let (data, dtype) = (&operands[0], operands[0].dtype);
    ensure!(reduction == ScatterReduction::None || dtype == DType::F32, "{dtype} is not supported");
    let [indices, updates] = [1, 2].map(|index| builder.dense(&operands[index], &Layout::plain()));
    let result = builder.allocate(dtype, &data.shape, &Layout::plain());
    let copy = Copy::new(&builder.machine, &[(data.clone(), result.clone())]);
    builder.push(copy, std::slice::from_ref(data), std::slice::from_ref(&result));
    let sizes = extents.unwrap_or(&data.shape);
    let walk =
        |axes: Range<usize>| Walk::new(axes.map(|axis| (sizes[axis], [result.strides[axis]])));
    let (outer, inner) = (walk(0..indexed.start), walk(indexed.end..data.rank()));
    let kernel = Scatter {
        count: updates.elements() / outer.len() / inner.len(),
        outer,
        inner,
        indexed: indexed.map(|axis| (data.shape[axis], result.strides[axis])).collect(),
        by_element: extents.is_some(),
        index_type: indices.dtype,
        reduction,
        element: dtype.size(),
        tasks: 1,
    };
    builder.push(
        kernel.divided(&builder.machine),
        &[indices, updates],
        std::slice::from_ref(&result),
    );
    Ok(result)
}

register!(
    Builder,
    rule(|builder, op: &ops::ScatterElements, x, _| {
        scatter(builder, x, op.reduction, op.axis..op.axis + 1, Some(&x[1].shape))
    }),
    rule(|builder, op: &ops::ScatterND, x, _| {
        scatter(builder, x, op.reduction, 0..x[1].shape[x[1].rank() - 1], None)
    }),
);
