//! Conversions and elementwise operators of 8-bit tensors. They compute in f32, inside one loop.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Layout, Result, ensure, error, register};

use super::{Builder, rule};
use crate::kernels::epilogue::Addend;
use crate::kernels::function::{Binary, Function};
use crate::kernels::quantize::{Lookup, QuantizeToRange, Ranges};
use crate::tensor::Tensor;

impl Builder {
    /// The real numbers that a u8, i8 or f32 tensor stands for.
    pub fn dequantize(&mut self, x: &Tensor, affine: Affine) -> Tensor {
        if x.dtype == DType::F32 {
            return x.clone();
        }
        self.pointwise(
            Function::Dequantize { affine, signed: x.dtype == DType::I8 },
            &[x],
            DType::F32,
        )
    }

    pub fn quantize(&mut self, x: &Tensor, rounding: Rounding) -> Tensor {
        if rounding.is_real() {
            return x.clone();
        }
        self.pointwise(Function::Quantize(rounding), &[x], rounding.dtype)
    }

    /// The elements of a constant of u8 or i8.
    pub fn small_integers(&self, x: &Tensor) -> Option<Vec<i32>> {
        match x.dtype {
            DType::I8 => Some(self.elements::<i8>(x)?.into_iter().map(i32::from).collect()),
            _ => Some(self.elements::<u8>(x)?.into_iter().map(i32::from).collect()),
        }
    }
}

/// The scale and the zero point that follow a conversion's tensor.
fn whole_tensor(builder: &Builder, operands: &[Tensor]) -> Result<Affine> {
    ensure!(operands[1].elements() == 1, "only one scale for the whole tensor is supported");
    let known = builder.elements::<f32>(&operands[1]).zip(builder.small_integers(&operands[2]));
    let (scale, zero_point) =
        known.ok_or_else(|| error!("needs a constant f32 scale and 8-bit zero point"))?;
    Ok(Affine { scale: scale[0], zero_point: zero_point[0] })
}

fn quantize(
    builder: &mut Builder,
    _: &ops::QuantizeLinear,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let dtype = node.input(0).dtype();
    ensure!(dtype == DType::F32, "{dtype} is not supported");
    let rounding = Rounding::new(operands[2].dtype, whole_tensor(builder, operands)?);
    Ok(builder.quantize(&operands[0], rounding))
}

fn quantize_to_range(
    builder: &mut Builder,
    _: &ops::DynamicQuantizeLinear,
    node: Node,
) -> Result<()> {
    let x = builder.begin(node)?.remove(0);
    ensure!(x.dtype == DType::F32, "{} is not supported", x.dtype);
    let (layout, elements) = (x.layout(), x.elements());
    let (x, ranges) = (
        builder.dense(&x, &layout),
        Ranges { elements, tasks: builder.machine.tasks(elements / 2) },
    );
    let found = builder.allocate(DType::F32, &[ranges.tasks, 2], &Layout::plain());
    let found = builder.produce(ranges, std::slice::from_ref(&x), found);
    let stored = builder.allocate(DType::U8, &x.shape, &layout);
    let [scale, zero_point] =
        [DType::F32, DType::U8].map(|dtype| builder.allocate(dtype, &[], &Layout::plain()));
    let results = [stored, scale, zero_point];
    builder.push(QuantizeToRange(ranges), &[x, found], &results);
    node.outputs().zip(results).for_each(|(value, tensor)| builder.define(value, tensor));
    Ok(())
}

fn combine(
    builder: &mut Builder,
    function: Binary,
    operands: &[Tensor],
    affines: [Affine; 2],
    output: Rounding,
) -> Result<Tensor> {
    let [a, b] = [0, 1].map(|index| builder.dequantize(&operands[index], affines[index]));
    let real = builder.binary(function, &a, &b);
    Ok(builder.quantize(&real, output))
}

/// Adds in the epilogue that makes one of the operands, if there is one.
fn add(builder: &mut Builder, op: &ops::QAdd, operands: &[Tensor], _: Node) -> Result<Tensor> {
    let (affines, output) = ([op.a, op.b], op.output);
    for (own, other) in [(0, 1), (1, 0)] {
        let (x, addend) = (&operands[own], &operands[other]);
        let is_real = x.dtype == DType::F32;
        let fits = (is_real || x.dtype == output.dtype) && !output.is_real();
        if !fits || addend.dtype == DType::F32 || !x.is_laid_out_as(addend) {
            continue;
        }
        let factors = [own, other].map(|index| affines[index].scale / output.scale);
        let zeros = factors[0] * affines[own].zero_point as f32
            + factors[1] * affines[other].zero_point as f32;
        let fused =
            builder.retyped_in_epilogue(x, Some(addend), output.dtype, |epilogue, input| {
                let addend = Addend {
                    input,
                    signed: addend.dtype == DType::I8,
                    rounds_first: !is_real,
                    factors,
                    bias: output.zero_point as f32 - zeros,
                    bounds: [output.min as f32, output.max as f32],
                };
                if is_real { epilogue.add_and_round(addend) } else { epilogue.add_rounded(addend) }
            });
        if let Some(sum) = fused {
            return Ok(sum);
        }
    }
    combine(builder, Binary::Add, operands, affines, output)
}

fn mean(
    builder: &mut Builder,
    op: &ops::QReduceMean,
    operands: &[Tensor],
    node: Node,
) -> Result<Tensor> {
    let real = builder.dequantize(&operands[0], op.input);
    let mean = builder.reduce(&real, &op.axes, Binary::Add, true);
    let stored = builder.quantize(&mean, op.output);
    Ok(builder.reshape(&stored, node.output(0).shape()))
}

fn look_up(builder: &mut Builder, _: &ops::Lookup, operands: &[Tensor], _: Node) -> Result<Tensor> {
    let (layout, dtype) = (operands[0].layout(), operands[1].dtype);
    ensure!([1, 4].contains(&dtype.size()), "a table of {dtype} is not supported");
    let reads =
        [builder.dense(&operands[0], &layout), builder.dense(&operands[1], &Layout::plain())];
    let result = builder.allocate(dtype, &reads[0].shape, &layout);
    let elements = result.elements();
    let kernel = Lookup { elements, element: dtype.size(), tasks: builder.machine.tasks(elements) };
    Ok(builder.produce(kernel, &reads, result))
}

register!(
    Builder,
    rule(quantize),
    rule(|builder, _: &ops::DequantizeLinear, x, _| {
        let affine = whole_tensor(builder, x)?;
        Ok(builder.dequantize(&x[0], affine))
    }),
    OpRule::new(quantize_to_range),
    rule(add),
    rule(|builder, op: &ops::QSub, x, _| combine(builder, Binary::Sub, x, [op.a, op.b], op.output)),
    rule(|builder, op: &ops::QMul, x, _| combine(builder, Binary::Mul, x, [op.a, op.b], op.output)),
    rule(|builder, op: &ops::Requantize, x, _| {
        let real = builder.dequantize(&x[0], op.input);
        Ok(builder.quantize(&real, op.output))
    }),
    rule(mean),
    rule(look_up),
);
