//! Matrix products, and the linear layer.

use tenon_plugin_api::sdk::{Chain, Group, Node, Operand, PatternRule};
use tenon_plugin_api::{Operator, Result, ensure, ops, register};

use super::{Builder, rule};
use crate::network::Tensor;
use crate::nvinfer::ElementWiseOperation as Binary;

register!(
    Builder,
    rule(|net, _: &ops::MatMul, node| Ok(product(net, node, [false; 2]))),
    rule(gemm),
    PatternRule::new(
        Chain::new("linear", &[ops::MatMul::NAME])
            .then(&[ops::Add::NAME], &[Operand::CONSTANT])
            .patterns(),
        linear,
    ),
);

fn product(net: &Builder, node: Node, transposed: [bool; 2]) -> Tensor {
    let (dtype, rank) = (net.product_type(node), node.output(0).rank());
    net.matmul([0, 1].map(|index| net.operand(node.input(index), dtype, rank)), transposed)
}

fn gemm(net: &Builder, op: &ops::Gemm, node: Node) -> Result<Tensor> {
    let y = net.scaled(product(net, node, [op.trans_a, op.trans_b]), op.alpha);
    Ok(match node.optional_input(2).filter(|_| op.beta != 0.0) {
        Some(c) => net.binary(Binary::Sum, y, net.scaled(net.operand(c, y.dtype, 2), op.beta)),
        None => y,
    })
}

/// A product and its bias in one type, with no cast between them to keep TensorRT from fusing.
fn linear(net: &mut Builder, group: Group) -> Result<()> {
    let (matmul, add) = (group.first(), group.root());
    matmul.decode::<ops::MatMul>()?;
    add.decode::<ops::Add>()?;
    ensure!(matmul.input(1).is_constant(), "the weights are not constant");
    let bias = add.input(usize::from(group.computes(add.input(0))));
    let columns = matmul.input(1).shape().last();
    let is_row = bias.shape().last() == columns && Some(&bias.elements()) == columns;
    let is_bias = is_row && add.output(0).sizes() == matmul.output(0).sizes();
    ensure!(is_bias, "{:?} is not a bias for each column", bias.shape());
    let y = product(net, matmul, [false; 2]);
    net.set(add.output(0), net.binary(Binary::Sum, y, net.operand(bias, y.dtype, y.rank)));
    Ok(())
}
