//! Attention, and the steps around it in a language model.

use tenon_plugin_api::ops::{self, MaskedAttention, ZeroRows};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Layout, Result, register};

use super::{Builder, FLOATS, float_rule, rule};
use crate::kernels::attention::{Attention, Extras, Sight};
use crate::kernels::cache::CacheUpdate;
use crate::kernels::copy::Copy;
use crate::kernels::rotary::Rotary;
use crate::tensor::Tensor;

/// If `x` is a copy in which each head is repeated in place, the tensor that has each head once.
fn unrepeated(builder: &Builder, x: &Tensor) -> Option<Tensor> {
    let step = builder.sole_writer(x).filter(|step| step.kernel::<Copy>().is_some())?;
    let ([source], copy) = (&step.reads[..], &step.writes[0]) else { return None };
    let is_whole =
        [x, copy].iter().all(|it| it.is_dense(&Layout::plain())) && source.shape == copy.shape;
    let axis =
        (0..source.rank()).rfind(|&axis| source.strides[axis] == 0 && source.shape[axis] > 1)?;
    let (&[batch, heads, keys, size], times) = (&x.shape[..], source.shape[axis]) else {
        return None;
    };
    (is_whole && x.elements() == copy.elements() && heads.is_multiple_of(times)).then_some(())?;
    let split = source.reshaped(&[batch, heads / times, times, keys, size])?;
    (split.strides[2] == 0).then(|| split.permuted(&[0, 1, 3, 4]))
}

fn attend(
    builder: &mut Builder,
    kind: (&MaskedAttention, Sight),
    (mut inputs, extras): (Vec<Tensor>, Extras),
    node: Node,
) -> Tensor {
    // Exporters spell out shared heads by repeating them.
    if let (Some(k), Some(v)) = (unrepeated(builder, &inputs[1]), unrepeated(builder, &inputs[2]))
        && k.shape[1] == v.shape[1]
    {
        inputs[1..3].iter().for_each(|copy| builder.discard_writer(copy));
        (inputs[1], inputs[2]) = (k, v);
    }
    let shape = node.output(0).shape();
    let scores = [shape[0], shape[1], shape[2], inputs[1].shape[2]];
    inputs[0] = builder.contiguous(&inputs[0], 3);
    for index in [extras.mask, extras.keep].into_iter().flatten() {
        let mask = &inputs[index];
        let mut rows = [&vec![1; 4 - mask.rank()], &mask.shape[..]].concat();
        rows[3] = scores[3];
        inputs[index] = builder.contiguous(&mask.broadcast(&rows), 3).broadcast(&scores);
    }
    // Heads inside queries: merging the heads, which nearly always follows, then moves nothing.
    let output = builder.allocate(DType::F32, shape, &Layout::new(&[0, 2, 1, 3]));
    builder.produce(
        Attention::new(&builder.machine, kind, (&inputs, extras), &output),
        &inputs,
        output,
    )
}

fn masked(
    builder: &mut Builder,
    op: &MaskedAttention,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let given = |index: usize| (index < operands.len()).then_some(index);
    let extras = Extras { mask: given(3), keep: given(4), sinks: None };
    Ok(attend(builder, (op, Sight::All), (operands.into(), extras), node))
}

/// Each query's mask is a window on one vector, which moves a place back with each query.
fn causal(
    builder: &mut Builder,
    op: &ops::CausalAttention,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let (queries, keys) = (operands[0].shape[2], operands[1].shape[2]);
    let past = op.past(queries, keys);
    let mut terms = vec![0.0; queries + past];
    terms.resize(queries + keys, f32::NEG_INFINITY);
    let (shape, strides) = ([queries, keys][..].into(), [-1, 1][..].into());
    let mask = Tensor { offset: queries - 1, shape, strides, ..builder.constant(&terms) };
    let op = MaskedAttention { scale: op.scale, zero_rows: ZeroRows::Never };
    let inputs = ([operands, &[mask]].concat(), Extras { mask: Some(3), ..Extras::default() });
    Ok(attend(builder, (&op, Sight::Causal { past }), inputs, node))
}

fn grouped(
    builder: &mut Builder,
    op: &ops::GroupedAttention,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let mut inputs = operands.to_vec();
    for vector in inputs.iter_mut().take(6).skip(3) {
        *vector = builder.dense(vector, &Layout::plain());
    }
    let given = |index: usize| (index < operands.len()).then_some(index);
    let extras = Extras { sinks: given(5), mask: given(6), keep: None };
    let weighing = MaskedAttention { scale: op.scale, zero_rows: ZeroRows::Never };
    Ok(attend(builder, (&weighing, Sight::Cached(op.clone())), (inputs, extras), node))
}

fn rotate(builder: &mut Builder, op: &ops::Rotary, operands: &[Tensor], _: Node) -> Result<Tensor> {
    let mut inputs = [0, 1, 2].map(|index| builder.contiguous(&operands[index], 3));
    let mut shape = operands[0].shape.clone();
    let output = builder.allocate(DType::F32, &shape, &Layout::plain());
    shape[3] = operands[1].shape[3];
    inputs[1..].iter_mut().for_each(|table| *table = table.broadcast(&shape));
    Ok(builder.produce(
        Rotary::new(&builder.machine, op.interleaved, &inputs, &output),
        &inputs,
        output,
    ))
}

/// The cache keeps its own type, so that it need not be converted on its way through.
fn update_cache(builder: &mut Builder, op: &ops::CacheUpdate, node: Node) -> Result<()> {
    let (operands, dtype) = (builder.begin(node)?, node.output(0).dtype());
    let new = builder.narrow(&operands[0], dtype);
    let mut reads =
        vec![builder.contiguous(&new, 3), builder.dense(&operands[1], &Layout::plain())];
    let result = builder.allocate(dtype, &op.shape, &Layout::plain());
    if let Some(old) = operands.get(2) {
        let old = builder.narrow(old, dtype);
        reads.push(builder.dense(&old, &Layout::plain()));
        builder.may_update(&reads[2], &result);
        reads.extend(operands.get(3).map(|counts| builder.dense(counts, &Layout::plain())));
    }
    let result = builder.produce(CacheUpdate::new(&builder.machine, op, &reads), &reads, result);
    builder.define(node.output(0), result);
    Ok(())
}

register!(
    Builder,
    float_rule(|builder, op: &ops::Attention, x, node| masked(builder, &op.into(), x, node)),
    float_rule(masked),
    float_rule(causal),
    rule(grouped).check(|_, node| node.require_dtypes(&[&FLOATS[..], &[DType::I64]].concat())),
    float_rule(rotate),
    OpRule::new(update_cache),
);
