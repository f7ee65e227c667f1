"""Compound operators as exporters spell them out, and near misses of them."""

import math
from collections.abc import Callable

import numpy as np
from builder import Builder, Recipe
from oracle import Array
from values import BOOL, F32, FLOATS, DType, Value

from recipes.elementwise import either_order


def missed(g: Builder) -> bool:
    """Whether to get one detail of the pattern wrong."""
    return g.chance(0.08)


def number(g: Builder, value: float, x: Value) -> Value:
    """A constant of the pattern, perhaps a little off, or with a shape that broadcasts `x`."""
    value *= g.one_of(1.01, 0.9, 2, -1) if missed(g) else 1
    shape = g.one_of([1] * (x.rank + 1), [2] + [1] * x.rank, x.shape[-1:]) if missed(g) else []
    return g.constant(np.full(shape, value), x.dtype)


def same(g: Builder, x: Value) -> Value:
    return g.given(g.data(x.dtype, x.shape)) if missed(g) else x


def times(g: Builder, x: Value, factor: float) -> Value:
    if g.chance(0.3):
        return g.op("Div", x, number(g, 1 / factor, x))
    return either_order(g, "Mul", x, number(g, factor, x))


def plus(g: Builder, x: Value, term: float) -> Value:
    return either_order(g, "Add", x, number(g, term, x))


def gated(g: Builder, x: Value, gate: Value, factor: float) -> Value:
    a, b = g.rng.sample([same(g, x), gate], 2)
    if g.chance():
        return times(g, g.op("Mul", a, b), factor)
    return either_order(g, "Mul", times(g, a, factor), b)


def gelu(g: Builder, x: Value | None = None) -> Value:
    x = x or g.pick(FLOATS)
    if g.chance():
        curve = g.op("Tanh" if missed(g) else "Erf", times(g, x, math.sqrt(0.5)))
    else:
        cube = g.op("Pow", x, number(g, 3, x)) if g.chance() else g.op("Mul", x, g.op("Mul", x, x))
        inner = either_order(g, "Add", same(g, x), times(g, cube, 0.044715))
        curve = g.op("Tanh", times(g, inner, math.sqrt(2 / math.pi)))
    return gated(g, x, plus(g, curve, 1), 0.5)


def swish(g: Builder) -> Value:
    x = g.pick(FLOATS)
    match g.between(0, 2):
        case 0:
            gate = g.op("Sigmoid", times(g, x, 1.702) if g.chance(0.3) else x)
        case 1:
            gate = g.op("HardSigmoid", x, alpha=0.2 if missed(g) else 1 / 6)
        case _:
            bounds = [g.constant(bound + missed(g), x.dtype) for bound in (0, 6)]
            return gated(g, x, g.op("Clip", plus(g, x, 3), *bounds), 1 / 6)
    return either_order(g, "Mul", same(g, x), gate)


def normalization(g: Builder) -> Value:
    x = g.pick(FLOATS, (1, 2, 3, 4), empty=False)
    first = g.one_of(x.rank - 1, x.rank - 1, g.rng.randrange(x.rank))
    trailing = g.rng.sample(range(first, x.rank), x.rank - first)

    def mean(of: Value) -> Value:
        axes = g.axes(of.rank) if missed(g) else [g.spelling(a, x.rank) for a in trailing]
        return g.with_ints("ReduceMean", of, "axes", axes, 18, keepdims=0 if missed(g) else None)

    def parameter() -> Value:
        return g.broadcastable(x) if g.chance(0.2) else g.weight(x.dtype, x.shape[first:])

    centre = mean(same(g, x)) if g.chance(0.7) else None
    centred = x if centre is None else g.op("Sub", *([centre, x] if missed(g) else [x, centre]))
    square = g.op("Pow", centred, number(g, 2, x)) if g.chance() else g.op("Mul", centred, centred)
    deviation = g.op("Sqrt", plus(g, mean(square), g.one_of(1e-5, 0.1)))
    if centre and g.chance(0.2):  # As Keras writes it
        factor = either_order(g, "Mul", g.op("Reciprocal", deviation), parameter())
        shift = g.op("Sub", parameter(), either_order(g, "Mul", centre, factor))
        return either_order(g, "Add", either_order(g, "Mul", same(g, x), factor), shift)
    if g.chance():
        y = g.op("Div", same(g, centred), deviation)
    else:
        y = either_order(g, "Mul", same(g, centred), g.op("Reciprocal", deviation))
    for op in g.one_of([], ["Mul"], ["Mul", "Add"], ["Mul", "Add"], ["Add", "Mul"]):
        y = either_order(g, op, y, parameter())
    return y


