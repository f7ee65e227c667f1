//! LayerNorm, RMSNorm and GroupNorm. The division is recognised first, with a scale of ones, and then takes
//! in the scale and the bias that follow it.

use tenon_ir::{Node, ValueId};
use tenon_plugin_api::Result;
use tenon_plugin_api::ops::{
    Add, Div, GroupNormalization, LayerNormalization, Mul, Pow, RMSNormalization, Reciprocal,
    ReduceMean, Reshape, Sqrt, Sub,
};

use crate::magnitude::fits_attribute;
use crate::rewrite::Replacement;
use crate::site::{Site, either_order, replace_by};

/// `sqrt(mean(of²) + epsilon)`, over the axes from `axis` on.
struct Deviation {
    of: ValueId,
    axis: usize,
    epsilon: f32,
}

impl Deviation {
    fn at(site: &Site, value: ValueId) -> Option<Self> {
        Self::under_root(site, site.operand_of::<Sqrt>(value)?)
    }

    /// The deviation that `value` is one over.
    fn inverse_at(site: &Site, value: ValueId) -> Option<Self> {
        let node = site.node(value)?;
        match node.inputs[..] {
            [root] if node.is::<Reciprocal>() => Self::at(site, root),
            [one, root] if node.is::<Div>() && site.number(one) == Some(1.) => Self::at(site, root),
            [sum, power] if node.is::<Pow>() && site.number(power) == Some(-0.5) => {
                Self::under_root(site, sum)
            }
            _ => None,
        }
    }

    fn under_root(site: &Site, sum: ValueId) -> Option<Self> {
        site.operands_of::<Add>(sum).into_iter().find_map(|[mean, epsilon]| {
            let (squares, axis) = trailing_mean(site, mean)?;
            let node = site.node(squares)?;
            let is_square = match node.inputs[..] {
                [a, b] if node.is::<Mul>() => a == b,
                [_, power] => node.is::<Pow>() && site.number(power) == Some(2.),
                _ => false,
            };
            let epsilon =
                site.number(epsilon).filter(|&it| fits_attribute(it, site.dtype(sum)))? as f32;
            is_square.then(|| Self { of: node.inputs[0], axis, epsilon })
        })
    }

    /// `x` and its mean, if this is the deviation of `x - mean`.
    fn centred(&self, site: &Site) -> Option<[ValueId; 2]> {
        let (Sub, operands) = site.producer(self.of)?;
        let [x, mean] = operands[..] else { return None };
        (trailing_mean(site, mean)? == (x, self.axis)).then_some([x, mean])
    }

    /// Builds `of / self`.
    fn normalize(&self, site: &mut Site) -> Result<ValueId> {
        let Self { of, axis, epsilon } = *self;
        let (one, shape) = (site.scalar(1, of)?, site.sizes(of));
        let ones = site.expand(one, &shape[axis..])?;
        match self.centred(site) {
            Some([x, _]) => site.apply(LayerNormalization { axis, epsilon }, &[x, ones]),
            None => site.apply(RMSNormalization { axis, epsilon }, &[of, ones]),
        }
    }
}

/// The operand and first axis of a mean that keeps its axes and reaches to the last one.
fn trailing_mean(site: &Site, value: ValueId) -> Option<(ValueId, usize)> {
    let (ReduceMean { axes, keepdims }, operands) = site.producer(value)?;
    let (x, first) = (operands[0], *axes.first()?);
    (keepdims && first + axes.len() == site.rank(x)).then_some((x, first))
}

pub fn normalization(site: &mut Site, node: &Node) -> Replacement {
    let deviation = if node.is::<Div>() {
        Deviation::at(site, node.inputs[1]).filter(|deviation| deviation.of == node.inputs[0])?
    } else {
        either_order::<Mul>(node).into_iter().find_map(|[x, inverse]| {
            Deviation::inverse_at(site, inverse).filter(|deviation| deviation.of == x)
        })?
    };
    replace_by(deviation.normalize(site))
}

