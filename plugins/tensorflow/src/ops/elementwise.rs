//! Operators on single elements.

use tenon_kit::python::rules::{arithmetic, elementwise, map};
use tenon_kit::python::{Script, type_name};
use tenon_plugin_api::ops::*;
use tenon_plugin_api::{DType, register};

use super::{ALL, FLOATS, INTEGERS, NUMBERS, SIGNED, WIDE};

register!(
    Script,
    map::<Abs>(SIGNED, "tf.abs($0)"),
    map::<Neg>(SIGNED, "-$0"),
    map::<Sign>(SIGNED, "tf.sign($0)"),
    map::<Floor>(FLOATS, "tf.floor($0)"),
    map::<Ceil>(FLOATS, "tf.math.ceil($0)"),
    map::<Round>(FLOATS, "tf.round($0)"),
    map::<Exp>(FLOATS, "tf.exp($0)"),
    map::<Expm1>(FLOATS, "tf.math.expm1($0)"),
    map::<Log>(FLOATS, "tf.math.log($0)"),
    map::<Log1p>(FLOATS, "tf.math.log1p($0)"),
    map::<Sqrt>(FLOATS, "tf.sqrt($0)"),
    map::<Reciprocal>(FLOATS, "tf.math.reciprocal($0)"),
    // The f64 kernel gives NaN at infinity.
    elementwise(FLOATS, |_: &Erf, node| match node.input(0).dtype() {
        DType::F64 => "tf.math.erf(tf.clip_by_value($0, -30, 30))".into(),
        _ => "tf.math.erf($0)".into(),
    }),
    map::<Sin>(FLOATS, "tf.sin($0)"),
    map::<Cos>(FLOATS, "tf.cos($0)"),
    map::<Tan>(FLOATS, "tf.tan($0)"),
    map::<Asin>(FLOATS, "tf.asin($0)"),
    map::<Acos>(FLOATS, "tf.acos($0)"),
    map::<Atan>(FLOATS, "tf.atan($0)"),
    map::<Sinh>(FLOATS, "tf.sinh($0)"),
    map::<Cosh>(FLOATS, "tf.cosh($0)"),
    map::<Tanh>(FLOATS, "tf.tanh($0)"),
    map::<Asinh>(FLOATS, "tf.asinh($0)"),
    map::<Acosh>(FLOATS, "tf.acosh($0)"),
    map::<Atanh>(FLOATS, "tf.atanh($0)"),
    map::<IsNaN>(FLOATS, "tf.math.is_nan($0)"),
    // Grappler would turn `not a < b` into `a >= b`, which differs for NaN.
    map::<Not>(ALL, "tf.equal($0, False)"),
    map::<BitwiseNot>(INTEGERS, "tf.bitwise.invert($0)"),
    elementwise(ALL, |op: &Cast, _| format!("tf.cast($0, tf.{})", type_name(op.to))),
    elementwise(ALL, |op: &BitCast, node| {
        match [node.input(0).dtype(), op.to].contains(&DType::BOOL) {
            true => format!("tf.cast($0, tf.{})", type_name(op.to)),
            false => format!("tf.bitcast($0, tf.{})", type_name(op.to)),
        }
    }),
);

register!(
    Script,
    arithmetic::<Add>(NUMBERS, |_, _| "$0 + $1"),
    arithmetic::<Sub>(NUMBERS, |_, _| "$0 - $1"),
    arithmetic::<Mul>(NUMBERS, |_, _| "$0 * $1"),
    elementwise(NUMBERS, |_: &Div, node| match node.input(0).dtype().is_float() {
        true => "$0 / $1".into(),
        false => "tf.truncatediv($0, $1)".into(),
    }),
    // TensorFlow raises an error for an integer to a negative power.
    map::<Pow>(FLOATS, "tf.pow($0, $1)"),
    elementwise(NUMBERS, |op: &Mod, node| match op.fmod && !node.input(0).dtype().is_unsigned() {
        true => "tf.truncatemod($0, $1)".into(),
        false => "tf.math.floormod($0, $1)".into(),
    })
    .check(|op, node| {
        let truncates = op.fmod && !node.input(0).dtype().is_unsigned();
        (if truncates { WIDE } else { NUMBERS }).require(node.input(0))
    }),
    map::<Min>(NUMBERS, "tf.minimum($0, $1)"),
    map::<Max>(NUMBERS, "tf.maximum($0, $1)"),
    map::<Equal>(ALL, "tf.equal($0, $1)"),
    arithmetic::<Less>(NUMBERS, |_, _| "$0 < $1"),
    arithmetic::<LessOrEqual>(NUMBERS, |_, _| "$0 <= $1"),
    arithmetic::<Greater>(NUMBERS, |_, _| "$0 > $1"),
    arithmetic::<GreaterOrEqual>(NUMBERS, |_, _| "$0 >= $1"),
    map::<And>(ALL, "$0 & $1"),
    map::<Or>(ALL, "$0 | $1"),
    map::<Xor>(ALL, "tf.not_equal($0, $1)"),
    map::<BitwiseAnd>(INTEGERS, "tf.bitwise.bitwise_and($0, $1)"),
    map::<BitwiseOr>(INTEGERS, "tf.bitwise.bitwise_or($0, $1)"),
    map::<BitwiseXor>(INTEGERS, "tf.bitwise.bitwise_xor($0, $1)"),
    elementwise(INTEGERS, |op: &BitShift, _| match op.direction {
        ShiftDirection::Left => "shift_left($0, $1)".into(),
        ShiftDirection::Right => "shift_right($0, $1)".into(),
    }),
    map::<Where>(ALL, "tf.where($0, $1, $2)"),
);
