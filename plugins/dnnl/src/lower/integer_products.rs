//! Quantised convolutions and matrix products, with their rounding and a residual sum fused in.
//!
//! Without VNNI, oneDNN adds pairs of products in 16 bits, which saturates: [255, 255]·[127, 127]
//! comes out wrong. There the same integers are multiplied as f32.

use tenon_plugin_api::abi::PatternNode;
use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::{Group, Node, OpRule, Operand, Pattern, PatternRule};
use tenon_plugin_api::{DType, Operator, Result, ensure, register};

use super::convolution::split_groups;
use super::epilogue::{self, Head};
use super::quantize::{ROUND, adding, clip, early_zero_point, finishing};
use super::window::Sliding;
use super::{Builder, matmul};
use crate::program::{Algorithm, Parameter, PostOp, Primitive};
use crate::tensor::{Desc, Tensor, sizes};

register!(
    Builder,
    OpRule::new(|out, _: &ops::QConv, node| alone(out, node)),
    OpRule::new(|out, _: &ops::QMatMul, node| alone(out, node)),
    PatternRule::new(residual_patterns(), with_residual),
    epilogue::alone::<ops::DynamicQMatMul>(dynamic),
    epilogue::fused("dynamic_matmul", &[ops::DynamicQMatMul::NAME], dynamic),
);

/// A product, and a sum that has it on either side.
fn residual_patterns() -> Vec<Pattern> {
    let node = |ops: &[&str], inputs: &[Operand]| PatternNode {
        ops: ops.iter().map(|&op| op.into()).collect(),
        inputs: inputs.to_vec().into(),
    };
    let pattern = |operands: [Operand; 2]| {
        let product = node(&[ops::QConv::NAME, ops::QMatMul::NAME], &[]);
        let nodes = vec![product, node(&[ops::QAdd::NAME], &operands)];
        Pattern { name: "quantized_residual".into(), nodes: nodes.into() }
    };
    [[Operand::node(0), Operand::ANY], [Operand::ANY, Operand::node(0)]].map(pattern).into()
}

fn quantizations(node: Node) -> Result<(Affine, Rounding)> {
    match node.is::<ops::QConv>() {
        true => node.decode().map(|op: ops::QConv| (op.input, op.output)),
        false => node.decode().map(|op: ops::QMatMul| (op.input, op.output)),
    }
}

fn alone(out: &mut Builder, node: Node) -> Result<()> {
    let (_, output) = quantizations(node)?;
    let mut head = steps(out, node, early_zero_point(output))?;
    head.post_ops.extend(finishing(output));
    store(out, head, node, output.dtype);
    Ok(())
}

/// The product is rounded and clamped as if it were stored, so fusing changes no result.
fn with_residual(out: &mut Builder, group: Group) -> Result<()> {
    let (product, sum) = (group.first(), group.root());
    let (ops::QAdd { a, b, output }, (_, inner)) = (sum.decode()?, quantizations(product)?);
    let (own, other, affine) = match sum.input(0) == product.output(0) {
        true => (a, sum.input(1), b),
        false => (b, sum.input(0), a),
    };
    ensure!(other.sizes() == product.output(0).sizes(), "the sum broadcasts");
    let mut head = steps(out, product, 0.)?;
    if !inner.is_real() {
        let [low, high] = [inner.min, inner.max].map(|bound| (bound - inner.zero_point) as f32);
        head.post_ops.extend([ROUND, clip(low, high)]);
    }
    ensure!(
        own.zero_point == inner.zero_point,
        "the sum reads the product with another zero point"
    );
    let other = out.get(other)?;
    let other = out.reshape(&other, &head.result.shape);
    let other = out.arrange(&other, &head.result.layout());
    head.post_ops.extend(adding(own.scale, (other, affine), 1., output));
    store(out, head, sum, output.dtype);
    Ok(())
}

/// Calls the primitive, whose result is that of `node`.
fn store(
    out: &mut Builder,
    Head { primitive, sources, post_ops, result }: Head,
    node: Node,
    dtype: DType,
) {
    // The fast f32 kernels store only f32.
    let result = if out.settings.exact_integers { result.of(dtype) } else { result };
    let y = out.call_with(primitive, sources, post_ops, result);
    let y = out.convert(&y, dtype);
    let y = out.reshape(&y, &node.output(0).sizes());
    out.set(node.output(0), y);
}

