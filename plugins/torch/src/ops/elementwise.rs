//! Operators on single elements.

use tenon_kit::python::rules::{arithmetic, elementwise, map};
use tenon_kit::python::{Script, type_name};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::{DType, register};

use super::{ALL, FLOATS, INTEGERS, NUMBERS, NUMBERS_AND_BOOL};

register!(
    Script,
    map::<Abs>(NUMBERS, "torch.abs($0)"),
    map::<Neg>(NUMBERS, "-$0"),
    elementwise(NUMBERS, |_: &Sign, node| match node.input(0).dtype().is_float() {
        true => "torch.where($0.isnan(), $0, torch.sign($0))".into(),
        false => "torch.sign($0)".into(),
    }),
    map::<Floor>(FLOATS, "torch.floor($0)"),
    map::<Ceil>(FLOATS, "torch.ceil($0)"),
    map::<Round>(FLOATS, "torch.round($0)"),
    map::<Exp>(FLOATS, "torch.exp($0)"),
    map::<Expm1>(FLOATS, "torch.expm1($0)"),
    map::<Log>(FLOATS, "torch.log($0)"),
    map::<Log1p>(FLOATS, "torch.log1p($0)"),
    map::<Sqrt>(FLOATS, "torch.sqrt($0)"),
    map::<Reciprocal>(FLOATS, "torch.reciprocal($0)"),
    map::<Erf>(FLOATS, "torch.erf($0)"),
    map::<Sin>(FLOATS, "torch.sin($0)"),
    map::<Cos>(FLOATS, "torch.cos($0)"),
    map::<Tan>(FLOATS, "torch.tan($0)"),
    map::<Asin>(FLOATS, "torch.asin($0)"),
    map::<Acos>(FLOATS, "torch.acos($0)"),
    map::<Atan>(FLOATS, "torch.atan($0)"),
    map::<Sinh>(FLOATS, "torch.sinh($0)"),
    map::<Cosh>(FLOATS, "torch.cosh($0)"),
    map::<Tanh>(FLOATS, "torch.tanh($0)"),
    map::<Asinh>(FLOATS, "torch.asinh($0)"),
    map::<Acosh>(FLOATS, "torch.acosh($0)"),
    map::<Atanh>(FLOATS, "torch.atanh($0)"),
    map::<IsNaN>(FLOATS, "torch.isnan($0)"),
    map::<Not>(ALL, "~$0"),
    map::<BitwiseNot>(INTEGERS, "~$0"),
    elementwise(ALL, |op: &Cast, _| format!("$0.to(torch.{})", type_name(op.to))),
    elementwise(ALL, |op: &BitCast, _| match op.to {
        DType::BOOL => "$0 != 0".into(),
        to => format!("$0.view(torch.{})", type_name(to)),
    }),
);

register!(
    Script,
    arithmetic::<Add>(NUMBERS, |_, _| "$0 + $1"),
    arithmetic::<Sub>(NUMBERS, |_, _| "$0 - $1"),
    arithmetic::<Mul>(NUMBERS, |_, _| "$0 * $1"),
    arithmetic::<Div>(NUMBERS, |_, node| match node.input(0).dtype().is_float() {
        true => "$0 / $1",
        false => "torch.div($0, $1, rounding_mode=\"trunc\")",
    }),
    // With a number for its exponent, `pow` takes short cuts that differ at infinity.
    map::<Pow>(NUMBERS, "torch.pow($0, $1)"),
    elementwise(NUMBERS, |op: &Mod, _| {
        format!("torch.{}($0, $1)", if op.fmod { "fmod" } else { "remainder" })
    }),
    map::<Min>(NUMBERS, "torch.minimum($0, $1)"),
    map::<Max>(NUMBERS, "torch.maximum($0, $1)"),
    map::<Equal>(ALL, "torch.eq($0, $1)"),
    arithmetic::<Less>(NUMBERS, |_, _| "$0 < $1"),
    arithmetic::<LessOrEqual>(NUMBERS, |_, _| "$0 <= $1"),
    arithmetic::<Greater>(NUMBERS, |_, _| "$0 > $1"),
    arithmetic::<GreaterOrEqual>(NUMBERS, |_, _| "$0 >= $1"),
    map::<And>(ALL, "$0 & $1"),
    map::<Or>(ALL, "$0 | $1"),
    map::<Xor>(ALL, "$0 ^ $1"),
    map::<BitwiseAnd>(INTEGERS, "$0 & $1"),
    map::<BitwiseOr>(INTEGERS, "$0 | $1"),
    map::<BitwiseXor>(INTEGERS, "$0 ^ $1"),
    elementwise(INTEGERS, |op: &BitShift, _| match op.direction {
        ShiftDirection::Left => "$0 << $1".into(),
        ShiftDirection::Right => "$0 >> $1".into(),
    }),
    map::<Where>(ALL, "torch.where($0, $1, $2)")
        .check(|_, node| NUMBERS_AND_BOOL.require(node.output(0))),
);