def mask(g: Builder, scores: Value) -> Value:
    if g.chance():
        return either_order(g, "Add", scores, g.broadcastable(scores, grow=missed(g)))
    hidden = g.given(g.data(BOOL, scores.shape[-g.between(1, 2) :]))
    return g.op("Where", hidden, *g.rng.sample([fill(g, scores), scores], 2))


def fill(g: Builder, scores: Value) -> Value:
    return g.constant(g.one_of(-np.inf, np.finfo(F32).min, -1e4, -1), scores.dtype)


def padded_keys(g: Builder, dtype: DType, shape: list[int], padding: Array) -> Value:
    """Keys whose scores are NaN or infinite where `padding` is true."""
    array = g.data(dtype, shape)
    if g.chance(0.7):
        array[..., padding, g.rng.randrange(shape[-1])] = g.one_of(np.nan, np.inf, -np.inf)
        return g.given(array)
    # Cosine attention divides zero by zero.
    array[..., padding, :] = 0
    keys = g.given(array)
    return g.op("Div", keys, g.with_ints("ReduceL2", keys, "axes", [len(shape) - 1], 18))


def hide(g: Builder, scores: Value, padding: Array) -> Value:
    """Selects the padding away, and perhaps more, with a mask of any shape that covers the keys."""
    outer = [g.one_of(1, size) for size in scores.shape[g.rng.randrange(scores.rank) : -1]]
    hidden = padding | (g.arrays.random([*outer, len(padding)]) < g.one_of(0, 0.3))
    if g.chance():
        return g.op("Where", g.given(hidden), fill(g, scores), scores)
    return g.op("Where", g.given(~hidden), scores, fill(g, scores))


def shrunk(g: Builder, x: Value) -> Value:
    """Numbers of ordinary size, made from ones whose products overflow f32."""
    return times(g, g.input(g.data(F32, x.shape) * np.float32(2.0**65)), 2.0**-63)


def attention(g: Builder) -> Value:
    query = g.pick(FLOATS, (2, 3, 4, 4, 5), empty=False)
    rank, keys = query.rank, g.one_of(query.shape[-2], g.size())

    def operand(width: int) -> Value:
        batch = [1 if missed(g) else size for size in query.shape[:-2]]
        return g.like(query.dtype, [*batch, keys, width])

    padding = g.arrays.random(keys) < g.one_of(0, 0.4)
    key = operand(query.shape[-1])
    if padding.any():
        key = padded_keys(g, key.dtype, key.shape, padding)
    key = g.op("Transpose", key, perm=[*range(rank - 2), rank - 1, rank - 2])
    if query.dtype == F32 and not padding.any() and g.chance(0.15):
        scores = g.op("MatMul", shrunk(g, query), shrunk(g, key))
    else:
        scores = g.op("MatMul", *(times(g, x, 0.6) if g.chance(0.3) else x for x in (query, key)))
        scores = times(g, scores, 0.35) if g.chance(0.7) else scores
    masks: list[Callable[[Builder, Value], Value]] = [mask] * g.between(0, 2 - int(padding.any()))
    if padding.any():
        masks.insert(g.between(0, len(masks)), lambda g, scores: hide(g, scores, padding))
    for apply in masks:
        scores = apply(g, scores)
    scores = times(g, scores, 0.5) if missed(g) else scores
    weights = g.op("Softmax", scores, axis=g.axis(scores.rank) if missed(g) else scores.rank - 1)
    if g.chance(0.3):
        weights = g.op("Where", g.op("IsNaN", weights), g.constant(missed(g), query.dtype), weights)
    return g.op("MatMul", weights, operand(g.size()))


def feed_forward(g: Builder) -> Value:
    x, width = g.pick(FLOATS, (2, 3), empty=False), g.size()
    product = g.op("MatMul", x, g.weight(x.dtype, [x.shape[-1], width], 0.5))
    return gelu(g, either_order(g, "Add", product, g.weight(x.dtype, [width])))


def rescaled_layer(g: Builder) -> Value:
    """A layer with weights so large that the factor after it would make them overflow."""
    rows, depth, width = g.size(), g.size(), g.size()
    x = g.input(g.data(F32, [rows, depth]) * np.float32(2.0**-120))
    weights = g.constant(g.data(F32, [depth, width]) * np.float32(2.0**120))
    y = g.op("Gemm", x, weights, g.weight(F32, [width]))
    factor = g.one_of(1, -1) * 2.0 ** g.between(8, 30)
    return g.op("Div", times(g, y, factor), g.constant(factor, F32))


RECIPES: list[Recipe] = [
    *[normalization, attention] * 3,
    *[gelu, swish] * 2,
    feed_forward,
    rescaled_layer,
]
