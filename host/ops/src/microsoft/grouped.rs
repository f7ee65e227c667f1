//! `GroupQueryAttention`: rotary embedding, the update of two caches, and attention over them.

use super::rotary::{count_from, look_up};
use super::windowed_cache::{self, Caches};
use crate::attention::cache::update_cache;
use crate::attention::multi_head::{heads_first, merge_heads};
use crate::attention::rotary::rotate;
use crate::framework::prelude::*;
use crate::movement::pad::crop_and_pad;

/// The queries, keys and values as `[batch, heads, length, size]`. The first operand may hold all.
fn read_operands(cx: &mut Lowering) -> Result<[ValueId; 3]> {
    let (heads, groups) =
        (cx.required_attr::<usize>("num_heads")?, cx.required_attr("kv_num_heads")?);
    match (cx.input(0)?, cx.optional(1)?, cx.optional(2)?) {
        (q, Some(k), Some(v)) => Ok([
            heads_first(cx, q, heads)?,
            heads_first(cx, k, groups)?,
            heads_first(cx, v, groups)?,
        ]),
        (packed, None, None) => {
            let all = heads_first(cx, packed, heads.saturating_add(groups.saturating_mul(2)))?;
            let (q, k) = (cx.narrow(all, 1, 0, heads)?, cx.narrow(all, 1, heads, groups)?);
            Ok([q, k, cx.narrow(all, 1, heads + groups, groups)?])
        }
        _ => bail!("key and value must come together"),
    }
}

/// For each sample, where its new tokens start, and how many tokens it has with them.
fn read_extents(cx: &mut Lowering, batch: &Size, queries: &Size) -> Result<[ValueId; 2]> {
    let per_sample = |cx: &mut Lowering, x: ValueId, name: &str| {
        let fits = cx.sizes(x).iter().product::<Size>().equals(batch);
        ensure!(fits, "{name} is {}, but the batch is {}", cx.ty(x), batch.pin());
        let flat = cx.reshape(x, vec![batch.clone()])?;
        cx.cast(flat, DType::I64)
    };
    let last = cx.input(5).and_then(|last| per_sample(cx, last, "seqlens_k"))?;
    let lengths = cx.with_scalar(Add, last, 1)?;
    // A first prompt is padded at its end, so a sample may have fewer tokens than there are queries.
    let new = match cx.optional(16)? {
        Some(counts) => per_sample(cx, counts, "query_seqlens")?,
        None => {
            let queries = cx.size_scalar(queries, DType::I64)?;
            cx.apply(Min, &[lengths, queries])?
        }
    };
    Ok([cx.apply(Sub, &[lengths, new])?, lengths])
}

/// Normalises the heads of the queries and of the keys, if the node has weights for that.
fn normalize(cx: &mut Lowering, operands: &mut [ValueId]) -> Result<()> {
    let shared = cx.attr("qk_norm_epsilon", 1e-6)?;
    for (x, (index, name)) in
        operands.iter_mut().zip([(14, "q_norm_epsilon"), (15, "k_norm_epsilon")])
    {
        let epsilon = cx.attr(name, shared)?;
        if let Some(weights) = cx.optional(index)? {
            *x = cx.apply(RMSNormalization { axis: 3, epsilon }, &[*x, weights])?;
        }
    }
    Ok(())
}

/// Turns the queries and the keys by their positions, if the node asks for that.
fn turn(cx: &mut Lowering, operands: &mut [ValueId], starts: ValueId, total: &Size) -> Result<()> {
    let (given, interleaved) = (cx.optional(9)?, cx.attr("rotary_interleaved", false)?);
    if !cx.attr("do_rotary", false)? {
        return Ok(());
    }
    let (table, queries) = (cx.input(7)?, cx.sizes(operands[0]).swap_remove(2));
    let has_padding = cx.optional(16)?.is_some();
    let positions = match given {
        // A first prompt starts at the first position that is given, in every sample.
        Some(given) if !has_padding && queries.equals(total) => {
            let flat = vec![cx.sizes(given).iter().product::<Size>()];
            let first = cx.reshape(given, flat).and_then(|all| cx.narrow(all, 0, 0, 1))?;
            count_from(cx, first, &queries)?
        }
        Some(given) => given,
        None => {
            let rows = cx.sizes(table).first().map_or(0, Size::pin);
            let fits = has_padding || total.at_most(rows);
            ensure!(
                fits,
                "a sequence of {} is longer than its rotary table of {rows}",
                total.pin()
            );
            count_from(cx, starts, &queries)?
        }
    };
    let angles = look_up(cx, 7, positions)?;
    for x in operands {
        *x = rotate(cx, Rotary { interleaved }, *x, 0, angles)?;
    }
    Ok(())
}

