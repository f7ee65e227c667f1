//! Softmax and the normalisations.

use std::ops::Range;

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, error, ops, register};

use super::{Builder, float_rule};
use crate::kernels::function::Binary;
use crate::kernels::moments::Moments;
use crate::kernels::normalize::{Norm, Normalize};
use crate::tensor::Tensor;

/// Normalises the first operand over `axes`, which it brings innermost.
fn normalize(builder: &mut Builder, norm: Norm, operands: &[Tensor], axes: Range<usize>) -> Tensor {
    let x = &operands[0];
    let mut order = x.layout().order(x.rank());
    order.retain(|axis| !axes.contains(axis));
    order.extend(axes.clone());
    let (layout, len) = (Layout::new(&order), x.shape[axes].iter().product());
    let mut reads = vec![builder.dense(x, &layout)];
    reads.extend(operands[1..].iter().map(|operand| builder.dense(operand, &Layout::plain())));
    let result = builder.allocate(DType::F32, &x.shape, &layout);
    builder.produce(Normalize::new(&builder.machine, norm, x.elements() / len, len), &reads, result)
}

fn standardize(
    builder: &mut Builder,
    operands: &[Tensor],
    axis: usize,
    centered: bool,
    epsilon: f32,
) -> Tensor {
    let norm = Norm::Scale { centered, epsilon, inputs: operands.len() };
    normalize(builder, norm, operands, axis..operands[0].rank())
}

/// The view of a vector that broadcasts along axis 1 of a tensor of this rank.
pub fn along_channels(vector: &Tensor, rank: usize) -> Tensor {
    (2..rank).fold(vector.clone(), |view, _| view.with_axis(1))
}

fn scale_channels(builder: &mut Builder, x: &Tensor, scale: &Tensor, bias: &Tensor) -> Tensor {
    let scaled = builder.binary(Binary::Mul, x, &along_channels(scale, x.rank()));
    builder.binary(Binary::Add, &scaled, &along_channels(bias, x.rank()))
}

fn group(
    builder: &mut Builder,
    op: &ops::GroupNormalization,
    operands: &[Tensor],
    _: Node,
) -> Result<Tensor> {
    let shape = &operands[0].shape;
    let layout = Layout::channels_last(shape.len().max(2));
    if shape.len() > 2 && shape[1] > 1 && operands[0].strides[1] == 1 {
        let reads =
            [builder.dense(&operands[0], &layout), builder.dense(&operands[1], &Layout::plain())];
        let sizes = [shape[0], operands[0].elements() / shape[0] / shape[1], shape[1]];
        let each = [&shape[..2], &vec![1; shape.len() - 2]].concat();
        let found = [(); 2].map(|()| builder.allocate(DType::F32, &each, &Layout::plain()));
        builder.push(
            Moments::new(&builder.machine, sizes, op.num_groups, op.epsilon),
            &reads,
            &found,
        );
        builder.share(&reads[0]);
        let centered = builder.binary(Binary::Sub, &reads[0], &found[0]);
        let scaled = builder.binary(Binary::Mul, &centered, &found[1]);
        return Ok(builder.binary(
            Binary::Add,
            &scaled,
            &along_channels(&operands[2], shape.len()),
        ));
    }
    let grouped = [shape[0], op.num_groups, operands[0].elements() / shape[0] / op.num_groups];
    let x = builder.reshape(&operands[0], &grouped);
    let x = standardize(builder, &[x], 2, true, op.epsilon);
    let x = builder.reshape(&x, shape);
    Ok(scale_channels(builder, &x, &operands[1], &operands[2]))
}

fn batch(
    builder: &mut Builder,
    op: &ops::BatchNormalization,
    operands: &[Tensor],
    _: Node,
) -> Result<Tensor> {
    let known = |index: usize| {
        builder
            .elements::<f32>(&operands[index])
            .ok_or_else(|| error!("the statistics are not constant"))
    };
    let (scale, variance) = (known(1)?, known(4)?);
    let factors =
        scale.iter().zip(variance).map(|(scale, variance)| scale / (variance + op.epsilon).sqrt());
    let factors = builder.constant(&factors.collect::<Vec<_>>());
    let x = &operands[0];
    let centered = builder.binary(Binary::Sub, x, &along_channels(&operands[3], x.rank()));
    Ok(scale_channels(builder, &centered, &factors, &operands[2]))
}

register!(
    Builder,
    float_rule(|builder, op: &ops::Softmax, x, _| Ok(normalize(
        builder,
        Norm::Softmax,
        x,
        op.axis..op.axis + 1
    ))),
    float_rule(|builder, op: &ops::LogSoftmax, x, _| Ok(normalize(
        builder,
        Norm::LogSoftmax,
        x,
        op.axis..op.axis + 1
    ))),
    float_rule(|builder, op: &ops::LayerNormalization, x, _| Ok(standardize(
        builder, x, op.axis, true, op.epsilon
    ))),
    float_rule(|builder, op: &ops::RMSNormalization, x, _| Ok(standardize(
        builder, x, op.axis, false, op.epsilon
    ))),
    float_rule(group),
    float_rule(batch),
);
