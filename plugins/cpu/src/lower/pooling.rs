//! MaxPool, AveragePool and RoiAlign.

use std::array;

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, ensure, error, ops, register};

use super::window::{Window, widen};
use super::{Builder, FLOATS, float_rule, rule};
use crate::kernels::pool::{Pool, Pooling};
use crate::kernels::regions::RoiAlign;
use crate::tensor::Tensor;

fn pool(
    builder: &mut Builder,
    pooling: Pooling,
    window: Window,
    x: &Tensor,
    node: Node,
) -> Result<Tensor> {
    let shape = node.output(0).shape();
    let slides = window.slides(&x.shape, shape)?;
    let image = widen(&builder.contiguous(x, 1), &slides);
    let (image, slides) = image.ok_or_else(|| error!("there are more than three spatial axes"))?;
    let result = builder.allocate(x.dtype, shape, &Layout::channels_last(shape.len()));
    Ok(builder.produce(Pool::new(&builder.machine, pooling, slides, &image), &[image], result))
}

fn align(
    builder: &mut Builder,
    op: &ops::RoiAlign,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    ensure!(operands[0].dtype == DType::F32, "{} is not supported", operands[0].dtype);
    let images = builder.contiguous(&operands[0], 1);
    let [regions, samples] = [1, 2].map(|index| builder.dense(&operands[index], &Layout::plain()));
    let (shape, strides) =
        (array::from_fn(|axis| images.shape[axis]), array::from_fn(|axis| images.strides[axis]));
    let kernel = RoiAlign { op: op.clone(), regions: regions.shape[0], shape, strides };
    let result = builder.allocate(DType::F32, node.output(0).shape(), &Layout::channels_last(4));
    Ok(builder.produce(kernel, &[images, regions, samples], result))
}

register!(
    Builder,
    rule(align),
    rule(|builder, op: &ops::MaxPool, x, node| {
        node.require_dtypes(&[&FLOATS[..], &[DType::U8, DType::I8]].concat())?;
        let pooling = match x[0].dtype {
            DType::F32 => Pooling::Max,
            bytes => Pooling::MaxBytes { signed: bytes == DType::I8 },
        };
        let ops::MaxPool { kernel_shape: taps, strides, dilations, pads } = op;
        pool(builder, pooling, Window { taps, strides, dilations, pads }, &x[0], node)
    }),
    float_rule(|builder, op: &ops::AveragePool, x, node| {
        let ops::AveragePool { kernel_shape: taps, strides, dilations, pads, count_include_pad } =
            op;
        let pooling = Pooling::Average { count_padding: *count_include_pad };
        pool(builder, pooling, Window { taps, strides, dilations, pads }, &x[0], node)
    }),
);
