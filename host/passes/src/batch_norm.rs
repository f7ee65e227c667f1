//! `fold-batch-norm`: moves a scale and shift for each channel, and zero padding, into the
//! convolution or matrix product next to them.
//!
//! A rule leaves the nodes apart if the new weights or bias would overflow or underflow, or if large
//! terms would cancel at another point than in the model.

use tenon_ir::{Attrs, DType, Name, Node, Tensor, ValueId};
use tenon_plugin_api::ops::{
    Add, BatchNormalization, Conv, ConvTranspose, Gemm, Mul, Pad, PadMode,
};

use crate::magnitude::{MODERATE, Magnitudes, normal_range};
use crate::rewrite::{Replacement, Rule};
use crate::site::{Site, either_order, replace_by};

pub const RULES: &[(&str, Rule)] = &[
    ("fold-batch-norm", fold_batch_norm),
    ("fold-scale", fold_scale),
    ("fold-shift", fold_shift),
    ("fold-pad", fold_pad),
];

/// A larger factor could make terms overflow that cancel in the model's own sum.
const LARGEST_FACTOR: f64 = MODERATE * MODERATE;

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
        let (&weights, &channels) = (constants.first()?, site.hint(value).shape.get(1)?);
        // Narrower floats would lose more than rounding by having their weights scaled.
        let foldable = matches!(site.dtype(value), DType::F32 | DType::F64)
            && constants.iter().all(|&operand| site.graph.constant(operand).is_some())
            && site.ty(weights).elements() > 0;
        let view = foldable.then(|| weight_view(node, &site.shape(weights), channels))??;
        let (op, attrs, bias) = (node.op.clone(), node.attrs.clone(), constants.get(1).copied());
        Some(Self { op, attrs, input, weights, bias, channels, view })
    }

    /// A constant that broadcasts to `like` along its channels alone, as one number a channel.
    fn per_channel(&self, site: &Site, constant: ValueId, like: ValueId) -> Option<Vec<f64>> {
        let (shape, rank) = (site.graph.constant(constant)?.shape(), site.rank(like));
        let others_are_1 = (0..shape.len()).all(|i| shape[i] == 1 || rank + i == shape.len() + 1);
        let numbers = others_are_1.then(|| site.numbers(constant))??;
        let fits = shape.len() <= rank && [1, self.channels].contains(&numbers.len());
        fits.then(|| numbers.into_iter().cycle().take(self.channels).collect())
    }

    /// Builds `self * factors + shifts`, each of which has one number for each channel.
    fn fold(self, site: &mut Site, factors: Option<&[f64]>, shifts: Option<&[f64]>) -> Replacement {
        let mut operands = vec![self.input, self.weights];
        if let Some(factors) = factors {
            operands[1] = self.scaled_weights(site, factors)?;
        }
        if self.bias.is_some() || shifts.is_some() {
            operands.push(self.new_bias(site, factors, shifts)?);
        }
        site.apply_named(&self.op, self.attrs, &operands).ok()
    }

    fn scaled_weights(&self, site: &mut Site, factors: &[f64]) -> Option<ValueId> {
        let (dtype, range) = (site.dtype(self.weights), Magnitudes::of(factors));
        let is_tame = range.largest <= LARGEST_FACTOR
            && range.smallest >= normal_range(dtype).0
            && site.magnitudes(self.weights)?.multiply_in_range(range, dtype);
        is_tame.then_some(())?;
        let shape = site.shape(self.weights);
        let weights = site.reshape(self.weights, self.view.0.clone()).ok()?;
        let spread = self.constant(site, &self.view.1, factors)?;
        let scaled = site.apply(Mul, &[weights, spread]).ok()?;
        site.reshape(scaled, shape).ok()
    }

    /// `bias * factors + shifts`. Gemm's bias may have rows, and may be one number for all channels.
    fn new_bias(
        &self,
        site: &mut Site,
        factors: Option<&[f64]>,
        shifts: Option<&[f64]>,
    ) -> Option<ValueId> {
        let (mut shape, old) = match self.bias {
            Some(bias) => (site.shape(bias), site.numbers(bias)?),
            None => (Vec::new(), vec![0.]),
        };
        let columns = shape.pop().unwrap_or(1);
        shape.push(self.channels);
        let mut largest_weight = None;
        let mut new = Vec::new();
        for row in old.chunks(columns) {
            for (channel, bias) in row.iter().cycle().take(self.channels).enumerate() {
                let factor = factors.map_or(1., |factors| factors[channel]);
                let sum = bias * factor + shifts.map_or(0., |shifts| shifts[channel]);
                // A bias that dwarfs the products rounds them, even if a shift then takes it away.
                if (bias * factor).abs() > MODERATE * sum.abs() {
                    let weights =
                        largest_weight.get_or_insert_with(|| site.magnitudes(self.weights));
                    (bias.abs() <= MODERATE * weights.as_ref()?.largest).then_some(())?;
                }
                new.push(sum);
            }
        }
        self.constant(site, &shape, &new)
    }

    /// Adds a constant in the type of the weights, unless a number overflows that.
    fn constant(&self, site: &mut Site, shape: &[usize], numbers: &[f64]) -> Option<ValueId> {
        let dtype = site.dtype(self.weights);
        (Magnitudes::of(numbers).largest <= normal_range(dtype).1).then_some(())?;
        let tensor = match dtype {
            DType::F64 => Tensor::new(shape, numbers),
            _ => Tensor::new(shape, &numbers.iter().map(|&x| x as f32).collect::<Vec<_>>()),
        };
        // With a key that depends on the contents, every plan finds the weights of the first.
        let tensor = tensor.ok()?;
        let key = Tensor::derive_key((tensor.ty(), tensor.bytes()));
        Some(site.constant(tensor.with_key(key)))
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
    let [scale, bias, mean, variance] = [scale, bias, mean, variance].map(|it| site.numbers(it));
    let (scale, bias, mean, variance) = (scale?, bias?, mean?, variance?);
    let (mut factors, mut shifts) = (Vec::new(), Vec::new());
    for channel in 0..layer.channels {
        let factor = scale[channel] / (variance[channel] + f64::from(epsilon)).sqrt();
        let offset = mean[channel] * factor;
        // The model subtracts the mean before it scales. Scaling first rounds at the offset's size.
        (offset.abs() <= MODERATE * (scale[channel].abs() + bias[channel].abs())).then_some(())?;
        factors.push(factor);
        shifts.push(bias[channel] - offset);
    }
    layer.fold(site, Some(&factors), Some(&shifts))
}

