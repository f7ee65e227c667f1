//! Linear attention, lowered to one group of matrix products for each token.

use super::multi_head::{repeat_heads, split_heads};
use crate::framework::prelude::*;

/// The longest sequence, which bounds the size of the graph.
const MAX_TOKENS: usize = 1 << 14;

/// The operands in f32, each `[batch, tokens, heads, rows, columns]` with the state's heads.
struct Sequence {
    /// A row for each query that reads the head.
    queries: ValueId,
    /// A row each.
    keys: ValueId,
    values: ValueId,
    /// A column, or one number, that multiplies the state.
    decay: Option<ValueId>,
    /// The rate of the delta rule.
    beta: Option<ValueId>,
}

impl Sequence {
    /// Also gives the shape of the state.
    fn read(cx: &mut Lowering) -> Result<(Self, [usize; 4])> {
        let (q_heads, k_heads) =
            (cx.required_attr("q_num_heads")?, cx.required_attr("kv_num_heads")?);
        let v_heads = if cx.opset >= 29 { cx.attr("v_num_heads", 0)? } else { 0 };
        ensure!(
            v_heads == 0 || q_heads == k_heads,
            "v_num_heads needs as many query heads as key heads"
        );
        let heads = if v_heads == 0 { k_heads } else { v_heads };
        let mut read = |index, own, wanted| {
            let x =
                cx.input(index).and_then(|x| cx.widen(x)).and_then(|x| split_heads(cx, x, own))?;
            repeat_heads(cx, x, 2, wanted)
        };
        let (q, k, v) = (
            read(0, q_heads, q_heads.max(heads))?,
            read(1, k_heads, heads)?,
            read(2, heads, heads)?,
        );
        ensure!(q_heads % k_heads == 0, "{q_heads} heads cannot share {k_heads} evenly");
        let (shape, value_size) = (cx.shape(q), cx.shape(v)[3]);
        let (batch, tokens, key_size) = (shape[0], shape[1], shape[3]);
        let fit = cx.shape(k) == [batch, tokens, heads, key_size] && cx.shape(v)[..2] == shape[..2];
        ensure!(
            fit,
            "queries {}, keys {} and values {} do not fit together",
            cx.ty(q),
            cx.ty(k),
            cx.ty(v)
        );
        let rule = cx.attr("update_rule", "gated_delta".to_owned())?;
        ensure!(
            ["linear", "gated", "delta", "gated_delta"].contains(&&*rule),
            "update_rule `{rule}` is not known"
        );
        let mut gate = |index, name: &str, word: &str, shapes: [[usize; 2]; 2]| {
            let given = cx.optional(index)?;
            ensure!(
                given.is_some() == rule.contains(word),
                "update_rule `{rule}` disagrees with the presence of {name}"
            );
            let Some(x) = given else { return Ok(None) };
            let fits = shapes
                .into_iter()
                .find(|[heads, rows]| cx.shape(x) == [batch, tokens, heads * rows]);
            let [heads, rows] =
                fits.ok_or_else(|| error!("{name} {} does not fit the heads", cx.ty(x)))?;
            cx.widen(x).and_then(|x| cx.reshape(x, [batch, tokens, heads, rows, 1])).map(Some)
        };
        let decay = gate(4, "decay", "gated", [[heads, 1], [heads, key_size]])?;
        let beta = gate(5, "beta", "delta", [[heads, 1], [1, 1]])?;
        let sequence = Self {
            queries: cx.reshape(q, [batch, tokens, heads, shape[2] / heads, key_size])?,
            keys: cx.reshape(k, [batch, tokens, heads, 1, key_size])?,
            values: cx.reshape(v, [batch, tokens, heads, 1, value_size])?,
            decay: decay.map(|decay| cx.apply(Exp, &[decay])).transpose()?,
            beta,
        };
        Ok((sequence, [batch, heads, key_size, value_size]))
    }

