//! Gemm: a scaled matrix product with a bias.

use super::matmul::{matmul, product_work, transpose_if};
use super::product::{Matrix, add_product, add_scaled};
use crate::framework::prelude::*;
use crate::quantization::weights::Weights;

impl Op for Gemm {
    const ARITY: std::ops::RangeInclusive<usize> = 2..=3;
    const KIND: Kind = Kind::Anchor;

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let dtype = shape::same_float(inputs)?;
        let (a, b) = (inputs[0], inputs[1]);
        ensure!(a.rank() == 2 && b.rank() == 2, "operands {a} and {b} must be matrices");
        let ([m, k], [depth, n]) = (sides(&a.shape, self.trans_a), sides(&b.shape, self.trans_b));
        ensure!(k == depth, "a {m}x{k} matrix cannot be multiplied by a {depth}x{n} one");
        if let Some(c) = inputs.get(2) {
            shape::require_broadcast("C", &c.shape, &[m, n])?;
        }
        Ok(vec![TensorType::new(dtype, [m, n])])
    }

    fn shapes(&self, _: &Node, inputs: &[Shape]) -> Option<Vec<Shape>> {
        let [rows, width] = sides(&inputs[0], self.trans_a);
        let [depth, columns] = sides(&inputs[1], self.trans_b);
        let shape = vec![rows, columns];
        let fits = |addend: &Shape| shape::require_broadcast_sizes("C", addend, &shape).is_ok();
        (width.equals(depth) && inputs.get(2).is_none_or(fits)).then(|| vec![shape.clone()])
    }

    fn run(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_float!(inputs[0].dtype, F => gemm::<F>(self, inputs, &mut outputs[0]))
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<Vec<ValueId>>> {
        Ok(Some(vec![spell_out(self, b, inputs)?]))
    }

    fn products(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> u64 {
        product_work(outputs[0], sides(&inputs[0].shape, self.trans_a)[1])
    }
}

core_ops!(Gemm);

/// The rows and columns of a matrix as it is used.
fn sides<T: Clone>(shape: &[T], transposed: bool) -> [T; 2] {
    [transposed, !transposed].map(|second| shape[usize::from(second)].clone())
}

fn gemm<F: Float>(op: &Gemm, inputs: &[View], output: &mut ViewMut) -> Result<()> {
    let data = [inputs[0].numbers::<F>()?, inputs[1].numbers::<F>()?];
    let [a, b] = [(0, op.trans_a), (1, op.trans_b)].map(|(i, transposed)| {
        let stored = Matrix::new(&data[i], inputs[i].shape[0], inputs[i].shape[1]);
        if transposed { stored.transposed() } else { stored }
    });
    let (n, alpha, beta) = (output.shape[1], F::of(op.alpha.into()), F::of(op.beta.into()));
    output.write(|y: &mut [F]| {
        y.fill(F::zero());
        add_product(a, b, y, n)?;
        y.iter_mut().for_each(|y| *y *= alpha);
        let Some(c) = inputs.get(2).filter(|_| op.beta != 0.) else { return Ok(()) };
        let (strides, c) = (shape::broadcast_strides(&c.shape, 2), c.numbers::<F>()?);
        for (i, y) in y.chunks_exact_mut(n).enumerate() {
            let c = &c[i * strides[0] as usize..];
            match strides[1] {
                0 => y.iter_mut().for_each(|y| *y += beta * c[0]),
                _ => add_scaled(y, beta, c),
            }
        }
        Ok(())
    })
}

/// Gemm in simpler operators. It also takes integers, and an `a` of any rank.
fn spell_out(op: &Gemm, b: &mut Builder, inputs: &[ValueId]) -> Result<ValueId> {
    let dtype = b.dtype(inputs[0]);
    let fractional = dtype.is_integer() && (op.alpha.fract() != 0. || op.beta.fract() != 0.);
    let scale = |b: &mut Builder, x, factor: f32| {
        let x = if fractional { b.cast(x, DType::F64)? } else { x };
        if factor == 1. { Ok(x) } else { b.with_scalar(Mul, x, factor) }
    };
    let left = transpose_if(b, inputs[0], op.trans_a)?;
    let right = transpose_if(b, inputs[1], op.trans_b)?;
    let product = matmul(b, left, right)?;
    let mut y = scale(b, product, op.alpha)?;
    if let Some(&c) = inputs.get(2).filter(|_| op.beta != 0.) {
        shape::require_broadcast_sizes("C", &b.sizes(c), &b.sizes(y))?;
        let c = scale(b, c, op.beta)?;
        y = b.apply(Add, &[y, c])?;
    }
    b.cast(y, dtype)
}

fn lower(cx: &mut Lowering) -> Result<ValueId> {
    if cx.opset < 7 {
        cx.ignore_attr("broadcast");
    }
    let mut op = Gemm {
        alpha: cx.attr("alpha", 1.)?,
        beta: cx.attr("beta", 1.)?,
        trans_a: cx.attr("transA", 0i64)? != 0,
        trans_b: cx.attr("transB", 0i64)? != 0,
    };
    let mut inputs = vec![cx.input(0)?, cx.input(1)?];
    match cx.optional(2)? {
        Some(c) if op.beta != 0. => inputs.push(c),
        _ => op.beta = 1.,
    }
    let (a, b) = (cx.hint(inputs[0]), cx.hint(inputs[1]));
    let any_rank = cx.opset >= 29;
    ensure!(b.rank() == 2 && (a.rank() == 2 || any_rank), "operands {a} and {b} must be matrices");
    if a.rank() == 2 && a.dtype.is_float() {
        return cx.apply(op, &inputs);
    }
    spell_out(&op, cx, &inputs)
}

onnx_ops!("Gemm" => lower; learns 1..3);

fn quantized(op: Gemm, cx: &mut Rewriting) -> Result<Vec<Quantized>> {
    let mut matrix = |index, transposed| {
        let Quantized { value, mut ty } = cx.operand(index);
        ty.axis = ty.axis.map(|axis| if transposed { 1 - axis } else { axis });
        cx.transpose(value, if transposed { [1, 0] } else { [0, 1] })
            .map(|value| Quantized { value, ty })
    };
    let (x, mut w) = (matrix(0, op.trans_a)?, matrix(1, op.trans_b)?);
    if op.alpha != 1. {
        w.ty = w.ty.scaled(op.alpha.into()).ok_or_else(|| error!("alpha is {}", op.alpha))?;
    }
    let c = cx.real_operand(2)?.filter(|_| op.beta != 0.);
    let c = c.map(|c| cx.with_scalar(Mul, c, op.beta)).transpose()?;
    let mut weights = Weights { channels: cx.result_channels(), w, axis: 1, bias: None };
    match c.map(|c| (c, cx.shape(c))) {
        Some((c, shape)) if shape.len() == 2 && shape[0] > 1 => {
            let product = QMatMul { input: Rewriting::bytes(&x)?, output: Rounding::REAL };
            let operands = [&[x.value], &weights.operands(cx)?[..]].concat();
            let terms = [cx.apply(product, &operands)?, c];
            return cx.rounded(|output| QAdd { a: Affine::REAL, b: Affine::REAL, output }, &terms);
        }
        Some((c, shape)) => weights.bias = Some(cx.reshape(c, [shape.iter().product()])?),
        None => {}
    }
    weights.apply(cx, &x, |input, output| QMatMul { input, output })
}

quant_rules!(Sums: Gemm => quantized);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::testing::*;

    #[test]
    fn integers_are_scaled_before_the_fraction_is_dropped() {
        let inputs = [tensor(&[1, 2], &[1, 2]), tensor(&[1, 2], &[3, 4]), tensor(&[], &[1])];
        let attrs = Attrs::new().with("transB", true).with("alpha", 0.5f32).with("beta", 0.5f32);
        assert_eq!(onnx("Gemm", 13, attrs, &inputs), Ok(tensor(&[1, 1], &[6])));
    }

    #[test]
    fn a_beta_of_zero_hides_c() {
        let inputs = [2f32, 3., f32::NAN].map(|x| tensor(&[1, 1], &[x]));
        let y = onnx("Gemm", 13, Attrs::new().with("beta", 0f32), &inputs);
        assert_eq!(y, Ok(tensor(&[1, 1], &[6f32])));
    }

    #[test]
    fn the_decomposition_agrees_for_every_bias() {
        for c in [&[][..], &[5, 1], &[2], &[5, 2]] {
            let op = Gemm { alpha: 0.5, beta: -2., trans_a: true, trans_b: true };
            assert_decomposes(op, &[varied(&[3, 5]), varied(&[2, 3]), varied(c)]);
        }
    }
}
