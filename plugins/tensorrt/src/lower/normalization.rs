//! Normalisations, which never drop below the model's own type.

use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Result, ensure, ops, register};

use super::builder::arguments;
use super::layers::FLOATS;
use super::sizes::fixed;
use super::values::with_rank;
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{ElementWiseOperation as Binary, ReduceOperation, UnaryOperation as Unary};

register!(
    Builder,
    rule(softmax),
    rule(layer_normalization),
    rule(group_normalization),
    rule(rms_normalization),
);

fn softmax(net: &Builder, op: &ops::Softmax, node: Node) -> Result<Tensor> {
    let x = node.input(0);
    Ok(match x.rank() {
        // The layer wants two axes or more.
        1 => net.reshape(net.softmax(net.operand(x, x.dtype(), 2), 1), &x.sizes()),
        _ => net.softmax(net.get(x), op.axis),
    })
}

fn layer_normalization(net: &Builder, op: &ops::LayerNormalization, node: Node) -> Result<Tensor> {
    let x = net.get(node.input(0));
    let scale = net.operand(node.input(1), x.dtype, x.rank);
    let bias = match node.optional_input(2) {
        Some(bias) => net.operand(bias, x.dtype, x.rank),
        None => {
            let shape = with_rank(&node.input(1).sizes(), x.rank);
            net.expand(net.scalar(0.0, x), &fixed(&vec![1; x.rank]), &shape)
        }
    };
    normalize(net, [x, scale, bias], op.axis, 1, op.epsilon)
}

fn group_normalization(net: &Builder, op: &ops::GroupNormalization, node: Node) -> Result<Tensor> {
    let (x, channels) = (net.get(node.input(0)), node.input(0).pin(1));
    ensure!(x.rank > 2, "TensorRT's Normalization needs a spatial axis");
    let shape = fixed(&[&[1, channels], &vec![1; x.rank - 2][..]].concat());
    let [scale, bias] = [1, 2].map(|index| net.view(node.input(index), x.dtype, &shape));
    // To the layer, one group means that only the axes count.
    let (axis, groups) = match op.num_groups {
        groups if groups == channels => (2, 1),
        1 => (1, 1),
        groups => (2, groups),
    };
    normalize(net, [x, scale, bias], axis, groups, op.epsilon)
}

/// Normalises the axes from `axis` on.
fn normalize(
    net: &Builder,
    [x, scale, bias]: [Tensor; 3],
    axis: usize,
    groups: usize,
    epsilon: f32,
) -> Result<Tensor> {
    ensure!(
        epsilon > 0.0 && epsilon.is_finite(),
        "TensorRT needs a positive epsilon, not {epsilon}"
    );
    net.require(format_args!("Normalization"), x, FLOATS);
    let axes: Vec<_> = (axis..x.rank).collect();
    Ok(net.layer("normalize", arguments![x, scale, bias, &axes[..], groups, epsilon], x))
}

/// TensorRT has no layer for this, and fuses these ones.
fn rms_normalization(net: &Builder, op: &ops::RMSNormalization, node: Node) -> Result<Tensor> {
    let x = net.get(node.input(0));
    let wide = net.cast(x, DType::F32);
    let axes: Vec<_> = (op.axis..x.rank).collect();
    let mean = net.reduce(ReduceOperation::Avg, net.binary(Binary::Prod, wide, wide), &axes, true);
    let root = net.unary(Unary::Sqrt, net.with_scalar(Binary::Sum, mean, op.epsilon));
    let normalized = net.cast(net.binary(Binary::Div, wide, root), x.dtype);
    Ok(net.binary(Binary::Prod, normalized, net.operand(node.input(1), x.dtype, x.rank)))
}
