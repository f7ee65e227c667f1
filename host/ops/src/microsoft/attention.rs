//! `Attention`, which includes its projection, its quantised twin, and `MultiHeadAttention`.

use tenon_plugin_api::{bf16, f16};

use super::fused::with_bias;
use super::quantized::scaled_product;
use crate::attention::dot_product::{apply_masks, scores};
use crate::attention::multi_head::{heads_first, merge_heads};
use crate::framework::prelude::*;
use crate::linear::matmul::matmul;
use crate::quantization::affine::read_scale;

/// The operands of attention proper, as `[batch, heads, length, size]`, and what hides keys.
struct Heads {
    q: ValueId,
    k: ValueId,
    v: ValueId,
    /// How many of the keys come from a cache.
    past: Size,
    mask: Option<ValueId>,
    bias: Option<ValueId>,
}

impl Heads {
    /// Puts a cache of keys and one of values before the new ones.
    fn after(mut self, b: &mut Builder, [k, v]: [ValueId; 2]) -> Result<Self> {
        (self.k, self.v) = (b.concat(&[k, self.k], 2)?, b.concat(&[v, self.v], 2)?);
        Ok(Self { past: b.sizes(k).swap_remove(2), ..self })
    }

    /// The result with its heads merged, and the masked scores if they are `wanted`.
    fn attend(&self, cx: &mut Lowering, wanted: bool) -> Result<(ValueId, Option<ValueId>)> {
        let [batch, heads, queries, size] =
            [0, 1, 2, 3].map(|axis| cx.sizes(self.q).swap_remove(axis));
        let shape = [batch, heads, queries, cx.sizes(self.k).swap_remove(2)];
        let usual = (size.pin().max(1) as f64).powf(-0.5) as f32;
        let scale = Some(cx.attr("scale", 0f32)?).filter(|&scale| scale != 0.).unwrap_or(usual);
        let filter = cx.attr("mask_filter_value", -10000f32)?;
        let is_causal = cx.attr("unidirectional", false)? && shape[2].at_least(2);
        let mut operands = vec![self.q, self.k, self.v];
        let is_plain = self.mask.is_none() && self.bias.is_none() && !wanted;
        if is_causal && is_plain && (&self.past + &shape[2]).equals(&shape[3]) {
            let y = cx.apply(CausalAttention { scale, after_past: true }, &operands)?;
            return Ok((merge_heads(cx, y)?, None));
        }
        operands.extend(self.terms(cx, &shape, filter, is_causal)?);
        let op = Attention { scale, nan_to_zero: false };
        let y = cx.apply(op.clone(), &operands)?;
        let raw = wanted.then(|| scores(cx, &(&op).into(), self.q, self.k)).transpose()?;
        let masked = raw.map(|raw| apply_masks(cx, raw, &operands[3..])).transpose()?;
        Ok((merge_heads(cx, y)?, masked))
    }

    /// What is added to the scores, which have this shape.
    fn terms(
        &self,
        b: &mut Builder,
        shape: &[Size; 4],
        filter: f32,
        is_causal: bool,
    ) -> Result<Option<ValueId>> {
        // A term stays finite, so that a row which is masked whole gives no NaN.
        let lowest = match b.dtype(self.q) {
            DType::F16 => f16::MIN.to_f32(),
            DType::BF16 => bf16::MIN.to_f32(),
            _ => f32::MIN,
        };
        let zero = b.scalar(0, self.q)?;
        let mut terms = None;
        if let Some(mask) = self.mask {
            let operands =
                [is_unmasked(b, mask, shape)?, zero, b.scalar(filter.max(lowest), self.q)?];
            terms = Some(b.apply(Where, &operands)?);
        }
        if is_causal {
            let (query, key) = (b.positions(&shape[2], 0, 2)?, b.positions(&shape[3], 1, 2)?);
            let past = b.size_scalar(&self.past, DType::I64)?;
            let position = b.apply(Add, &[query, past])?;
            let is_seen = b.apply(LessOrEqual, &[key, position])?;
            let operands = [is_seen, terms.unwrap_or(zero), b.scalar(lowest, self.q)?];
            terms = Some(b.apply(Where, &operands)?);
        }
        match (terms, self.bias) {
            (Some(terms), Some(bias)) => b.apply(Add, &[terms, bias]).map(Some),
            (terms, bias) => Ok(terms.or(bias)),
        }
    }
}