/// The sinks and the bias, as far as the node has them.
fn read_terms(cx: &mut Lowering, q: ValueId, capacity: &Size) -> Result<Vec<ValueId>> {
    let (bias, is_smooth) = (cx.optional(10)?, cx.attr("smooth_softmax", 0_i64)? == 1);
    let sinks = match cx.optional(11)? {
        Some(sinks) => sinks,
        None if !is_smooth && bias.is_none() => return Ok(Vec::new()),
        None => {
            let sink = cx.scalar(if is_smooth { 0. } else { f64::NEG_INFINITY }, q)?;
            let heads = cx.sizes(q).swap_remove(1);
            cx.expand(sink, vec![heads])?
        }
    };
    let Some(bias) = bias else { return Ok(vec![sinks]) };
    ensure!(cx.rank(bias) == 4, "attention_bias {} must have four axes", cx.ty(bias));
    let margins = [(3, [0.into(), capacity - &cx.sizes(bias)[3]])];
    Ok(vec![sinks, crop_and_pad(cx, bias, margins, PadMode::Constant, None)?])
}

/// Adds the new keys and values to the caches. `extents` counts the tokens before and after that.
fn update_caches(
    cx: &mut Lowering,
    [new, extents]: [[ValueId; 2]; 2],
    total: &Size,
    window: usize,
) -> Result<Caches> {
    let (pasts, queries) = ([cx.optional(3)?, cx.optional(4)?], cx.sizes(new[0]).swap_remove(2));
    ensure!(pasts[0].is_some() == pasts[1].is_some(), "past_key and past_value must come together");
    if cx.attr("sliding_window_cache", false)? {
        cx.refuse_input(10, "attention_bias, with a sliding_window_cache,")?;
        let (pasts, is_padded) = ([cx.input(3)?, cx.input(4)?], cx.optional(16)?.is_some());
        let is_single = !is_padded && queries.equals(1);
        return windowed_cache::update(cx, [new, pasts, extents], window, is_single);
    }
    ensure!(
        total.at_least(&queries),
        "total_sequence_length is {}, with {} new tokens",
        total.pin(),
        queries.pin()
    );
    let earlier = pasts[0].and_then(|past| cx.sizes(past).get(2).cloned());
    let capacity = earlier.map_or(total.clone(), |earlier| earlier.max(total)).as_axis();
    let mut kept = new;
    for (cache, past) in kept.iter_mut().zip(pasts) {
        *cache = update_cache(cx, [*cache, extents[0]], past.as_slice(), &capacity)?;
    }
    Ok(Caches { seen: kept, extents, kept })
}

fn refuse_features(cx: &mut Lowering) -> Result<()> {
    for name in ["k_quant_type", "v_quant_type"] {
        cx.refuse_attr(name, String::from("NONE"))?;
    }
    for name in ["kv_cache_bit_width", "qk_output"] {
        cx.refuse_attr(name, 0_i64)?;
    }
    cx.refuse_input(12, "k_scale")?;
    cx.refuse_input(13, "v_scale")
}

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    refuse_features(cx)?;
    let [total] = &cx.size_list(6)?[..] else { bail!("total_sequence_length must be one number") };
    let mut operands = read_operands(cx)?;
    let [batch, queries, size] = [0, 2, 3].map(|axis| cx.sizes(operands[0]).swap_remove(axis));
    let extents = read_extents(cx, &batch, &queries)?;
    normalize(cx, &mut operands[..2])?;
    turn(cx, &mut operands[..2], extents[0], total)?;
    let ([q, new @ ..], window) = (operands, cx.attr("local_window_size", -1_i64)?.max(0) as usize);
    let Caches { seen, extents, kept } = update_caches(cx, [new, extents], total, window)?;

    let usual = (size.pin().max(1) as f64).powf(-0.5) as f32;
    let op = GroupedAttention {
        scale: Some(cx.attr("scale", 0f32)?).filter(|&scale| scale != 0.).unwrap_or(usual),
        softcap: cx.attr("softcap", 0f32)?.max(0.),
        causal: cx.attr("causal", true)?,
        window,
    };
    let capacity = cx.sizes(seen[0]).swap_remove(2);
    let terms = read_terms(cx, q, &capacity)?;
    let y = cx.apply(op, &[&[q][..], &seen, &extents, &terms].concat())?;
    Ok(vec![merge_heads(cx, y)?, kept[0], kept[1]])
}

constant_checks!("com.microsoft::GroupQueryAttention" => refuse_features);
onnx_ops!("com.microsoft::GroupQueryAttention" => lower);
