//! Conversions between floats and 8-bit integers, and arithmetic on quantised tensors.
//!
//! oneDNN computes in f32 whatever it loads, and rounds halves to even and saturates as it stores.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result, ensure, register};

use super::Builder;
use crate::program::{Algorithm, Eltwise, PostOp, Primitive, Real};
use crate::tensor::{Desc, Tensor, sizes};

/// The operators that also compute on u8 and i8.
pub const ON_BYTES: &[&str] = &[
    ops::DequantizeLinear::NAME,
    ops::DynamicQMatMul::NAME,
    ops::DynamicQuantizeLinear::NAME,
    ops::MaxPool::NAME,
    ops::QAdd::NAME,
    ops::QAveragePool::NAME,
    ops::QConv::NAME,
    ops::QMatMul::NAME,
    ops::QReduceMean::NAME,
    ops::QSub::NAME,
    ops::QuantizeLinear::NAME,
    ops::Requantize::NAME,
];

pub const ROUND: PostOp = PostOp::Eltwise(Eltwise::of(Algorithm::ROUND));

register!(
    Builder,
    OpRule::new(quantize),
    OpRule::new(dequantize),
    OpRule::new(quantize_dynamically),
    OpRule::new(requantize),
    OpRule::new(|out, op: &ops::QAdd, node| add(out, op, 1., node)),
    OpRule::new(|out, &ops::QSub { a, b, output }, node| {
        add(out, &ops::QAdd { a, b, output }, -1., node)
    }),
);

/// `factor * x + shift`.
pub fn linear(factor: f32, shift: f32) -> PostOp {
    PostOp::Eltwise(Eltwise::new(Algorithm::LINEAR, factor, shift))
}

/// `min(max(x, low), high)`.
pub fn clip(low: f32, high: f32) -> PostOp {
    PostOp::Eltwise(Eltwise::new(Algorithm::CLIP, low, high))
}

/// The part of a zero point that can be added before rounding. An odd one would turn the halves.
pub fn early_zero_point(output: Rounding) -> f32 {
    if output.zero_point % 2 == 0 { output.zero_point as f32 } else { 0. }
}

/// What is left to do to a result in steps, to which [`early_zero_point`] has been added.
pub fn finishing(output: Rounding) -> Vec<PostOp> {
    let odd = (output.zero_point % 2 != 0).then(|| [ROUND, linear(1., output.zero_point as f32)]);
    let clamp = output.clamps().then(|| clip(output.min as f32, output.max as f32));
    odd.into_iter().flatten().chain(clamp).collect()
}

/// The post-ops that take stored numbers from one quantisation to another.
pub fn rescaling(input: Affine, output: Rounding) -> Vec<PostOp> {
    let centered = (input.zero_point != 0).then(|| linear(1., -input.zero_point as f32));
    let scaled = linear(input.scale / output.scale, early_zero_point(output));
    centered.into_iter().chain([scaled]).chain(finishing(output)).collect()
}

impl Builder {
    /// The same numbers as another type, in the same layout.
    pub fn convert(&mut self, x: &Tensor, dtype: DType) -> Tensor {
        if x.desc.dtype == dtype {
            return x.clone();
        }
        self.call(Primitive::Reorder, vec![x.clone()], x.desc.of(dtype))
    }

    /// Combines each element with one f32 number, applies post-ops, and stores the result as `dtype`.
    /// An operand of theirs is one number too, or lies as `x` does.
    pub fn with_number(
        &mut self,
        (x, algorithm, number): (&Tensor, Algorithm, &Tensor),
        mut post_ops: Vec<PostOp>,
        dtype: DType,
    ) -> Tensor {
        // Before AVX-512, oneDNN has only a slow kernel for bytes beside floats.
        let x = &if self.settings.exact_integers { x.clone() } else { self.convert(x, DType::F32) };
        let flat = |tensor: &Tensor| tensor.view(Desc::plain(&sizes![tensor.desc.elements()]));
        for post_op in &mut post_ops {
            if let PostOp::Binary(_, operand) | PostOp::Residual(_, operand) = post_op {
                *operand = flat(operand);
            }
        }
        let (sources, result) = (vec![flat(x), flat(number)], flat(x).desc.of(dtype));
        self.call_with(Primitive::Binary(algorithm), sources, post_ops, result).view(x.desc.clone())
    }

    /// Takes a zero point off each element, and goes on as [`with_number`](Self::with_number) does.
    pub fn centered(
        &mut self,
        x: &Tensor,
        zero_point: i32,
        post_ops: Vec<PostOp>,
        dtype: DType,
    ) -> Tensor {
        let zero_point = self.numbers(&[zero_point as f32]);
        self.with_number((x, Algorithm::SUB, &zero_point), post_ops, dtype)
    }

    /// `round(x / scale) + zero_point` in the zero point's type, for one scale.
    fn quantize(&mut self, x: &Tensor, scale: &Tensor, zero_point: &Tensor) -> Tensor {
        let shift = PostOp::Binary(Algorithm::ADD, self.convert(zero_point, DType::F32));
        self.with_number((x, Algorithm::DIV, scale), vec![ROUND, shift], zero_point.desc.dtype)
    }
}

