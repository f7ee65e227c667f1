//! Dropout, which drops nothing outside training.

use crate::framework::prelude::*;

fn lower(cx: &mut Lowering) -> Result<Vec<ValueId>> {
    let x = cx.input(0)?;
    if cx.opset < 12 {
        cx.ignore_attr("ratio");
    } else {
        cx.ignore_attr("seed");
        let (ratio, training) = (cx.optional(1)?, cx.optional(2)?);
        if number(cx, training, 0.)? != 0. {
            let ratio = number(cx, ratio, 0.5)?;
            ensure!(ratio == 0., "training mode is not supported with a ratio of {ratio}");
        }
    }
    if cx.outputs < 2 {
        return Ok(vec![x]);
    }
    let kept = scalar(1., if cx.opset < 10 { cx.dtype(x) } else { DType::BOOL })?;
    let (kept, shape) = (cx.constant(kept), cx.shape(x));
    Ok(vec![x, cx.expand(kept, shape)?])
}

fn number(cx: &mut Lowering, operand: Option<ValueId>, default: f64) -> Result<f64> {
    operand.map_or(Ok(default), |operand| cx.known_number(operand))
}

onnx_ops!("Dropout" => lower);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn the_mask_keeps_everything() {
        for (opset, dtype) in [(7, DType::F32), (10, DType::BOOL), (22, DType::BOOL)] {
            let y = run_onnx(("Dropout", opset), Attrs::new(), &[varied(&[2])], 2).unwrap();
            assert_eq!(y, [varied(&[2]), whole(dtype, &[2], &[1, 1])]);
        }
    }

    #[test]
    fn training_is_refused_unless_it_drops_nothing() {
        let train = |ratio: f32| {
            let inputs = [varied(&[2]), Tensor::scalar(ratio), whole(DType::BOOL, &[], &[1])];
            onnx("Dropout", 22, Attrs::new(), &inputs)
        };
        assert_eq!(train(0.).unwrap(), varied(&[2]));
        assert_refused(train(0.25), "training mode is not supported with a ratio of 0.25");
    }
}
