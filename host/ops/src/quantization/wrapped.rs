//! The quantised operators that have no weights: arithmetic, averages, softmax and requantise.

use super::stored::{compute, dequantize, export_parts, quantize, read, require_bytes, store};
use crate::framework::prelude::*;

/// Defines each operator as a float one between the [`Affine`] fields of its operands and `output`.
macro_rules! wrapped {
    ($($op:ident($($input:ident),+): $kind:ident = |$it:pat_param| $float:expr;)+) => {$(
        impl Op for $op {
            const ARITY: std::ops::RangeInclusive<usize> = {
                let count = [$(stringify!($input)),+].len();
                count..=count
            };
            const KIND: Kind = Kind::$kind;

            fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
                let $it = self.clone();
                infer(&$float, inputs, &[$(self.$input),+], self.output)
            }

            fn shapes(&self, node: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
                let $it = self.clone();
                $float.shapes(node, inputs)
            }

            fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
                let $it = self.clone();
                run(&$float, inputs, &[$(self.$input),+], self.output, &mut outputs[0])
            }

            fn decompose(&self, b: &mut Builder, x: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
                let $it = self.clone();
                let real = x.iter().zip([$(self.$input),+]).map(|(&x, it)| dequantize(b, x, it));
                let real = real.collect::<Result<Vec<_>>>()?;
                let y = apply(b, $float, &real)?;
                Ok(Some(vec![quantize(b, y, self.output)?]))
            }

            fn work(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
                let $it = self.clone();
                $float.work(inputs, outputs)
            }

            fn export(&self, node: &mut Export, _: &[&TensorType]) -> Result<()> {
                export_parts(node)
            }
        }

        core_ops!($op);
    )+};
}

wrapped! {
    QAdd(a, b): Elementwise = |_| Add;
    QSub(a, b): Elementwise = |_| Sub;
    QMul(a, b): Elementwise = |_| Mul;
    Requantize(input): Elementwise = |_| Identity;
    QSoftmax(input): Opaque = |op| Softmax { axis: op.axis };
    QReduceMean(input): Reduction = |op| ReduceMean { axes: op.axes, keepdims: op.keepdims };
    QAveragePool(input): Anchor = |op| AveragePool {
        kernel_shape: op.kernel_shape,
        strides: op.strides,
        dilations: op.dilations,
        pads: op.pads,
        count_include_pad: op.count_include_pad,
    };
}

fn apply<O: Operator>(b: &mut Builder, op: O, inputs: &[ValueId]) -> Result<ValueId> {
    if O::NAME == Identity::NAME { Ok(inputs[0]) } else { b.apply(op, inputs) }
}

fn infer(
    float: &dyn AnyOp,
    inputs: &[&TensorType],
    affines: &[Affine],
    output: Rounding,
) -> Result<Vec<TensorType>> {
    for (ty, &affine) in inputs.iter().zip(affines) {
        // Only arithmetic takes real operands.
        if (inputs.len(), ty.dtype, affine) != (2, DType::F32, Affine::REAL) {
            require_bytes(ty, affine)?;
        }
    }
    let real: Vec<_> = inputs.iter().map(|ty| ty.with_dtype(DType::F32)).collect();
    let results = float.output_types(&real.iter().collect::<Vec<_>>())?;
    Ok(vec![results[0].with_dtype(output.dtype)])
}

fn run(
    float: &dyn AnyOp,
    inputs: &[View],
    affines: &[Affine],
    rounding: Rounding,
    output: &mut ViewMut,
) -> Result<()> {
    let real = inputs.iter().zip(affines).map(|(&x, it)| read(x, it.zero_point, it.scale));
    let real = real.collect::<Result<Vec<_>>>()?;
    let operands: Vec<_> = inputs.iter().zip(&real).map(|(x, real)| (x.ty, &**real)).collect();
    store(&mut compute(float, &operands, output.ty)?, rounding, output);
    Ok(())
}

#[cfg(test)]
mod tests {
    use tenon_ir::Node;

    use super::*;
    use crate::evaluate_node;
    use crate::framework::testing::*;

    fn evaluate<O: Op>(op: O, inputs: &[Tensor]) -> Tensor {
        let node = Node { attrs: op.to_attrs(), ..Node::new(O::NAME, [], []) };
        evaluate_node(&node, inputs).unwrap().remove(0)
    }

    fn rounding(scale: f32, zero_point: i32) -> Rounding {
        Rounding::new(DType::U8, Affine { scale, zero_point })
    }

    #[test]
    fn halves_round_to_even_before_the_zero_point_is_added() {
        let input = Affine { scale: 0.1, zero_point: 0 };
        let op = Requantize { input, output: rounding(0.2, 11) };
        assert_eq!(evaluate(op, &[vector(&[1i8, 3, 5, -1, -3])]), vector(&[11u8, 13, 13, 11, 9]));
    }

    #[test]
    fn an_average_is_rounded_once_at_the_scale_of_the_result() {
        let (input, output) = (Affine { scale: 1., zero_point: 10 }, rounding(0.25, 0));
        let op = QReduceMean { axes: vec![0], keepdims: true, input, output };
        assert_eq!(evaluate(op, &[vector(&[10u8, 11, 11, 11])]), vector(&[3u8]));
    }

    #[test]
    fn decompositions_agree() {
        let (a, b) = (Affine { scale: 0.3, zero_point: 7 }, Affine::REAL);
        let output = Rounding { min: 90, max: 140, ..rounding(0.7, 100) };
        let inputs = [vector(&[-128i8, 0, 30, 127]), varied(&[4])];
        assert_decomposes(QAdd { a, b, output }, &inputs);
        assert_decomposes(QSub { a, b, output: Rounding::REAL }, &inputs);
        assert_decomposes(QMul { a, b, output }, &inputs);
        assert_decomposes(Requantize { input: a, output }, &inputs[..1]);
        assert_decomposes(QSoftmax { axis: 0, input: a, output }, &inputs[..1]);
    }
}
