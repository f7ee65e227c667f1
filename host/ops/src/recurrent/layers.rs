//! RNN, GRU and LSTM as core operators, and their lowering from ONNX.

use super::activation::Activation;
use super::kernel::{Cell, Layer, passes};
use crate::framework::prelude::*;
use crate::linear::matmul::product_work;

macro_rules! layers {
    ($($op:ident: $cell:ident { $($flag:ident)? }, $arity:expr;)+) => {$(
        impl From<&Layer> for $op {
            fn from(layer: &Layer) -> Self {
                $(let $flag = matches!(layer.cell, Cell::$cell { $flag: true });)?
                let functions = || layer.activations.iter();
                Self {
                    direction: layer.direction,
                    activations: functions().map(|f| f.name.into()).collect(),
                    activation_alpha: functions().filter_map(|f| f.alpha).collect(),
                    activation_beta: functions().filter_map(|f| f.beta).collect(),
                    clip: layer.clip,
                    $($flag)?
                }
            }
        }

        impl TryFrom<&$op> for Layer {
            type Error = tenon_plugin_api::Error;

            fn try_from(op: &$op) -> Result<Self> {
                let (alphas, betas) = (&op.activation_alpha, &op.activation_beta);
                let activations = Activation::list(&op.activations, alphas, betas)?;
                let cell = Cell::$cell { $($flag: op.$flag)? };
                Ok(Self { cell, direction: op.direction, activations, clip: op.clip })
            }
        }

        impl Op for $op {
            const ARITY: std::ops::RangeInclusive<usize> = $arity;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                Layer::try_from(self)?.infer(inputs)
            }

            fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
                let (steps, state) = (&inputs[0][..1], &inputs[5]);
                let states = vec![state.clone(); Layer::try_from(self).ok()?.cell.states()];
                // Only the numbers of steps and of samples stay free.
                let weights = inputs[1..4].iter().chain(inputs.get(7)).flatten();
                weights.chain(&inputs[0][2..]).for_each(|size| _ = size.pin());
                let wanted = [inputs[2][0].clone(), inputs[0][1].clone(), inputs[2][2].clone()];
                let fits = inputs[5..5 + states.len()].iter().all(|it| shape::are_equal(it, &wanted));
                (fits && inputs[4][0].equals(&wanted[1])).then(|| [vec![[steps, state].concat()], states].concat())
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                with_float!(inputs[0].dtype, F => Layer::try_from(self)?.run::<F>(inputs, outputs))
            }

            fn products(&self, inputs: &[&TensorType], _outputs: &[&TensorType]) -> u64 {
                let rows = inputs[0].shape[0] * inputs[0].shape[1];
                product_work(inputs[1], rows).saturating_add(product_work(inputs[2], rows))
            }

            fn export(&self, node: &mut Export, inputs: &[&TensorType]) -> Result<()> {
                export(&mut node.attrs, inputs[2].shape[2])
            }
        }

        core_ops!($op);
        onnx_ops!($op::NAME => |cx| {
            let cell = Cell::$cell { $($flag: cx.attr(stringify!($flag), 0i64)? != 0)? };
            let layer = read_layer(cx, cell)?;
            lower(cx, &layer, $op::from(&layer))
        });
    )+};
}

layers! {
    RNN: Plain {}, 6..=6;
    GRU: Gated { linear_before_reset }, 6..=6;
    LSTM: Memory { input_forget }, 7..=8;
}

/// Adds the size, and drops the attributes that ONNX leaves out when they say nothing.
fn export(attrs: &mut Attrs, hidden: usize) -> Result<()> {
    for name in ["activation_alpha", "activation_beta"] {
        if attrs.require::<Vec<f32>>(name)?.is_empty() {
            attrs.remove(name);
        }
    }
    if attrs.require::<f32>("clip")?.is_infinite() {
        attrs.remove("clip");
    }
    *attrs = attrs.clone().with("hidden_size", hidden);
    Ok(())
}

fn read_layer(cx: &mut Lowering, cell: Cell) -> Result<Layer> {
    let direction = cx.attr("direction", Direction::Forward)?;
    let defaults = cell.activations().repeat(passes(direction).len());
    let mut names: Vec<String> =
        cx.attr("activations", defaults.iter().map(|&name| name.into()).collect())?;
    if matches!(cell, Cell::Plain) && names.len() == 2 {
        // ONNX's own default lists two, whatever the direction.
        names.truncate(defaults.len());
    }
    let alphas = cx.attr("activation_alpha", Vec::new())?;
    let betas = cx.attr("activation_beta", Vec::new())?;
    let activations = Activation::list(&names, &alphas, &betas)?;
    Ok(Layer { cell, direction, activations, clip: cx.attr("clip", f32::INFINITY)? })
}