/// A layer and the factors that a `Mul` applies to its channels.
fn scaled_layer(site: &Site, node: &Node) -> Option<(Layer, Vec<f64>)> {
    either_order::<Mul>(node).into_iter().find_map(|[x, constant]| {
        let layer = Layer::of(site, x)?;
        let factors = layer.per_channel(site, constant, x)?;
        Some((layer, factors))
    })
}

/// A factor that is not positive can give -0, where the layer's own sum would be +0.
fn fold_scale(site: &mut Site, node: &Node) -> Replacement {
    let (layer, factors) = scaled_layer(site, node)?;
    factors.iter().all(|&factor| factor > 0.).then(|| layer.fold(site, Some(&factors), None))?
}

/// It also takes the factors that `fold_scale` left, since adding a shift turns -0 into +0.
fn fold_shift(site: &mut Site, node: &Node) -> Replacement {
    either_order::<Add>(node).into_iter().find_map(|[x, constant]| {
        let product = site.node(x).filter(|_| site.uses(x) == 1)?;
        let (layer, factors) = match scaled_layer(site, product) {
            Some((layer, factors)) => (layer, Some(factors)),
            None => (Layer::of(site, x)?, None),
        };
        let shifts = layer.per_channel(site, constant, x)?;
        layer.fold(site, factors.as_deref(), Some(&shifts))
    })
}

/// Only a convolution pads with zeros. A pool ignores its padding, so it keeps its `Pad`.
fn fold_pad(site: &mut Site, node: &Node) -> Replacement {
    let mut conv: Conv = node.as_op()?;
    site.node(node.inputs[0]).filter(|pad| pad.free_attrs.is_empty())?;
    let (Pad { pads, mode }, operands) = site.sole(node.inputs[0])?;
    let (starts, ends) = pads.split_at(pads.len() / 2);
    let zeros = mode == PadMode::Constant
        && operands.get(1).is_none_or(|&value| site.number(value) == Some(0.));
    (zeros && starts[..2] == [0, 0] && ends[..2] == [0, 0]).then_some(())?;
    // A kernel may skip its own padding, where the model multiplies zero by every weight.
    site.magnitudes(node.inputs[1])?.are_finite().then_some(())?;
    let spatial = starts[2..].iter().chain(&ends[2..]);
    conv.pads.iter_mut().zip(spatial).for_each(|(pad, more)| *pad += more);
    replace_by(site.apply(conv, &[&operands[..1], &node.inputs[1..]].concat()))
}
