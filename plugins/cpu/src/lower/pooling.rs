//! MaxPool and AveragePool.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, error, ops, register};

use super::window::{Window, widen};
use super::{Builder, float_rule, rule};
use crate::kernels::pool::{Pool, Pooling};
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

register!(
    Builder,
    rule(|builder, op: &ops::MaxPool, x, node| {
        node.require_dtypes(&[DType::F32, DType::U8, DType::I8])?;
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
