//! Scaled dot-product attention: two matrix products around a masked softmax.

use tenon_ir::{Node, ValueId};
use tenon_plugin_api::Result;
use tenon_plugin_api::ops::{Add, Attention, IsNaN, MaskedAttention, MatMul, Softmax, Where};

use crate::magnitude::{fits_attribute, is_moderate};
use crate::rewrite::Replacement;
use crate::site::{Site, replace_by};

/// One step between the scores and their softmax.
enum Mask {
    Added(ValueId),
    /// A `Where` with these operands, of which the scores are the one at this index.
    Selected(Vec<ValueId>, usize),
}

struct Scores {
    query: ValueId,
    transposed_key: ValueId,
    scale: f64,
    masks: Vec<Mask>,
}

pub fn attention(site: &mut Site, node: &Node) -> Replacement {
    node.as_op::<MatMul>()?;
    let (weights, value) = (node.inputs[0], node.inputs[1]);
    let (probabilities, nan_to_zero) = match without_nan(site, weights) {
        Some(probabilities) => (probabilities, true),
        None => (site.uses(weights) == 1).then_some((weights, false))?,
    };
    let (Softmax { axis }, logits) = site.producer(probabilities)?;
    let scores = find_scores(site, logits[0], 2)?;
    let shape = site.sizes(probabilities);
    let (batch, [queries, keys]) = shape.split_last_chunk()?;
    let has_batch =
        |&x: &ValueId| site.sizes(x).split_last_chunk::<2>().map(|s| s.0) == Some(batch);
    let fits = axis + 1 == shape.len()
        && batch.len() <= 2
        && [scores.query, scores.transposed_key, value].iter().all(has_batch)
        && site.sizes(scores.query)[axis - 1] == *queries
        && site.sizes(scores.transposed_key)[axis] == *keys
        && is_moderate(scores.scale)
        && fits_attribute(scores.scale, site.dtype(value));
    fits.then(|| replace_by(build(site, scores, value, nan_to_zero, node.outputs[0])))?
}

/// The `p` of `Where(IsNaN(p), 0, p)`, if nothing else uses it.
fn without_nan(site: &Site, value: ValueId) -> Option<ValueId> {
    let (Where, operands) = site.sole(value)?;
    let [test, zero, p] = operands[..] else { return None };
    let (IsNaN, tested) = site.sole(test)?;
    let same_type = site.graph[p].ty == site.graph[value].ty;
    (tested == [p] && site.number(zero) == Some(0.) && site.uses(p) == 2 && same_type).then_some(p)
}

/// Sees `value` as a scaled product under at most `masks` masks.
fn find_scores(site: &Site, value: ValueId, masks: usize) -> Option<Scores> {
    let (scale, product) = unscaled(site, value, is_moderate);
    if let Some((MatMul, operands)) = site.sole(product) {
        // Any other factor may be what keeps the products in range, so it stays on its operand.
        let shrinks = |factor: f64| is_moderate(factor) && factor.abs() <= 1.;
        let [(a, query), (b, transposed_key)] =
            [0, 1].map(|i| unscaled(site, operands[i], shrinks));
        return Some(Scores { query, transposed_key, scale: scale * a * b, masks: Vec::new() });
    }
    let node = site.node(value).filter(|_| masks > 0 && site.uses(value) == 1)?;
    let candidates = match node.inputs[..] {
        [a, b] if node.is::<Add>() => vec![(a, Mask::Added(b)), (b, Mask::Added(a))],
        [_, a, b] if node.is::<Where>() => {
            let selected = |index| Mask::Selected(node.inputs.clone(), index);
            vec![(a, selected(1)), (b, selected(2))]
        }
        _ => return None,
    };
    candidates.into_iter().find_map(|(inner, mask)| {
        let mut scores = find_scores(site, inner, masks - 1)?;
        scores.masks.push(mask);
        Some(scores)
    })
}

/// A value as a number that `may_move` times another value of the same type.
fn unscaled(site: &Site, value: ValueId, may_move: impl Fn(f64) -> bool) -> (f64, ValueId) {
    let scaling = site.node(value).and_then(|node| site.scaling(node));
    let removable = |&(factor, x): &(f64, ValueId)| {
        may_move(factor) && site.uses(value) == 1 && site.graph[x].ty == site.graph[value].ty
    };
    scaling.filter(removable).unwrap_or((1., value))
}

fn build(
    site: &mut Site,
    scores: Scores,
    value: ValueId,
    nan_to_zero: bool,
    output: ValueId,
) -> Result<ValueId> {
    let rank = site.rank(value);
    let swapped: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let key = site.transpose(scores.transposed_key, swapped)?;
    let mut operands = Vec::new();
    for x in [scores.query, key, value] {
        let shape = [vec![1.into(); 4 - rank], site.sizes(x)].concat();
        operands.push(site.reshape(x, shape)?);
    }
    operands.extend(mask_operands(site, scores.masks, value)?);
    let op = Attention { scale: scores.scale as f32, nan_to_zero };
    let result = match operands.len() {
        5 => site.apply(MaskedAttention::from(&op), &operands)?,
        _ => site.apply(op, &operands)?,
    };
    let shape = site.sizes(output);
    site.reshape(result, shape)
}

/// What the masks make of scores that are all zero, and then, if any of them selects, which scores
/// they let through. Both are in the type of `like`.
fn mask_operands(site: &mut Site, masks: Vec<Mask>, like: ValueId) -> Result<Vec<ValueId>> {
    let (mut total, mut keep) = (None, None);
    for mask in masks {
        match mask {
            Mask::Added(mask) => {
                total = Some(total.map_or(Ok(mask), |total| site.apply(Add, &[total, mask]))?);
            }
            Mask::Selected(mut operands, index) => {
                let (zero, one) = (site.scalar(0, like)?, site.scalar(1, like)?);
                operands[index] = total.unwrap_or(zero);
                total = Some(site.apply(Where, &operands)?);
                operands[1..].fill(zero);
                operands[index] = keep.unwrap_or(one);
                keep = Some(site.apply(Where, &operands)?);
            }
        }
    }
    Ok(total.into_iter().chain(keep).collect())
}
