//! `fold-batch-norm`: moves a scale and shift for each channel, and zero padding, into the
//! convolution or matrix product next to them.

use tenon_ir::{Attrs, DType, Name, Node, ValueId};
use tenon_plugin_api::Result;
use tenon_plugin_api::ops::{Add, BatchNormalization, Conv, ConvTranspose, Div, Gemm, Mul, Pad};
use tenon_plugin_api::ops::{PadMode, Sqrt, Sub};

use super::rewrite::{Replacement, Rule};
use super::site::{Site, either_order, replace_by};

pub const RULES: &[(&str, Rule)] = &[
    ("fold-batch-norm", fold_batch_norm),
    ("fold-scale", fold_scale),
    ("fold-shift", fold_shift),
    ("fold-pad", fold_pad),
];

/// A node whose result has channels on axis 1, each linear in its own constant weights and bias.
struct Layer {
    op: Name,
    attrs: Attrs,
    input: ValueId,
    weights: ValueId,
    bias: Option<ValueId>,
    channels: usize,
    /// A shape for the weights, and one for a factor for each channel that broadcasts to it.
    view: (Vec<usize>, Vec<usize>),
}

impl Layer {
    /// The layer that computes `value` for one user.
    fn of(site: &Site, value: ValueId) -> Option<Self> {
        let node = site.node(value).filter(|_| site.uses(value) == 1)?;
        let (&input, constants) = node.inputs.split_first()?;
        let (&weights, &channels) = (constants.first()?, site.ty(value).shape.get(1)?);
        // Narrower floats would lose more than rounding by having their weights scaled.
        let foldable = matches!(site.dtype(value), DType::F32 | DType::F64)
            && constants.iter().all(|&operand| site.graph.constant(operand).is_some())
            && site.ty(weights).elements() > 0;
        let view = foldable.then(|| weight_view(node, &site.shape(weights), channels))??;
        let (op, attrs, bias) = (node.op.clone(), node.attrs.clone(), constants.get(1).copied());
        Some(Self { op, attrs, input, weights, bias, channels, view })
    }

    /// A constant that broadcasts to `like` along its channels alone, as one number a channel.
    fn per_channel(&self, site: &mut Site, constant: ValueId, like: ValueId) -> Option<ValueId> {
        let (shape, rank) = (site.shape(constant), site.rank(like));
        let others_are_1 = (0..shape.len()).all(|i| shape[i] == 1 || rank + i == shape.len() + 1);
        (others_are_1 && site.is_finite(constant)).then_some(())?;
        let flat = site.reshape(constant, [shape.iter().product()]).ok()?;
        site.expand(flat, [self.channels]).ok()
    }

    fn scale(mut self, site: &mut Site, factors: ValueId) -> Result<Self> {
        let shape = site.shape(self.weights);
        let weights = site.reshape(self.weights, self.view.0.clone())?;
        let spread = site.reshape(factors, self.view.1.clone())?;
        let scaled = site.apply(Mul, &[weights, spread])?;
        self.weights = site.reshape(scaled, shape)?;
        self.bias = self.bias.map(|bias| site.apply(Mul, &[bias, factors])).transpose()?;
        Ok(self)
    }

    fn shift(mut self, site: &mut Site, shifts: ValueId) -> Result<Self> {
        self.bias = Some(self.bias.map_or(Ok(shifts), |bias| site.apply(Add, &[bias, shifts]))?);
        Ok(self)
    }

    fn build(self, site: &mut Site) -> Replacement {
        let operands: Vec<_> = [self.input, self.weights].into_iter().chain(self.bias).collect();
        site.apply_named(&self.op, self.attrs, &operands).ok()
    }
}

fn weight_view(
    node: &Node,
    weights: &[usize],
    channels: usize,
) -> Option<(Vec<usize>, Vec<usize>)> {
    if let Some(ConvTranspose { group, .. }) = node.as_op() {
        let view = vec![group, weights[0] / group, weights[1], weights[2..].iter().product()];
        return Some((view, vec![group, 1, weights[1], 1]));
    }
    let axis = match node.as_op::<Gemm>() {
        Some(gemm) if gemm.beta == 1. => usize::from(!gemm.trans_b),
        _ => node.is::<Conv>().then_some(0)?,
    };
    let factors = (0..weights.len()).map(|i| if i == axis { channels } else { 1 });
    Some((weights.to_vec(), factors.collect()))
}

fn fold_batch_norm(site: &mut Site, node: &Node) -> Replacement {
    let BatchNormalization { epsilon } = node.as_op()?;
    let &[x, scale, bias, mean, variance] = &node.inputs[..] else { return None };
    let layer = Layer::of(site, x)?;
    let variances = tenon_ops::elements::<f64>(site.graph.constant(variance)?);
    let is_tame = variances.iter().all(|variance| variance + f64::from(epsilon) > 0.)
        && [scale, bias, mean].iter().all(|&operand| site.is_finite(operand));
    let mut fold = |layer: Layer| {
        let padded = site.with_scalar(Add, variance, epsilon)?;
        let deviation = site.apply(Sqrt, &[padded])?;
        let factors = site.apply(Div, &[scale, deviation])?;
        let offsets = site.apply(Mul, &[mean, factors])?;
        let shifts = site.apply(Sub, &[bias, offsets])?;
        layer.scale(site, factors)?.shift(site, shifts)
    };
    is_tame.then(|| fold(layer))?.ok()?.build(site)
}

fn fold_scale(site: &mut Site, node: &Node) -> Replacement {
    either_order::<Mul>(node).into_iter().find_map(|[x, constant]| {
        let layer = Layer::of(site, x)?;
        let factors = layer.per_channel(site, constant, x)?;
        layer.scale(site, factors).ok()?.build(site)
    })
}

fn fold_shift(site: &mut Site, node: &Node) -> Replacement {
    either_order::<Add>(node).into_iter().find_map(|[x, constant]| {
        let layer = Layer::of(site, x)?;
        let shifts = layer.per_channel(site, constant, x)?;
        layer.shift(site, shifts).ok()?.build(site)
    })
}

/// Only a convolution pads with zeros. A pool ignores its padding, so it keeps its `Pad`.
fn fold_pad(site: &mut Site, node: &Node) -> Replacement {
    let mut conv: Conv = node.as_op()?;
    let (Pad { pads, mode }, operands) = site.sole(node.inputs[0])?;
    let (starts, ends) = pads.split_at(pads.len() / 2);
    let zeros = mode == PadMode::Constant
        && operands.get(1).is_none_or(|&value| site.number(value) == Some(0.));
    (zeros && starts[..2] == [0, 0] && ends[..2] == [0, 0]).then_some(())?;
    let spatial = starts[2..].iter().chain(&ends[2..]);
    conv.pads.iter_mut().zip(spatial).for_each(|(pad, more)| *pad += more);
    replace_by(site.apply(conv, &[&operands[..1], &node.inputs[1..]].concat()))
}
