//! Explicit int8: each quantised operator is its float layer between a Dequantize and a Quantize,
//! which the builder fuses into one integer kernel. TensorRT takes only i8 with a zero point of 0
//! and a positive scale.

use tenon_plugin_api::ops::{self, Affine, Rounding};
use tenon_plugin_api::sdk::{Node, Value};
use tenon_plugin_api::{DType, Result, ensure, register};

use super::builder::arguments;
use super::pooling::{check_pooling, window};
use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::{ActivationType, ElementWiseOperation as Binary, GatherMode, ReduceOperation};

register!(
    Builder,
    rule(quantize),
    rule(dequantize),
    rule(convolution),
    rule(matmul),
    rule(average_pool),
    rule(lookup),
    rule(|net, op: &ops::QAdd, node| binary(net, Binary::Sum, [op.a, op.b], op.output, node)),
    rule(|net, op: &ops::QSub, node| binary(net, Binary::Sub, [op.a, op.b], op.output, node)),
    rule(|net, op: &ops::QMul, node| binary(net, Binary::Prod, [op.a, op.b], op.output, node)),
    rule(|net, op: &ops::Requantize, node| unary(net, op.input, op.output, node, |x| x)),
    rule(|net, op: &ops::QSoftmax, node| {
        unary(net, op.input, op.output, node, |x| net.softmax(x, op.axis))
    }),
    rule(|net, op: &ops::QReduceMean, node| {
        let mean = |x| net.reduce(ReduceOperation::Avg, x, &op.axes, op.keepdims);
        unary(net, op.input, op.output, node, mean)
    }),
);

impl Builder {
    /// Applies a layer that moves or picks elements. An i8 operand passes between a Dequantize and
    /// a Quantize of the scale that it was made with, which is how TensorRT keeps it in 8 bits.
    pub fn keeping_scale(&self, x: Value, layer: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        if x.dtype() != DType::I8 {
            return layer(self.as_held(x));
        }
        let stored = self.view(x, DType::I8, &x.sizes());
        let scale = self.scales.borrow().get(&stored).copied().unwrap_or(1.);
        self.quantize(layer(self.dequantize(stored, self.scale(scale), 0)), scale)
    }

    fn scale(&self, scale: f32) -> Tensor {
        self.scalar(scale, Tensor { index: 0, dtype: DType::F32, rank: 0 })
    }

    fn quantize(&self, x: Tensor, scale: f32) -> Tensor {
        let arguments = arguments![x, self.scale(scale), 0usize];
        let y = self.layer("quantize", arguments, Tensor { dtype: DType::I8, ..x });
        self.scales.borrow_mut().insert(y, scale);
        y
    }

    fn dequantize(&self, x: Tensor, scale: Tensor, axis: usize) -> Tensor {
        self.layer("dequantize", arguments![x, scale, axis], Tensor { dtype: DType::F32, ..x })
    }

    /// The real numbers in an operand, ready to broadcast against tensors of this rank.
    fn real(&self, x: Value, affine: Affine, rank: usize) -> Result<Tensor> {
        if x.dtype() == DType::F32 {
            return Ok(self.operand(x, DType::F32, rank));
        }
        require_symmetric(x.dtype(), affine.zero_point)?;
        Ok(self.dequantize(self.operand(x, DType::I8, rank), self.scale(affine.scale), 0))
    }

    fn rounded(&self, mut y: Tensor, output: Rounding) -> Result<Tensor> {
        if output.is_real() {
            return Ok(y);
        }
        require_symmetric(output.dtype, output.zero_point)?;
        let [low, high] = [output.min, output.max].map(|bound| output.affine().real(bound as f32));
        if (output.min, output.max) == (0, i8::MAX.into()) {
            y = self.activation(ActivationType::Relu, y);
        } else if output.clamps() {
            y = self.activation_with(ActivationType::Clip, y, low, high);
        }
        Ok(self.quantize(y, output.scale))
    }
}

fn require_symmetric(dtype: DType, zero_point: i32) -> Result<()> {
    ensure!(
        dtype == DType::I8 && zero_point == 0,
        "TensorRT needs symmetric int8, with a zero point of 0, and this is {dtype} with a zero \
         point of {zero_point}"
    );
    Ok(())
}