/// Whether a mask lets each score through. A vector holds each sample's end, and perhaps after those
/// each sample's start. Any other mask has a flag for each key, or for each query and key.
fn is_unmasked(
    b: &mut Builder,
    mask: ValueId,
    [batch, _, queries, keys]: &[Size; 4],
) -> Result<ValueId> {
    let own = b.sizes(mask);
    let rows = match &own[..] {
        [len] if len.equals(batch) || len.equals(batch * 2) => {
            let (key, samples) = (b.positions(keys, 0, 1)?, shape::along(batch.clone(), 0, 4));
            let bounds = b.cast(mask, DType::I64)?;
            let mut before = |first: &Size| {
                let bounds = b.narrow(bounds, 0, first, batch)?;
                let bounds = b.reshape(bounds, &*samples)?;
                b.apply(Less, &[key, bounds])
            };
            let before_end = before(&0.into())?;
            if len.equals(batch) {
                return Ok(before_end);
            }
            let before_start = before(batch)?;
            let has_started = b.apply(Not, &[before_start])?;
            return b.apply(And, &[before_end, has_started]);
        }
        [samples, len] if samples.equals(1) || samples.equals(batch) => {
            (len.equals(1) || len.equals(keys)).then(|| 1.into())
        }
        [samples, rows, len] if samples.equals(batch) && len.equals(keys) => {
            rows.equals(queries).then(|| rows.clone())
        }
        _ => None,
    };
    let Some(rows) = rows else {
        let [batch, queries, keys] = [batch, queries, keys].map(Size::pin);
        bail!(
            "the mask {} does not fit {batch} samples of {queries} queries and {keys} keys",
            b.ty(mask)
        );
    };
    let flags =
        b.reshape(mask, vec![own[0].clone(), 1.into(), rows, own[own.len() - 1].clone()])?;
    b.with_scalar(Greater, flags, 0)
}

fn refuse_features(cx: &mut Lowering) -> Result<()> {
    cx.refuse_attr("do_rotary", false)?;
    cx.refuse_attr("past_present_share_buffer", false)
}

/// Attention on a projection that holds queries, keys and values side by side. `indices` are those
/// of the mask and of the cache, in which the keys and the values lie along a first axis.
fn self_attention(
    cx: &mut Lowering,
    projected: ValueId,
    indices: [usize; 2],
    bias: Option<ValueId>,
) -> Result<Vec<ValueId>> {
    refuse_features(cx)?;
    cx.ignore_attr("rotary_embedding_dim");
    let [_, _, width] = &cx.sizes(projected)[..] else { bail!("the input must have three axes") };
    let (heads, width) = (cx.required_attr("num_heads")?, width.pin() as usize);
    let widths = cx.attr("qkv_hidden_sizes", vec![width / 3; 3])?;
    let fits = widths.len() == 3
        && widths.iter().try_fold(width, |rest, &it| rest.checked_sub(it)) == Some(0);
    ensure!(fits, "{width} columns of weights do not split into the three widths {widths:?}");
    let mut part = |index: usize| {
        let columns =
            cx.narrow(projected, 2, widths[..index].iter().sum::<usize>(), widths[index])?;
        heads_first(cx, columns, heads)
    };
    let (q, k, v) = (part(0)?, part(1)?, part(2)?);
    let mut heads = Heads { q, k, v, past: 0.into(), mask: cx.optional(indices[0])?, bias };
    if let Some(past) = cx.optional(indices[1])? {
        let shape = cx.sizes(past);
        ensure!(
            shape.len() == 5 && shape[0].equals(2),
            "the past {} is not a pair of caches",
            cx.ty(past)
        );
        let mut cache =
            |index: usize| cx.narrow(past, 0, index, 1).and_then(|it| cx.reshape(it, &shape[1..]));
        let caches = [cache(0)?, cache(1)?];
        heads = heads.after(cx, caches)?;
    }
    let mut results = vec![heads.attend(cx, false)?.0];
    if cx.outputs > 1 {
        let pair = cx.concat(&[heads.k, heads.v], 0)?;
        let shape = [vec![2.into()], cx.sizes(heads.k)].concat();
        results.push(cx.reshape(pair, shape)?);
    }
    Ok(results)
}