/// Keras writes `x * k + (bias - mean * k)`, where `k` is the scale over the deviation.
pub fn keras_layer_norm(site: &mut Site, node: &Node) -> Replacement {
    let (deviation, scale, bias) =
        either_order::<Add>(node).into_iter().find_map(|[left, right]| {
            let (Sub, shift) = site.producer(right)?;
            site.operands_of::<Mul>(left).into_iter().find_map(|[x, k]| {
                site.operands_of::<Mul>(k).into_iter().find_map(|[inverse, scale]| {
                    let deviation = Deviation::inverse_at(site, inverse)?;
                    let [of, mean] = deviation.centred(site)?;
                    let matches = of == x && site.operands_of::<Mul>(shift[1]).contains(&[mean, k]);
                    matches.then_some((deviation, scale, shift[0]))
                })
            })
        })?;
    let normalized = deviation.normalize(site).ok()?;
    let scaled = site.apply(Mul, &[normalized, scale]).ok()?;
    replace_by(site.apply(Add, &[scaled, bias]))
}

/// PyTorch reshapes an image so that each group is one channel, normalises that, and reshapes back.
pub fn group_normalization(site: &mut Site, node: &Node) -> Replacement {
    node.is::<Reshape>().then_some(())?;
    let (op, operands) = site.producer::<GroupNormalization>(node.inputs[0])?;
    let [grouped, scale, bias] = operands[..] else { return None };
    let (image, groups) = (site.operand_of::<Reshape>(grouped)?, op.num_groups);
    let (sizes, own) = (site.sizes(image), site.sizes(grouped));
    let channels = usize::try_from(sizes.get(1)?.fixed()?).ok()?;
    let fits = sizes == site.sizes(node.outputs[0])
        && sizes[0] == own[0]
        && site.shape(scale) == [groups]
        && channels.is_multiple_of(groups);
    fits.then_some(())?;
    let mut for_each_channel = |vector| {
        let column = site.reshape(vector, vec![groups, 1])?;
        let repeated = site.expand(column, vec![groups, channels / groups])?;
        site.reshape(repeated, vec![channels])
    };
    let (scale, bias) = (for_each_channel(scale).ok()?, for_each_channel(bias).ok()?);
    replace_by(site.apply(op, &[image, scale, bias]))
}

pub fn absorb_scale(site: &mut Site, node: &Node) -> Replacement {
    either_order::<Mul>(node).into_iter().find_map(|[normalized, factor]| {
        let norm = unbiased(site, normalized)?;
        let (own, more) = (site.magnitudes(norm.inputs[1])?, site.magnitudes(factor)?);
        own.multiply_in_range(more, site.dtype(factor)).then_some(())?;
        let factor = like_scale(site, factor, &norm)?;
        let scale = site.apply(Mul, &[norm.inputs[1], factor]).ok()?;
        site.apply_named(&norm.op, norm.attrs, &[norm.inputs[0], scale]).ok()
    })
}

pub fn absorb_bias(site: &mut Site, node: &Node) -> Replacement {
    either_order::<Add>(node).into_iter().find_map(|[normalized, bias]| {
        let norm = unbiased(site, normalized).filter(Node::is::<LayerNormalization>)?;
        let bias = like_scale(site, bias, &norm)?;
        site.apply_named(&norm.op, norm.attrs, &[norm.inputs[0], norm.inputs[1], bias]).ok()
    })
}

/// The normalisation with a constant scale and no bias that computes `value` for one user.
fn unbiased(site: &Site, value: ValueId) -> Option<Node> {
    let node = site.node(value).filter(|_| site.uses(value) == 1)?;
    let is_norm = node.is::<LayerNormalization>() || node.is::<RMSNormalization>();
    let is_plain = matches!(node.inputs[..], [_, scale] if site.graph.constant(scale).is_some());
    (is_norm && is_plain).then(|| node.clone())
}

/// A constant in the shape of a normalisation's scale, if it varies only along those axes.
fn like_scale(site: &mut Site, constant: ValueId, norm: &Node) -> Option<ValueId> {
    let own = site.graph.constant(constant)?.shape();
    let trimmed: Vec<_> = own.iter().copied().skip_while(|&size| size == 1).collect();
    let (trimmed, shape) = (site.reshape(constant, trimmed).ok()?, site.shape(norm.inputs[1]));
    (site.rank(trimmed) <= shape.len()).then(|| site.expand(trimmed, shape).ok())?
}