fn lower(cx: &mut Lowering, layer: &Layer, op: impl Operator) -> Result<Vec<ValueId>> {
    let batch_first = cx.opset >= 14 && cx.attr("layout", false)?;
    let swap = |b: &mut Builder, x| if batch_first { b.transpose(x, [1, 0, 2]) } else { Ok(x) };
    let (x, w, r) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let x = swap(cx, x)?;
    let ([steps, batch, _], &[directions, gates, hidden]) = (&*cx.sizes(x), &*cx.shape(r)) else {
        bail!("X {} and R {} must have three axes", cx.ty(x), cx.ty(r));
    };
    let declared = cx.attr("hidden_size", hidden)?;
    ensure!(declared == hidden, "hidden_size is {declared}, but R is {}", cx.ty(r));
    let zeros = |b: &mut Builder, shape: Shape| {
        let zero = b.scalar(0, x)?;
        b.filled(zero, shape)
    };
    let bias = cx
        .optional(3)?
        .map_or_else(|| zeros(cx, vec![directions.into(), (2 * gates).into()]), Ok)?;
    let lengths = match cx.optional(4)? {
        Some(lengths) => lengths,
        None => {
            let steps = cx.size_scalar(steps, DType::I32)?;
            cx.filled(steps, vec![batch.clone()])?
        }
    };
    let mut operands = vec![x, w, r, bias, lengths];
    for index in 5..5 + layer.cell.states() {
        operands.push(match cx.optional(index)? {
            Some(state) => swap(cx, state)?,
            None => zeros(cx, vec![directions.into(), batch.clone(), hidden.into()])?,
        });
    }
    if layer.cell.states() == 2 {
        operands.extend(cx.optional(7)?);
    }
    let mut results = cx.apply_all(op, &operands)?;
    if batch_first {
        results[0] = cx.transpose(results[0], [2, 0, 1, 3])?;
    }
    for state in &mut results[1..] {
        *state = swap(cx, *state)?;
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    /// Attributes under which each of `count` functions is the identity.
    fn linear(count: usize) -> Attrs {
        Attrs::new().with("activations", vec!["Affine".to_owned(); count])
    }

    #[test]
    fn the_reverse_pass_starts_at_the_last_step_of_each_sample() {
        let x = tensor(&[3, 1, 1], &[1f32, 2., 9.]);
        let (w, r) = (tensor(&[2, 1, 1], &[1f32; 2]), tensor(&[2, 1, 1], &[10f32; 2]));
        let mut inputs = [x, w, r, tensor(&[2, 2], &[0f32; 4]), tensor(&[1], &[2])];
        let attrs = linear(2).with("direction", Direction::Bidirectional);
        let results = run_onnx(("RNN", 14), attrs.clone(), &inputs, 2).unwrap();
        assert_eq!(results[0], tensor(&[3, 2, 1, 1], &[1f32, 21., 12., 2., 0., 0.]));
        assert_eq!(results[1], tensor(&[2, 1, 1], &[12f32, 21.]));
        inputs[4] = tensor(&[1], &[4]);
        let error = onnx("RNN", 14, attrs, &inputs).unwrap_err();
        assert_eq!(error.message(), "RNN `test`: sequence length 4 is out of range for 3 steps");
    }

    #[test]
    fn gates_combine_in_onnx_order() {
        let gru = |before| linear(2).with("linear_before_reset", before);
        for (op, attrs, w, expected) in [
            // (1 - 0.25) * (4 + 8), and (1 - 0.25) * (4 + 0.5 * 8).
            ("GRU", gru(false), &[0.25f32, 0.5, 4.][..], 9f32),
            ("GRU", gru(true), &[0.25, 0.5, 4.], 6.),
            // 3 * 2 * (7 + 8), and with every sum clipped to 2.
            ("LSTM", linear(3), &[2., 3., 5., 7.], 90.),
            ("LSTM", linear(3).with("clip", 2f32), &[2., 3., 5., 7.], 8.),
        ] {
            let (gates, mut bias) = (w.len(), vec![0f32; 2 * w.len()]);
            bias[2 * gates - 1] = 8.;
            let (x, w) = (tensor(&[1, 1, 1], &[1f32]), tensor(&[1, gates, 1], w));
            let y = onnx(op, 14, attrs, &[x, w.clone(), w, tensor(&[1, 2 * gates], &bias)]);
            assert_eq!(y, Ok(tensor(&[1, 1, 1, 1], &[expected])));
        }
    }
}
