//! Operators on single elements.

use tenon_kit::python::rules::{elementwise, map};
use tenon_kit::python::{Script, Types, type_name};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::sdk::Node;
use tenon_plugin_api::{DType, ensure, register};

use super::{ALL, FLOATS, INTEGERS, NUMBERS};

register!(
    Script,
    map::<Abs>(NUMBERS, "op.abs($0)"),
    map::<Neg>(Types(&[Types::FLOAT, Types::SIGNED]), "op.negative($0)"),
    elementwise(NUMBERS, |_: &Sign, node| match node.input(0).dtype().is_unsigned() {
        true => "op.minimum($0, relax.const(1, $type))".into(),
        false => by_kind(node, "op.where(op.isnan($0), $0, op.sign($0))", "op.sign($0)"),
    }),
    map::<Floor>(FLOATS, "op.floor($0)"),
    map::<Ceil>(FLOATS, "op.ceil($0)"),
    map::<Round>(FLOATS, "libm(\"nearbyint\", $0)"),
    map::<Exp>(FLOATS, "op.exp($0)"),
    map::<Expm1>(FLOATS, "libm(\"expm1\", $0)"),
    map::<Log>(FLOATS, "op.log($0)"),
    map::<Log1p>(FLOATS, "libm(\"log1p\", $0)"),
    map::<Sqrt>(FLOATS, "op.sqrt($0)"),
    map::<Erf>(FLOATS, "op.erf($0)"),
    map::<Sin>(FLOATS, "op.sin($0)"),
    map::<Cos>(FLOATS, "op.cos($0)"),
    map::<Tan>(FLOATS, "libm(\"tan\", $0)"),
    map::<Asin>(FLOATS, "libm(\"asin\", $0)"),
    map::<Acos>(FLOATS, "libm(\"acos\", $0)"),
    map::<Atan>(FLOATS, "libm(\"atan\", $0)"),
    map::<Sinh>(FLOATS, "libm(\"sinh\", $0)"),
    map::<Cosh>(FLOATS, "libm(\"cosh\", $0)"),
    map::<Tanh>(FLOATS, "libm(\"tanh\", $0)"),
    map::<Asinh>(FLOATS, "libm(\"asinh\", $0)"),
    map::<Acosh>(FLOATS, "libm(\"acosh\", $0)"),
    map::<Atanh>(FLOATS, "libm(\"atanh\", $0)"),
    map::<IsNaN>(FLOATS, "op.isnan($0)"),
    // TVM would turn `not a < b` into `a >= b`, which differs for NaN.
    map::<Not>(ALL, "op.logical_xor($0, relax.const(True))"),
    elementwise(ALL, |op: &BitCast, node| {
        match [node.input(0).dtype(), op.to].contains(&DType::BOOL) {
            true => format!("op.astype($0, \"{}\")", type_name(op.to)),
            false => {
                format!("elementwise(lambda x: tirx.reinterpret(\"{}\", x), $0)", type_name(op.to))
            }
        }
    }),
    map::<BitwiseNot>(INTEGERS, "op.bitwise_not($0)"),
    elementwise(ALL, |op: &Cast, node| match op.to == DType::BOOL {
        // TVM's own cast makes NaN false.
        true if node.input(0).dtype().is_float() =>
            "op.logical_or(op.astype($0, \"bool\"), op.isnan($0))".into(),
        _ => format!("op.astype($0, \"{}\")", type_name(op.to)),
    }),
);

register!(
    Script,
    map::<Add>(NUMBERS, "op.add($0, $1)"),
    map::<Sub>(NUMBERS, "op.subtract($0, $1)"),
    map::<Mul>(NUMBERS, "op.multiply($0, $1)"),
    elementwise(NUMBERS, |_: &Div, node| {
        by_kind(node, "op.divide($0, $1)", "op.divide($0, divisor($1, $node))")
    }),
    map::<Pow>(FLOATS, "op.power($0, $1)"),
    elementwise(NUMBERS, |op: &Mod, node| match op.fmod {
        true => by_kind(node, "libm(\"fmod\", $0, $1)", "op.mod($0, divisor($1, $node))"),
        false => "op.floor_mod($0, divisor($1, $node))".into(),
    })
    .check(|op, node| {
        ensure!(op.fmod || node.input(0).dtype().is_integer(), "floats need `fmod`");
        Ok(())
    }),
    elementwise(NUMBERS, |_: &Min, node| by_kind(node, "minimum($0, $1)", "op.minimum($0, $1)")),
    elementwise(NUMBERS, |_: &Max, node| by_kind(node, "maximum($0, $1)", "op.maximum($0, $1)")),
    elementwise(ALL, |_: &Equal, node| match node.input(0).dtype() {
        // TVM would compare these as floats, which LLVM refuses.
        DType::BOOL => "op.logical_xor(op.logical_xor($0, $1), relax.const(True))".into(),
        _ => "op.equal($0, $1)".into(),
    }),
    map::<Less>(NUMBERS, "op.less($0, $1)"),
    map::<LessOrEqual>(NUMBERS, "op.less_equal($0, $1)"),
    map::<Greater>(NUMBERS, "op.greater($0, $1)"),
    map::<GreaterOrEqual>(NUMBERS, "op.greater_equal($0, $1)"),
    map::<And>(ALL, "op.logical_and($0, $1)"),
    map::<Or>(ALL, "op.logical_or($0, $1)"),
    map::<Xor>(ALL, "op.logical_xor($0, $1)"),
    map::<BitwiseAnd>(INTEGERS, "op.bitwise_and($0, $1)"),
    map::<BitwiseOr>(INTEGERS, "op.bitwise_or($0, $1)"),
    map::<BitwiseXor>(INTEGERS, "op.bitwise_xor($0, $1)"),
    elementwise(INTEGERS, |op: &BitShift, _| match op.direction {
        ShiftDirection::Left => "shift($0, $1, left=True)".into(),
        ShiftDirection::Right => "shift($0, $1, left=False)".into(),
    }),
    map::<Where>(ALL, "op.where($0, $1, $2)"),
);

fn by_kind(node: Node, for_floats: &str, for_integers: &str) -> String {
    if node.input(0).dtype().is_float() { for_floats } else { for_integers }.into()
}