/// The tensor, scale and zero point of a conversion. The last two broadcast to the first.
fn operands(out: &mut Builder, node: Node, axis: usize, block_size: usize) -> Result<Vec<Tensor>> {
    ensure!(block_size == 0, "a scale for each block is not implemented");
    let mut operands = out.operands(node)?;
    let trailing = operands[0].rank().saturating_sub(axis + 1);
    for parameter in operands[1..].iter_mut().filter(|parameter| parameter.rank() == 1) {
        *parameter =
            parameter.view(Desc::plain(&[parameter.shape(), &vec![1.into(); trailing]].concat()));
    }
    Ok(operands)
}

fn quantize(out: &mut Builder, op: &ops::QuantizeLinear, node: Node) -> Result<()> {
    let [x, scale, zero_point] = &operands(out, node, op.axis, op.block_size)?[..] else {
        unreachable!("the host checks the number of operands")
    };
    let y = if scale.rank() == 0 {
        out.quantize(x, scale, zero_point)
    } else {
        let quotient = out.binary(Algorithm::DIV, x, scale);
        let steps = out.eltwise(Eltwise::of(Algorithm::ROUND), &quotient);
        let shift = out.convert(zero_point, DType::F32);
        let shifted = out.binary(Algorithm::ADD, &steps, &shift);
        out.convert(&shifted, zero_point.desc.dtype)
    };
    out.set(node.output(0), y);
    Ok(())
}

fn dequantize(out: &mut Builder, op: &ops::DequantizeLinear, node: Node) -> Result<()> {
    let [x, scale, zero_point] = &operands(out, node, op.axis, op.block_size)?[..] else {
        unreachable!("the host checks the number of operands")
    };
    let zero_point = out.convert(zero_point, DType::F32);
    let y = if scale.rank() == 0 {
        let scaling = vec![PostOp::Binary(Algorithm::MUL, scale.clone())];
        out.with_number((x, Algorithm::SUB, &zero_point), scaling, DType::F32)
    } else {
        let stored = out.convert(x, DType::F32);
        let steps = out.binary(Algorithm::SUB, &stored, &zero_point);
        out.binary(Algorithm::MUL, &steps, scale)
    };
    out.set(node.output(0), y);
    Ok(())
}

fn quantize_dynamically(
    out: &mut Builder,
    _: &ops::DynamicQuantizeLinear,
    node: Node,
) -> Result<()> {
    let x = out.get(node.input(0))?;
    let (zero, steps) = (out.numbers(&[0.]), out.numbers(&[255.]));
    let mut limit = |reduction, bound| {
        let mut all = x.view(Desc::plain(&sizes![1, x.desc.elements()]));
        // oneDNN refuses to reduce nothing.
        if x.desc.elements().at_least(2) {
            all = out.call(Primitive::Reduction(reduction), vec![all], Desc::plain(&sizes![1, 1]));
        }
        out.with_number((&all, bound, &zero), Vec::new(), DType::F32)
    };
    let low = limit(Algorithm::REDUCE_MIN, Algorithm::MIN);
    let high = limit(Algorithm::REDUCE_MAX, Algorithm::MAX);
    let divide = vec![PostOp::Binary(Algorithm::DIV, steps)];
    let step = out.with_number((&high, Algorithm::SUB, &low), divide, DType::F32);
    // A comparison gives 1 or 0, so this is the step, or 1 if that is 0.
    let add_step = vec![PostOp::Binary(Algorithm::ADD, step.clone())];
    let scale = out.with_number((&step, Algorithm::EQUAL, &zero), add_step, DType::F32);
    let zero_point =
        out.with_number((&low, Algorithm::DIV, &scale), vec![linear(-1., 0.)], DType::U8);
    let y = out.quantize(&x, &scale, &zero_point);
    out.set(node.output(0), y);
    out.set(node.output(1), scale.view(Desc::plain(&[])));
    out.set(node.output(2), zero_point.view(Desc::plain(&[])));
    Ok(())
}

fn requantize(out: &mut Builder, op: &ops::Requantize, node: Node) -> Result<()> {
    let x = out.get(node.input(0))?;
    let post_ops = rescaling(Affine { zero_point: 0, ..op.input }, op.output);
    let y = out.centered(&x, op.input.zero_point, post_ops, op.output.dtype);
    out.set(node.output(0), y);
    Ok(())
}

/// The post-ops that add `other` to a result in steps of `scale`, and round the sum.
pub fn adding(
    scale: f32,
    (other, affine): (Tensor, Affine),
    sign: f32,
    output: Rounding,
) -> Vec<PostOp> {
    let factor = sign * affine.scale / output.scale;
    let shift = early_zero_point(output) - factor * affine.zero_point as f32;
    let sum = [linear(scale / output.scale, shift), PostOp::Residual(Real(factor), other)];
    sum.into_iter().chain(finishing(output)).collect()
}

fn add(out: &mut Builder, op: &ops::QAdd, sign: f32, node: Node) -> Result<()> {
    let (a, b) = (out.get(node.input(0))?, out.get(node.input(1))?);
    ensure!(a.shape() == b.shape(), "it broadcasts {:?} and {:?}", a.shape(), b.shape());
    let layout = a.desc.layout();
    let post_ops = adding(op.a.scale, (out.arrange(&b, &layout), op.b), sign, op.output);
    let y = out.centered(&a, op.a.zero_point, post_ops, op.output.dtype);
    out.set(node.output(0), y);
    Ok(())
}
