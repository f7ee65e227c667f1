//! Classification losses.

use crate::framework::prelude::*;

/// The loss for the targets in operand 1, given log-probabilities `[N, C, ...]`.
fn likelihood_loss(cx: &mut Lowering, input: ValueId) -> Result<ValueId> {
    let (x, target) = (cx.widen(input)?, cx.input(1)?);
    let (mut picked_shape, shape) = (cx.shape(x), cx.shape(target));
    let fits =
        picked_shape.len() >= 2 && shape == [&picked_shape[..1], &picked_shape[2..]].concat();
    ensure!(fits, "the targets {} do not fit the scores {}", cx.ty(target), cx.ty(input));
    let classes = std::mem::replace(&mut picked_shape[1], 1);
    let mut ignored = None;
    if let Some(index) = cx.optional_attr::<i64>("ignore_index")? {
        let operands = [cx.cast(target, DType::I64)?, cx.constant(Tensor::scalar(index))];
        ignored = Some(cx.apply(Equal, &operands)?);
    }
    let unless_ignored = |b: &mut Builder, x| {
        let Some(ignored) = ignored else { return Ok(x) };
        let zero = b.scalar(0, x)?;
        b.apply(Where, &[ignored, zero, x])
    };
    let target = unless_ignored(cx, target)?;
    let weights = match cx.optional(2)? {
        Some(weights) => {
            ensure!(
                cx.shape(weights) == [classes],
                "the weights are {}, not [{classes}]",
                cx.ty(weights)
            );
            let weights = cx.widen(weights)?;
            cx.apply(Gather { axis: 0 }, &[weights, target])?
        }
        None => cx.scalar(1, x).and_then(|one| cx.expand(one, &*shape))?,
    };
    let indices = cx.reshape(target, picked_shape)?;
    let picked = cx.apply(GatherElements { axis: 1 }, &[x, indices])?;
    let picked = cx.reshape(picked, shape)?;
    let weighted = cx.apply(Mul, &[picked, weights])?;
    let losses = cx.apply(Neg, &[weighted])?;
    let terms = [unless_ignored(cx, losses)?, unless_ignored(cx, weights)?];
    let loss = reduce(cx, terms)?;
    cx.cast_like(loss, input)
}

fn reduce(cx: &mut Lowering, [losses, weights]: [ValueId; 2]) -> Result<ValueId> {
    let sum = ReduceSum { axes: (0..cx.rank(losses)).collect(), keepdims: false };
    match &*cx.attr("reduction", "mean".to_owned())? {
        "none" => Ok(losses),
        "sum" => cx.apply(sum, &[losses]),
        "mean" => {
            let sums = [cx.apply(sum.clone(), &[losses])?, cx.apply(sum, &[weights])?];
            cx.apply(Div, &sums)
        }
        other => bail!("reduction `{other}` is not none, sum or mean"),
    }
}

onnx_ops! {
    "NegativeLogLikelihoodLoss" => |cx| cx.input(0).and_then(|x| likelihood_loss(cx, x)),
    "SoftmaxCrossEntropyLoss" => |cx| {
        let scores = cx.input(0)?;
        let log_probabilities = cx.apply(LogSoftmax { axis: 1 }, &[scores])?;
        Ok(vec![likelihood_loss(cx, log_probabilities)?, log_probabilities])
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn ignored_targets_add_to_neither_the_loss_nor_the_weight() {
        let x = tensor(&[3, 2], &[-1f32, -2., f32::NEG_INFINITY, -4., -6., -7.]);
        let inputs = [x, tensor(&[3], &[1i64, -100, 0]), tensor(&[2], &[1f32, 3.])];
        for (reduction, expected) in [
            ("none", tensor(&[3], &[6f32, 0., 6.])),
            ("sum", Tensor::scalar(12f32)),
            ("mean", Tensor::scalar(3f32)),
        ] {
            let attrs =
                Attrs::new().with("ignore_index", -100i64).with("reduction", reduction.to_owned());
            assert_close(
                &onnx("NegativeLogLikelihoodLoss", 13, attrs, &inputs).unwrap(),
                &expected,
            );
        }
    }
}
