//! Elementwise operators that also take integers or bools, as masks and indices need.

use tenon_plugin_api::sdk::{Node, OpRule};
use tenon_plugin_api::{DType, Operator, Result, ensure, error, ops, register};

use super::{Builder, movement_rule, rule};
use crate::kernels::function::{Binary, Function, Unary, scalar};
use crate::simd::Half;
use crate::tensor::Tensor;

/// Evaluates an expression with `$type` as the Rust type of a [`DType`], if that is listed.
macro_rules! with_type {
    ($dtype:expr, $type:ident in [$($name:ident: $rust:ty),+] => $body:expr) => {
        match $dtype {
            $(DType::$name => {
                type $type = $rust;
                Ok($body)
            })+
            other => Err(error!("{other} is not supported")),
        }
    };
}

/// The rule for an operator whose function depends on the type of its last operand.
fn typed<O: Operator>(choose: fn(&O, DType) -> Result<Function>) -> OpRule<Builder, O> {
    rule(move |builder, op, operands, node| {
        Ok(match choose(op, operands[operands.len() - 1].dtype)? {
            Function::Unary(function) => builder.unary(function, &operands[0]),
            Function::Binary(function) => builder.binary(function, &operands[0], &operands[1]),
            scalar => {
                let dtype = Some(node.output(0).dtype()).filter(|&it| Half::of(it).is_none());
                builder.pointwise(scalar, &Vec::from_iter(operands), dtype.unwrap_or(DType::F32))
            }
        })
    })
}

macro_rules! arithmetic {
    ($op:ident: $arity:ident, |$($name:ident),+| $body:expr) => {
        typed(|_: &ops::$op, dtype| match dtype {
            DType::F32 => Ok(Function::$arity($arity::$op)),
            _ => with_type!(dtype, T in [I32: i32, I64: i64] => scalar!(|$($name: T),+| -> T { $body })),
        })
    };
}

macro_rules! comparison {
    ($op:ident, $sign:tt) => {
        typed(|_: &ops::$op, dtype| {
            with_type!(dtype, T in [F32: f32, I32: i32, I64: i64, BOOL: u8] => {
                scalar!(|a: T, b: T| -> u8 { u8::from(a $sign b) })
            })
        })
    };
}

/// A narrow float is rounded on both sides of a cast, as its type says.
fn cast(builder: &mut Builder, op: &ops::Cast, operands: &[Tensor], node: Node) -> Result<Tensor> {
    let from = node.input(0).dtype();
    let rounds_twice = op.to == DType::BF16 && from.is_integer() && from.size() > 2;
    ensure!(!rounds_twice, "a cast from {from} to bf16 is not supported");
    let exact = builder.narrow(&operands[0], from);
    let (mut x, wide) = (builder.widen(&exact), Half::of(op.to).map_or(op.to, |_| DType::F32));
    if x.dtype != wide {
        x = builder.pointwise(conversion(x.dtype, wide)?, &[&x], wide);
    }
    Ok(builder.narrow(&x, op.to))
}

fn conversion(from: DType, to: DType) -> Result<Function> {
    with_type!(from, A in [F32: f32, I32: i32, I64: i64, U8: u8, I8: i8, BOOL: u8] => match to {
        DType::BOOL => scalar!(|x: A| -> u8 { u8::from(x != A::default()) }),
        to => with_type!(to, B in [F32: f32, I32: i32, I64: i64] => scalar!(|x: A| -> B { x as B }))?,
    })
}

fn select(_: &ops::Where, dtype: DType) -> Result<Function> {
    with_type!(dtype, T in [F32: u32, I32: u32, I64: u64, BOOL: u8] => {
        scalar!(|condition: u8, a: T, b: T| -> T { if condition != 0 { a } else { b } })
    })
}

register!(
    Builder,
    arithmetic!(Add: Binary, |a, b| a.wrapping_add(b)),
    arithmetic!(Sub: Binary, |a, b| a.wrapping_sub(b)),
    arithmetic!(Mul: Binary, |a, b| a.wrapping_mul(b)),
    arithmetic!(Min: Binary, |a, b| a.min(b)),
    arithmetic!(Max: Binary, |a, b| a.max(b)),
    arithmetic!(Abs: Unary, |x| x.wrapping_abs()),
    arithmetic!(Neg: Unary, |x| x.wrapping_neg()),
    comparison!(Equal, ==),
    comparison!(Less, <),
    comparison!(LessOrEqual, <=),
    comparison!(Greater, >),
    comparison!(GreaterOrEqual, >=),
    typed(|_: &ops::And, _| Ok(scalar!(|a: u8, b: u8| -> u8 { a & b }))),
    typed(|_: &ops::Or, _| Ok(scalar!(|a: u8, b: u8| -> u8 { a | b }))),
    typed(|_: &ops::Xor, _| Ok(scalar!(|a: u8, b: u8| -> u8 { a ^ b }))),
    typed(|_: &ops::Not, _| Ok(scalar!(|x: u8| -> u8 { x ^ 1 }))),
    typed(|_: &ops::IsNaN, dtype| {
        with_type!(dtype, T in [F32: f32] => scalar!(|x: T| -> u8 { u8::from(x.is_nan()) }))
    }),
    movement_rule(cast),
    typed(select),
);
