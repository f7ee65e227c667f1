//! Matrix products.

use tenon_kit::python::rules::{linear, plain};
use tenon_kit::python::{Script, Types, literal};
use tenon_plugin_api::ops::{Det, Gemm, MatMul};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, register};

use super::FLOATS;

const MULTIPLIED: Types = Types(&[Types::FLOAT, &[DType::I32, DType::I64]]);

register!(
    Script,
    // Grappler fuses a product with `bias_add`, but not with `+`.
    linear(FLOATS, |script, product, bias| {
        let product = script.expand(product, &Layout::plain(), "tf.matmul($0, $1)")?;
        Ok(format!("tf.nn.bias_add({product}, {})", script.operand(bias)?))
    }),
    plain::<MatMul>(MULTIPLIED, |_, _| "tf.matmul($0, $1)".into()),
    plain(FLOATS, gemm),
    plain::<Det>(Types::WIDE_FLOATS, |_, _| "tf.linalg.det($0)".into()),
);

fn gemm(op: &Gemm, node: Node) -> String {
    let scaled = |scale: f32| if scale == 1.0 { String::new() } else { literal(&scale) + " * " };
    // With `transpose_a`, the fused kernel fails on any addend but a vector.
    let a = if op.trans_a { "tf.transpose($0)" } else { "$0" };
    let b = if op.trans_b { ", transpose_b=True" } else { "" };
    let product = format!("{}tf.matmul({a}, $1{b})", scaled(op.alpha));
    match node.optional_input(2) {
        Some(_) => format!("{product} + {}$2", scaled(op.beta)),
        None => product,
    }
}
