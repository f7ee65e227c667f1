//! Normalisations and softmax.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::sizes::Size;
use tenon_plugin_api::{Layout, Result, ops, register};

use super::Builder;
use super::nan::NAN_OR_ZERO;
use super::summation::{LONGEST_CHAIN, LONGEST_ROW};
use crate::program::{Algorithm, Eltwise, PostOp, Primitive, Real};
use crate::tensor::{Desc, Tensor, is_one, product, sizes};

register!(
    Builder,
    OpRule::new(|out, op: &ops::BatchNormalization, node| {
        by_channel(out, Primitive::BatchNormalization { epsilon: Real(op.epsilon) }, node)
    }),
    OpRule::new(by_group),
    OpRule::new(|out, op: &ops::LayerNormalization, node| by_row(out, op.epsilon, false, node)),
    OpRule::new(|out, op: &ops::RMSNormalization, node| by_row(out, op.epsilon, true, node)),
    OpRule::new(|out, op: &ops::Softmax, node| softmax(out, Algorithm::SOFTMAX, op.axis, node)),
    OpRule::new(|out, op: &ops::LogSoftmax, node| {
        softmax(out, Algorithm::LOG_SOFTMAX, op.axis, node)
    }),
);

/// Normalises with parameters for each channel. The spatial axes count as one.
fn by_channel(out: &mut Builder, primitive: Primitive, node: Node) -> Result<()> {
    let mut sources = out.operands(node)?;
    let shape = &node.output(0).sizes();
    let image = Desc::channels_last(&sizes![&shape[0], &shape[1], 1, product(&shape[2..])]);
    sources[0] = out.channels_last(&sources[0]).view(image.clone());
    let y = out.call(primitive, sources, image);
    out.set(node.output(0), y.view(Desc::channels_last(shape)));
    Ok(())
}

fn by_group(out: &mut Builder, op: &ops::GroupNormalization, node: Node) -> Result<()> {
    let (groups, shape) = (op.num_groups, &node.output(0).sizes());
    let pixels = product(&shape[2..]);
    let len = shape[1].div_floor(groups) * &pixels;
    if out.is_short(&pixels, LONGEST_CHAIN) && out.is_short(&len, LONGEST_ROW) {
        let primitive = Primitive::GroupNormalization { groups, epsilon: Real(op.epsilon) };
        return by_channel(out, primitive, node);
    }
    let operands = out.operands(node)?;
    let x = out.flatten(&operands[0], &[&shape[0] * groups, len]);
    let y = standardize(out, &x, op.epsilon, false)
        .view(Desc::plain(&sizes![&shape[0], &shape[1], pixels]));
    let y = scale_and_shift(out, y, &operands[1..], &sizes![&shape[1], 1]);
    out.set(node.output(0), y.view(Desc::plain(shape)));
    Ok(())
}

/// Normalises the trailing axes, which are those that the scale has.
fn by_row(out: &mut Builder, epsilon: f32, rms: bool, node: Node) -> Result<()> {
    let operands = out.operands(node)?;
    let (rows, columns) = operands[0].shape().split_at(operands[0].rank() - operands[1].rank());
    let matrix = [product(rows), product(columns)];
    let (x, row) = (out.flatten(&operands[0], &matrix), &matrix[1..]);
    let y = if !out.is_short(&matrix[1], LONGEST_ROW) {
        let y = standardize(out, &x, epsilon, rms);
        scale_and_shift(out, y, &operands[1..], row)
    } else {
        let mut sources = vec![x];
        sources.extend(operands[1..].iter().map(|parameter| out.flatten(parameter, row)));
        let primitive = Primitive::LayerNormalization { epsilon: Real(epsilon), rms };
        out.call(primitive, sources, Desc::plain(&matrix))
    };
    out.set(node.output(0), y.view(Desc::plain(&node.output(0).sizes())));
    Ok(())
}

/// Normalises rows that are too long for oneDNN's own sums. With `rms` it subtracts no mean.
fn standardize(out: &mut Builder, matrix: &Tensor, epsilon: f32, rms: bool) -> Tensor {
    let mut x = matrix.clone();
    if !rms {
        let means = out.row_means(&x);
        x = out.binary(Algorithm::SUB, &x, &means);
    }
    let squares = out.eltwise(Eltwise::of(Algorithm::SQUARE), &x);
    let variances = out.row_means(&squares);
    let root = [Eltwise::new(Algorithm::LINEAR, 1.0, epsilon), Eltwise::of(Algorithm::SQRT)];
    let deviations = out.map(&variances, root.map(PostOp::Eltwise).into());
    out.binary(Algorithm::DIV, &x, &deviations)
}

/// Multiplies by the first parameter and adds the second, if there is one. Both get this `shape`.
fn scale_and_shift(
    out: &mut Builder,
    mut x: Tensor,
    parameters: &[Tensor],
    shape: &[Size],
) -> Tensor {
    for (algorithm, parameter) in [Algorithm::MUL, Algorithm::ADD].into_iter().zip(parameters) {
        let parameter = out.flatten(parameter, shape);
        x = out.binary(algorithm, &x, &parameter);
    }
    x
}

fn softmax(out: &mut Builder, algorithm: Algorithm, axis: usize, node: Node) -> Result<()> {
    let x = out.get(node.input(0))?;
    let mut order = x.desc.layout().order(x.rank());
    order.retain(|&other| other != axis);
    order.push(axis);
    let x = out.arrange(&x, &Layout::new(&order));
    let (stored, len) = (Layout::new(&order).permute(x.shape()), &x.shape()[axis]);
    let rows = product(&stored[..x.rank() - 1]);
    let matrix = Desc::plain(&sizes![&rows, len]);
    let mut y = out.call(Primitive::Softmax(algorithm), vec![x.view(matrix.clone())], matrix);
    if !out.is_short(len, LONGEST_ROW) {
        y = renormalize(out, algorithm, &y);
    }
    if !out.settings.finite_math && !is_one(len) {
        // Where a whole row should be NaN, oneDNN makes only some of it so.
        let (sum, marks) =
            (Primitive::Reduction(Algorithm::REDUCE_SUM), NAN_OR_ZERO.map(PostOp::Eltwise));
        let marks =
            out.call_with(sum, vec![y.clone()], marks.into(), Desc::plain(&sizes![rows, 1]));
        y = out.binary(Algorithm::ADD, &y, &marks);
    }
    out.set(node.output(0), y.view(x.desc));
    Ok(())
}

/// Makes each row's probabilities sum to one, which removes the error of oneDNN's own long sum.
fn renormalize(out: &mut Builder, algorithm: Algorithm, y: &Tensor) -> Tensor {
    if algorithm == Algorithm::SOFTMAX {
        let sums = out.row_sums(y);
        return out.binary(Algorithm::DIV, y, &sums);
    }
    let probabilities = out.eltwise(Eltwise::of(Algorithm::EXP), y);
    let sums = out.row_sums(&probabilities);
    let excess = out.eltwise(Eltwise::of(Algorithm::LOG), &sums);
    out.binary(Algorithm::SUB, y, &excess)
}
