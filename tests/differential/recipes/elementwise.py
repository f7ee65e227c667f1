"""Operators that work on each element alone."""

import numpy as np
from builder import Builder, Recipe, require
from onnx import TensorProto, helper
from oracle import element_type
from values import ANY, BOOL, F32, FLOATS, I8, I32, I64, INTEGERS, NUMBERS, U8, UNSIGNED, Value


def smooth(g: Builder) -> Value:
    ops = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Mish Reciprocal Sin Sinh Softsign Tan"
    return g.op(g.one_of(*ops.split()), g.pick(FLOATS))


def on_positives(g: Builder) -> Value:
    x = g.pick(FLOATS)
    positive = g.op("Add", g.op("Abs", x), g.constant(0.5, x.dtype))
    return g.op(g.one_of("Sqrt", "Log", "Reciprocal"), positive)


def stepped(g: Builder) -> Value:
    x = g.pick(NUMBERS)
    ops = "Abs Neg Sign Relu Identity" + " Floor Ceil Round IsNaN IsInf" * (x.dtype.kind == "f")
    return g.op(g.one_of(*ops.split()), x)


def activation(g: Builder, x: Value | None = None) -> Value:
    x = x or g.pick(FLOATS)
    alpha, beta = g.maybe(g.one_of(0.1, 1 / 6, 1.0, 2.0)), g.maybe(g.one_of(0.5, 0.25, 1.5))
    match g.between(0, 9):
        case 0 | 1:
            ops = ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu", "Swish")
            return g.op(g.one_of(*ops), x, alpha=alpha)
        case 2:
            return g.op("HardSigmoid", x, alpha=alpha, beta=beta)
        case 3:
            return (
                g.op("Selu", x, alpha=alpha, gamma=beta)
                if g.chance()
                else g.op("Shrink", x, bias=alpha, lambd=beta)
            )
        case 4:
            return g.op("Gelu", x, approximate=g.maybe("tanh"))
        case 5:
            return g.op("PRelu", x, g.broadcastable(x, grow=False))
        case 6:
            return clip(g, x)
    return g.op(g.one_of("Relu", "Relu", "Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish"), x)


def clip(g: Builder, x: Value | None = None) -> Value:
    x = x or g.pick(NUMBERS)
    low, high = (
        g.maybe(g.one_of(0.0, 1.0, 0.0 if x.dtype.kind == "u" else -1.0)),
        g.maybe(g.one_of(0.0, 1.0, 6.0)),
    )
    if g.opset < 11:
        require(low is None or high is None or low <= high)
        return g.op("Clip", x, min=low, max=high)
    return g.op("Clip", x, *(None if b is None else g.given(b, x.dtype) for b in (low, high)))


def either_order(g: Builder, op: str, a: Value, b: Value) -> Value:
    return g.op(op, a, b) if g.chance() else g.op(op, b, a)


def arithmetic(g: Builder) -> Value:
    x = g.pick(NUMBERS)
    other = g.constant(g.one_of(0, 1, 2), x.dtype) if g.chance(0.2) else g.broadcastable(x)
    return either_order(g, g.one_of("Add", "Add", "Sub", "Mul", "Mul"), x, other)


def division(g: Builder) -> Value:
    x = g.pick(NUMBERS)
    divisor = g.broadcastable(x)
    if not divisor.array.all():
        divisor = g.given(np.where(divisor.array == 0, 3, divisor.array), x.dtype)
    if g.chance(0.6):
        return g.op("Div", x, divisor)
    return g.op("Mod", x, divisor, fmod=1 if x.dtype.kind == "f" else g.maybe(1))


def power(g: Builder) -> Value:
    x = g.pick(FLOATS + (I32, I64))
    dtype = g.one_of(x.dtype, F32, I64) if g.opset >= 12 else x.dtype
    fractional = x.dtype.kind == dtype.kind == "f"
    exponent = g.one_of(0, 1, 2, 2, 3, *(0.5, -1, -0.5) * fractional)
    return g.op("Pow", x, g.given(np.full(g.one_of([], [1], [1, 1]), exponent), dtype))


def variadic(g: Builder) -> Value:
    x = g.pick(NUMBERS)
    others = [
        g.broadcastable(x, grow=False) if g.opset >= 8 else g.like(x.dtype, x.shape)
        for _ in range(g.between(0, 2))
    ]
    return g.op(g.one_of("Min", "Max", "Sum", "Mean"), x, *others)


def comparison(g: Builder) -> Value:
    x = g.pick(NUMBERS)
    op = g.one_of("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    return either_order(g, op, x, g.broadcastable(x))


def logic(g: Builder) -> Value:
    x = g.pick([BOOL] if g.chance() else INTEGERS)
    prefix = "" if x.dtype == BOOL else "Bitwise"
    op = g.one_of("Not", "And", "Or", "Xor")
    return g.op(prefix + op, x, None if op == "Not" else g.broadcastable(x))


def shift(g: Builder) -> Value:
    x = g.pick(UNSIGNED)
    amounts = g.given(g.arrays.integers(0, 4, x.shape[-1:]), x.dtype)
    return g.op("BitShift", x, amounts, direction=g.one_of("LEFT", "RIGHT"))


def where(g: Builder) -> Value:
    x = g.pick()
    a, b = g.rng.sample([x, g.broadcastable(x, grow=False)], 2)
    return g.op("Where", g.broadcastable(x, BOOL), a, b)


def cast(g: Builder) -> Value:
    x, to = g.pick(), g.one_of(*ANY)
    if x.dtype.kind == "f" and to.kind in "iu":  # A float out of range has no defined result.
        require(((np.iinfo(to).min <= x.array) & (x.array <= 127)).all())
    if g.opset >= 15 and g.chance(0.2):
        return g.op("CastLike", x, g.like(to, [1]))
    return g.op("Cast", x, to=element_type(to))


def through_bfloat16(g: Builder) -> Value:
    x = g.pick([F32])
    require(x.is_exact)
    narrow, wide = f"{x.name}_{next(g.numbers)}", f"v{next(g.numbers)}"
    nodes = [
        helper.make_node("Cast", [x.name], [narrow], to=TensorProto.BFLOAT16),
        helper.make_node("Cast", [narrow], [wide], to=TensorProto.FLOAT),
    ]
    return g.append(nodes, [wide])[0]


def dropout(g: Builder) -> Value:
    x = g.pick(FLOATS)
    return g.op("Dropout", x, g.constant(0.3, F32) if g.maybe(True, since=12) else None)


def quantization(g: Builder) -> Value:
    x, dtype = g.pick([F32]), g.one_of(U8, I8)
    axis = g.axis(x.rank) if g.maybe(x.rank, since=13) else None
    shape = [] if axis is None else [x.shape[axis]]
    scale = g.constant(2.0 ** g.arrays.integers(-6, 0, shape), F32)
    zero = g.constant(g.data(dtype, shape)) if g.chance(0.7) else None
    quantized = g.op("QuantizeLinear", x, scale, zero, axis=axis)
    return g.op("DequantizeLinear", quantized, scale, zero, axis=axis)


RECIPES: list[Recipe] = [
    *[arithmetic] * 8,
    *[activation] * 4,
    *[smooth, stepped, comparison, cast, where] * 2,
    *[
        on_positives,
        clip,
        division,
        power,
        variadic,
        logic,
        shift,
        through_bfloat16,
        dropout,
        quantization,
    ],
]