    /// What the queries read at `token`, and the state after it.
    fn step(&self, b: &mut Builder, token: usize, mut state: ValueId) -> Result<[ValueId; 2]> {
        let now = |b: &mut Builder, x| b.narrow(x, 1, token, 1);
        let (query, key, mut update) =
            (now(b, self.queries)?, now(b, self.keys)?, now(b, self.values)?);
        if let Some(decay) = self.decay {
            state = now(b, decay).and_then(|decay| b.apply(Mul, &[state, decay]))?;
        }
        if let Some(beta) = self.beta {
            let recalled = b.apply(MatMul, &[key, state])?;
            let terms = [b.apply(Sub, &[update, recalled])?, now(b, beta)?];
            update = b.apply(Mul, &terms)?;
        }
        let column = b.transpose(key, [0, 1, 2, 4, 3])?;
        let outer = b.apply(Mul, &[column, update])?;
        let state = b.apply(Add, &[state, outer])?;
        Ok([b.apply(MatMul, &[query, state])?, state])
    }
}

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let (sequence, shape @ [batch, heads, key_size, value_size]) = Sequence::read(cx)?;
    let (query, past) = (cx.input(0)?, cx.optional(3)?);
    let (tokens, readers) = (cx.shape(query)[1], cx.shape(sequence.queries)[3]);
    ensure!(tokens <= MAX_TOKENS, "{tokens} tokens are above the limit of {MAX_TOKENS}");
    cx.ignore_attr("chunk_size");
    let scale = Some(cx.attr("scale", 0f32)?).filter(|&scale| scale != 0.);
    let past =
        past.map_or_else(|| cx.scalar(0, query).and_then(|zero| cx.expand(zero, shape)), Ok)?;
    ensure!(cx.shape(past) == shape, "past_state is {}, not {shape:?}", cx.ty(past));
    let mut state = cx
        .widen(past)
        .and_then(|past| cx.reshape(past, [batch, 1, heads, key_size, value_size]))?;
    let (mut outputs, mut states) = (Vec::new(), Vec::new());
    for token in 0..tokens {
        let [output, next] = sequence.step(cx, token, state)?;
        outputs.push(output);
        states.push(next);
        state = next;
    }
    let stack = |b: &mut Builder, parts: &[ValueId], rows: usize| match parts {
        [] => Ok(
            b.constant(Tensor::zeros(b.ty(state).with_shape([batch, 0, heads, rows, value_size]))?)
        ),
        _ => b.concat(parts, 1),
    };
    let y = stack(cx, &outputs, readers)?;
    let y = cx.with_scalar(Mul, y, scale.map_or((key_size as f64).powf(-0.5), f64::from))?;
    let y = cx.reshape(y, [batch, tokens, heads * readers * value_size])?;
    let present = cx.reshape(state, shape)?;
    let mut results = vec![cx.cast_like(y, query)?, cx.cast_like(present, past)?];
    if cx.outputs > 2 && cx.opset >= 29 {
        results.push(stack(cx, &states, key_size).and_then(|states| cx.cast_like(states, past))?);
    }
    Ok(results)
}

onnx_ops!("LinearAttention" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_state_decays_and_then_moves_towards_the_value() {
        let sequence = |x: [f32; 2]| tensor(&[1, 2, 1], &x);
        let (ones, half) = (sequence([1.; 2]), sequence([0.5; 2]));
        let past = tensor(&[1; 4], &[8f32]);
        let inputs =
            [ones.clone(), ones, sequence([2., 7.5]), past, sequence([0.5f32.ln(); 2]), half];
        let attrs =
            Attrs::new().with("q_num_heads", 1i64).with("kv_num_heads", 1i64).with("scale", 10f32);
        let results = run_onnx(("LinearAttention", 29), attrs, &inputs, 3).unwrap();
        assert_close(&results[0], &sequence([30., 45.]));
        assert_close(&results[1], &tensor(&[1; 4], &[4.5f32]));
        assert_close(&results[2], &tensor(&[1, 2, 1, 1, 1], &[3f32, 4.5]));
    }
}
