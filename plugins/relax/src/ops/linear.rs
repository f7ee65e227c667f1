//! Matrix products. The schedule wants the right operand's columns next to each other.

use tenon_kit::python::Script;
use tenon_kit::python::rules::{custom, linear, plain};
use tenon_plugin_api::ops::{Gemm, MatMul};
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, Layout, Result, register};

use super::{NUMBERS, WIDE_FLOATS, number};

register!(
    Script,
    linear(WIDE_FLOATS, |script, product, bias| {
        let product = script.expand(product, &Layout::plain(), "op.matmul($0, $1)")?;
        Ok(format!("{product} + {}", script.operand(bias)?))
    }),
    plain(NUMBERS, |_: &MatMul, node| match node.input(0).dtype() {
        DType::F16 => "op.astype(op.matmul($0, $1, \"float32\"), $type)".into(),
        _ => "op.matmul($0, $1)".into(),
    }),
    custom(WIDE_FLOATS, gemm),
);

fn gemm(script: &mut Script, op: &Gemm, node: Node) -> Result<()> {
    let order = |is_transposed| Layout::new(if is_transposed { &[1, 0] } else { &[0, 1] });
    let scaled = |scale| if scale == 1.0 { String::new() } else { format!(" * {}", number(scale)) };
    let a = script.operand_in(node.input(0), &order(op.trans_a))?;
    let b = script.operand_in(node.input(1), &order(op.trans_b))?;
    let mut formula = format!("op.matmul({a}, {b}){}", scaled(op.alpha));
    if node.optional_input(2).is_some() {
        formula += &format!(" + $2{}", scaled(op.beta));
    }
    script.apply(node, &Layout::plain(), &formula)
}
