"""Float operators between dequantises and a quantise, with scales of either sign and zero."""

from builder import Builder, Recipe, require
from values import F32, I8, U8, DType, Value

from recipes.layers import window

SIGNS = (1, 1, 1, -1, -1, 0)


def parameters(g: Builder, dtype: DType, shape: list[int]) -> list[Value]:
    """A scale and a zero point."""
    scale = g.arrays.uniform(0.05, 0.4, shape) * g.arrays.choice(SIGNS, shape)
    middle = 0 if dtype == I8 else 4
    zero_point = middle + g.arrays.integers(-3, 4, shape) * g.chance()
    return [g.constant(scale, F32), g.constant(zero_point, dtype)]


def dequantized(g: Builder, stored: Value, axis: int | None = None) -> Value:
    """With one scale, or perhaps with one for each index along `axis`."""
    require(g.opset >= 10)
    axis = g.maybe(axis, since=13)
    shape = [] if axis is None else [stored.shape[axis]]
    return g.op("DequantizeLinear", stored, *parameters(g, stored.dtype, shape), axis=axis)


def requantized(g: Builder, real: Value) -> Value:
    """Perhaps clamped, then quantised, and perhaps dequantised again."""
    if g.chance(0.3):
        real = g.op("Relu", real)
    elif g.opset >= 11 and g.chance(0.3):
        real = g.op("Clip", real, g.constant(-0.7, F32), g.constant(1.1, F32))
    scale, zero_point = parameters(g, g.one_of(I8, U8), [])
    stored = g.op("QuantizeLinear", real, scale, zero_point)
    return g.op("DequantizeLinear", stored, scale, zero_point) if g.chance() else stored


def one_operand(g: Builder) -> Value:
    stored = g.pick([I8, U8], (3, 4), empty=False)
    x = dequantized(g, stored, g.maybe(1))
    op = g.one_of("MaxPool", "AveragePool", "GlobalMaxPool", "Transpose", "Tanh", "Abs", "ArgMax")
    if op == "ArgMax":
        return g.op(op, x, axis=g.axis(x.rank))
    attributes = window(g, x, dilated=False) if op in ("MaxPool", "AveragePool") else {}
    return requantized(g, g.op(op, x, **attributes))


def two_operands(g: Builder) -> Value:
    stored = g.pick([I8, U8], (1, 2, 3), empty=False)
    a, b = dequantized(g, stored), dequantized(g, g.like(stored.dtype, stored.shape))
    op = g.one_of("Add", "Sub", "Mul", "Max", "Min", "Concat")
    return requantized(g, g.op(op, a, b, axis=0 if op == "Concat" else None))


def product(g: Builder) -> Value:
    x = dequantized(g, g.pick([I8, U8], (2, 4), empty=False))
    if x.rank == 2:
        weights = dequantized(g, g.constant(g.data(I8, [x.shape[1], g.size()])), axis=1)
        return requantized(g, g.op("MatMul", x, weights))
    attributes = window(g, x, dilated=False)
    stored = g.constant(g.data(I8, [g.size(), x.shape[1], *attributes["kernel_shape"]]))
    return requantized(g, g.op("Conv", x, dequantized(g, stored, axis=0), **attributes))


RECIPES: list[Recipe] = [one_operand, one_operand, two_operands, product, product]