/// Begins a product whose result is in steps of its output's scale, plus `shift`.
fn steps(out: &mut Builder, node: Node, shift: f32) -> Result<Head> {
    let (input, output) = quantizations(node)?;
    let ratio = f64::from(input.scale) / f64::from(output.scale);
    ensure!(node.input(2).is_constant(), "the weights' scale is not a constant");
    let scales = node.input(2).to_vec::<f32>()?.into_iter();
    let scales: Vec<_> = scales.map(|scale| (f64::from(scale) * ratio) as f32).collect();
    ensure!(node.input(4).is_constant(), "the bias is not a constant");
    let bias = node.input(4).to_vec::<f32>()?.into_iter();
    let bias: Vec<_> = bias.map(|bias| bias / output.scale + shift).collect();
    let zero_point = (input.zero_point != 0).then(|| out.numbers(&[input.zero_point as f32]));
    let (scales, bias) = (out.numbers(&scales), out.numbers(&bias));
    sums(out, node, zero_point, &scales, &bias)
}

fn dynamic(out: &mut Builder, node: Node) -> Result<Head> {
    node.decode::<ops::DynamicQMatMul>()?;
    let operands = out.operands(node)?;
    let scales = out.binary(Algorithm::MUL, &operands[2], &operands[5]);
    sums(out, node, Some(operands[6].view(Desc::plain(&sizes![1]))), &scales, &operands[4])
}

/// Begins `sum((x - zero_point) * w) * scales + bias`.
fn sums(
    out: &mut Builder,
    node: Node,
    zero_point: Option<Tensor>,
    scales: &Tensor,
    bias: &Tensor,
) -> Result<Head> {
    let symmetric = node.input(3).is_constant() && node.input(3).data()?.iter().all(|&it| it == 0);
    ensure!(node.input(1).dtype() == DType::I8 && symmetric, "oneDNN needs symmetric i8 weights");
    let (x, w) = (out.get(node.input(0))?, out.get(node.input(1))?);
    let (x, w, zero_point) = if out.settings.exact_integers {
        (x, w, zero_point.map(|zero_point| out.convert(&zero_point, DType::I32)))
    } else {
        let x = match zero_point.map(|zero_point| out.convert(&zero_point, DType::F32)) {
            Some(zero) => out.with_number((&x, Algorithm::SUB, &zero), vec![], DType::F32),
            None => out.convert(&x, DType::F32),
        };
        (x, out.convert(&w, DType::F32), None)
    };
    let (mut head, channels, mask) = begin(out, node, &x, &w)?;
    let is_convolution = matches!(head.primitive, Primitive::Convolution(_));
    // oneDNN's f32 convolutions take no scales.
    if is_convolution && !out.settings.exact_integers {
        head.post_ops.push(PostOp::Binary(Algorithm::MUL, scales.view(channels.clone())));
        head.post_ops.push(PostOp::Binary(Algorithm::ADD, bias.view(channels)));
        return Ok(head);
    }
    head.sources.push(if is_convolution { bias.clone() } else { bias.view(channels) });
    head.post_ops.push(PostOp::Parameter(Parameter::WeightScales { mask }, scales.clone()));
    head.post_ops.extend(zero_point.map(|it| PostOp::Parameter(Parameter::ZeroPoint, it)));
    Ok(head)
}

/// The bare product, how a number for each channel broadcasts to its result, and which axes of the
/// weights the channels lie along, as bits.
fn begin(out: &mut Builder, node: Node, x: &Tensor, w: &Tensor) -> Result<(Head, Desc, i32)> {
    let along = |head: &Head, axis: usize| {
        let mut shape = vec![1.into(); head.result.rank()];
        shape[axis] = head.result.shape[axis].clone();
        Desc::new(&shape, &head.result.layout())
    };
    if !node.is::<ops::QConv>() {
        let mut head = matmul::product(out, x, w, &node.output(0).sizes());
        // A converted constant is folded later, so the builder does not know it for one yet.
        if node.input(1).is_constant() && w.rank() == 2 {
            head.primitive = Primitive::Linear;
        }
        let axis = head.result.rank() - 1;
        let channels = along(&head, axis);
        return Ok((head, channels, 1 << axis));
    }
    let ops::QConv { strides, dilations, pads, group, .. } = &node.decode()?;
    let window = Sliding { kernel: &w.shape()[2..], strides, dilations, pads }.over_input(node)?;
    let head = Head {
        primitive: Primitive::Convolution(window),
        sources: vec![out.channels_last(x), split_groups(out, w, *group)],
        post_ops: Vec::new(),
        result: Desc::channels_last(&node.output(0).sizes()),
    };
    let channels = along(&head, 1);
    Ok((head, channels, if *group == 1 { 0b1 } else { 0b11 }))
}