/// Fails unless a scale and its zero point are constants of a symmetric quantisation.
fn require_parameters(scale: Value, zero_point: Value) -> Result<()> {
    let constant = scale.is_constant() && zero_point.is_constant();
    ensure!(constant, "TensorRT needs the scale and the zero point to be constants");
    ensure!(scale.dtype() == DType::F32, "the scale is {}, not f32", scale.dtype());
    let positive = scale.to_vec::<f32>()?.iter().all(|&scale| scale > 0.);
    ensure!(positive, "TensorRT needs positive scales, and one here is negative or zero");
    let dtype = zero_point.dtype();
    ensure!(dtype.size() == 1, "TensorRT needs symmetric int8, and this is {dtype}");
    let odd = zero_point.data()?.iter().copied().find(|&byte| byte != 0).unwrap_or(0);
    require_symmetric(dtype, if dtype == DType::I8 { (odd as i8).into() } else { odd.into() })
}

fn quantize(net: &Builder, op: &ops::QuantizeLinear, node: Node) -> Result<Tensor> {
    let (x, scale) = (net.get(node.input(0)), node.input(1));
    ensure!(op.block_size == 0, "a scale for each block is not implemented");
    require_parameters(scale, node.input(2))?;
    if scale.rank() == 0 {
        return Ok(net.quantize(x, scale.to_vec()?[0]));
    }
    let arguments = arguments![x, net.get(scale), op.axis];
    Ok(net.layer("quantize", arguments, Tensor { dtype: DType::I8, ..x }))
}

fn dequantize(net: &Builder, op: &ops::DequantizeLinear, node: Node) -> Result<Tensor> {
    let (x, scale) = (node.input(0), node.input(1));
    ensure!(op.block_size == 0, "a scale for each block is not implemented");
    require_parameters(scale, node.input(2))?;
    Ok(net.dequantize(net.view(x, DType::I8, &x.sizes()), net.get(scale), op.axis))
}

/// A product's real weights, with this rank and their channels along `axis`.
fn weights(net: &Builder, node: Node, rank: usize, axis: usize) -> Result<Tensor> {
    require_parameters(node.input(2), node.input(3))?;
    let (w, scales) = (net.operand(node.input(1), DType::I8, rank), node.input(2).to_vec::<f32>()?);
    let is_uniform = scales.iter().all(|&scale| scale == scales[0]);
    let scale = if is_uniform { net.scale(scales[0]) } else { net.get(node.input(2)) };
    Ok(net.dequantize(w, scale, axis))
}

fn convolution(net: &Builder, op: &ops::QConv, node: Node) -> Result<Tensor> {
    let (shape, bias) = (node.input(1).shape(), node.input(4));
    let x = net.real(node.input(0), op.input, shape.len())?;
    let w = weights(net, node, shape.len(), 0)?;
    ensure!(node.input(1).is_constant() && bias.is_constant(), "the weights are not constant");
    let (bias, window) =
        (net.weights(bias, DType::F32), window(&shape[2..], &op.strides, &op.pads)?);
    let arguments = arguments![x, w, bias, shape[0], window, &op.dilations[..], op.group];
    net.rounded(net.layer("convolution", arguments, x), op.output)
}

fn matmul(net: &Builder, op: &ops::QMatMul, node: Node) -> Result<Tensor> {
    let rank = node.output(0).rank();
    let operands = [net.real(node.input(0), op.input, rank)?, weights(net, node, rank, rank - 1)?];
    let bias = net.operand(node.input(4), DType::F32, rank);
    net.rounded(net.binary(Binary::Sum, net.matmul(operands, [false; 2]), bias), op.output)
}

fn binary(
    net: &Builder,
    operation: Binary,
    [a, b]: [Affine; 2],
    output: Rounding,
    node: Node,
) -> Result<Tensor> {
    let rank = node.output(0).rank();
    let (a, b) = (net.real(node.input(0), a, rank)?, net.real(node.input(1), b, rank)?);
    net.rounded(net.binary(operation, a, b), output)
}

fn unary(
    net: &Builder,
    input: Affine,
    output: Rounding,
    node: Node,
    layer: impl FnOnce(Tensor) -> Tensor,
) -> Result<Tensor> {
    let x = node.input(0);
    net.rounded(layer(net.real(x, input, x.rank())?), output)
}

fn average_pool(net: &Builder, op: &ops::QAveragePool, node: Node) -> Result<Tensor> {
    check_pooling(&op.kernel_shape, &op.dilations, &op.pads)?;
    let window = window(&op.kernel_shape, &op.strides, &op.pads)?;
    let pool = |x| net.layer("average_pool", arguments![x, window, op.count_include_pad], x);
    unary(net, op.input, op.output, node, pool)
}

fn lookup(net: &Builder, _: &ops::Lookup, node: Node) -> Result<Tensor> {
    let (table, indices) = (net.get(node.input(1)), net.wrapped(net.get(node.input(0)), DType::U8));
    let result = Tensor { rank: indices.rank, ..table };
    Ok(net.layer("gather", arguments![GatherMode::Default, table, indices, 0usize], result))
}