fn lower_attention(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    cx.refuse_input(6, "past_sequence_length")?;
    let (x, weights, bias) = (cx.input(0)?, cx.input(1)?, cx.optional(5)?);
    let product = matmul(cx, x, weights)?;
    let projected = with_bias(cx, product, 2)?;
    self_attention(cx, projected, [3, 4], bias)
}

fn lower_quantized(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let operands = [0, 1, 6, 7].map(|index| cx.item(index).clone());
    let (scales, bias) = ([read_scale(cx, 3)?, read_scale(cx, 4)?], cx.optional(2)?);
    let projected = scaled_product(cx, operands, scales, bias)?;
    self_attention(cx, projected, [5, 8], None)
}

/// The queries, keys and values as the node gives them, or as parts of an operand with five axes.
fn read_unpacked(cx: &mut Lowering) -> Result<[ValueId; 3]> {
    let part = |b: &mut Builder, packed: ValueId, index: usize| {
        let (shape, own) = (b.sizes(packed), b.narrow(packed, 3, index, 1)?);
        b.reshape(own, vec![shape[0].clone(), shape[1].clone(), &shape[2] * &shape[4]])
    };
    let holds =
        |b: &Builder, x: ValueId, parts: usize| b.rank(x) == 5 && b.sizes(x)[3].equals(parts);
    match (cx.input(0)?, cx.optional(1)?, cx.optional(2)?) {
        (q, Some(k), Some(v)) => Ok([q, k, v]),
        (q, Some(both), None) if holds(cx, both, 2) => {
            Ok([q, part(cx, both, 0)?, part(cx, both, 1)?])
        }
        (all, None, None) if holds(cx, all, 3) => {
            Ok([part(cx, all, 0)?, part(cx, all, 1)?, part(cx, all, 2)?])
        }
        _ => bail!("the keys or the values are missing, and no operand packs them"),
    }
}

fn lower_multi_head(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    cx.refuse_input(8, "past_sequence_length")?;
    cx.refuse_input(9, "cache_indirection")?;
    let (count, bias) = (cx.required_attr::<usize>("num_heads")?, cx.optional(3)?);
    let (mut operands, mut start) = (read_unpacked(cx)?, Size::from(0));
    for (index, x) in operands.iter_mut().enumerate() {
        // Keys and values that come split into heads have their bias already.
        if index > 0 && cx.rank(*x) == 4 {
            continue;
        }
        if let Some((bias, width)) = bias.zip(cx.sizes(*x).pop()) {
            let terms = [*x, cx.narrow(bias, 0, &start, &width)?];
            (*x, start) = (cx.apply(Add, &terms)?, start + width);
        }
        *x = heads_first(cx, *x, count)?;
    }
    let ([q, k, v], mask, bias) = (operands, cx.optional(4)?, cx.optional(5)?);
    let mut heads = Heads { q, k, v, past: 0.into(), mask, bias };
    match (cx.optional(6)?, cx.optional(7)?) {
        (Some(k), Some(v)) => heads = heads.after(cx, [k, v])?,
        (None, None) => {}
        _ => bail!("past_key and past_value must come together"),
    }
    let wants_scores = cx.outputs > 3;
    let (y, scores) = heads.attend(cx, wants_scores)?;
    Ok([y, heads.k, heads.v].into_iter().chain(scores).collect())
}

constant_checks!("com.microsoft::Attention" | "com.microsoft::QAttention" => refuse_features);

onnx_ops! {
    "com.microsoft::Attention" => lower_attention; learns 1..3,
    "com.microsoft::QAttention" => lower_quantized,
    "com.microsoft::MultiHeadAttention" => lower_multi_head; learns 3..4,
}
