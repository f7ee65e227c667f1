//! Normalisations and softmax.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{Layout, Result, ops, register};

use super::Builder;
use super::nan::NAN_OR_ZERO;
use crate::program::{Algorithm, PostOp, Primitive, Real};
use crate::tensor::Desc;

register!(
    Builder,
    OpRule::new(|out, op: &ops::BatchNormalization, node| {
        by_channel(out, Primitive::BatchNormalization { epsilon: Real(op.epsilon) }, node)
    }),
    OpRule::new(|out, op: &ops::GroupNormalization, node| {
        let (groups, epsilon) = (op.num_groups, Real(op.epsilon));
        by_channel(out, Primitive::GroupNormalization { groups, epsilon }, node)
    }),
    OpRule::new(|out, op: &ops::LayerNormalization, node| {
        by_row(out, Primitive::LayerNormalization { epsilon: Real(op.epsilon), rms: false }, node)
    }),
    OpRule::new(|out, op: &ops::RMSNormalization, node| {
        by_row(out, Primitive::LayerNormalization { epsilon: Real(op.epsilon), rms: true }, node)
    }),
    OpRule::new(|out, op: &ops::Softmax, node| softmax(out, Algorithm::SOFTMAX, op.axis, node)),
    OpRule::new(|out, op: &ops::LogSoftmax, node| {
        softmax(out, Algorithm::LOG_SOFTMAX, op.axis, node)
    }),
);

/// Normalises with parameters for each channel. The spatial axes count as one.
fn by_channel(out: &mut Builder, primitive: Primitive, node: Node) -> Result<()> {
    let mut sources = out.operands(node)?;
    let shape = node.output(0).shape();
    let image = Desc::channels_last(&[shape[0], shape[1], 1, shape[2..].iter().product()]);
    sources[0] = out.channels_last(&sources[0]).view(image.clone());
    let y = out.call(primitive, sources, image);
    out.set(node.output(0), y.view(Desc::channels_last(shape)));
    Ok(())
}

/// Normalises the trailing axes, which are those that the scale has.
fn by_row(out: &mut Builder, primitive: Primitive, node: Node) -> Result<()> {
    let operands = out.operands(node)?;
    let columns = node.input(1).elements();
    let matrix = [node.input(0).elements() / columns, columns];
    let mut sources = vec![out.flatten(&operands[0], &matrix)];
    sources.extend(operands[1..].iter().map(|parameter| out.flatten(parameter, &[columns])));
    let y = out.call(primitive, sources, Desc::plain(&matrix));
    out.set(node.output(0), y.view(Desc::plain(node.output(0).shape())));
    Ok(())
}

fn softmax(out: &mut Builder, algorithm: Algorithm, axis: usize, node: Node) -> Result<()> {
    let x = out.get(node.input(0))?;
    let mut order = x.desc.layout().order(x.rank());
    order.retain(|&other| other != axis);
    order.push(axis);
    let x = out.arrange(&x, &Layout::new(&order));
    let rows = x.desc.elements() / x.shape()[axis];
    let matrix = Desc::plain(&[rows, x.shape()[axis]]);
    let mut y = out.call(Primitive::Softmax(algorithm), vec![x.view(matrix.clone())], matrix);
    if !out.finite_math && x.shape()[axis] > 1 {
        // Where a whole row should be NaN, oneDNN makes only some of it so.
        let (sum, marks) =
            (Primitive::Reduction(Algorithm::REDUCE_SUM), NAN_OR_ZERO.map(PostOp::Eltwise));
        let marks = out.call_with(sum, vec![y.clone()], marks.into(), Desc::plain(&[rows, 1]));
        y = out.binary(Algorithm::ADD, &y, &marks);
    }
    out.set(node.output(0), y.view(x.desc));
    Ok(())
}
